"""Tells a request's denoising step from the timesteps that the model is called with."""

import math
import weakref

import torch


class StepCounter:
    """A lower timestep is the next step, the same one is guidance, a higher one a new request."""

    def __init__(self, pipeline: object) -> None:
        self._pipeline = None if pipeline is None else weakref.ref(pipeline)
        self._timesteps: object = None
        self._last = -math.inf
        self._step = 0

    def step(self, timestep: torch.Tensor) -> int:
        pipeline = None if self._pipeline is None else self._pipeline()
        # Each request gives the scheduler new timesteps, even after one that was cut short.
        timesteps = getattr(getattr(pipeline, "scheduler", None), "timesteps", None)
        # Models get theirs in bfloat16, which rounds neighbouring steps to one value.
        exact = getattr(pipeline, "current_timestep", None)
        now = float(torch.as_tensor(timestep if exact is None else exact).max())
        if now > self._last or timesteps is not self._timesteps:
            self._step = 0
        elif now < self._last:
            self._step += 1
        self._last, self._timesteps = now, timesteps
        return self._step
