"""Tells a request's denoising step from the timesteps that the model is called with."""

import math
import weakref
from typing import Any

import torch


class StepCounter:
    """A lower timestep is the next step, the same one is guidance, a higher one a new request."""

    def __init__(self, pipeline: object) -> None:
        self._pipeline = None if pipeline is None else weakref.ref(pipeline)
        self._timesteps: object = None
        self._last = (-math.inf, -math.inf)
        self._step = 0

    def step(self, timestep: torch.Tensor) -> int:
        pipeline = None if self._pipeline is None else self._pipeline()
        # Each request gives the scheduler new timesteps, even after one that was cut short.
        timesteps = getattr(getattr(pipeline, "scheduler", None), "timesteps", None)
        # Models get theirs in bfloat16, which rounds neighbouring steps to one value. The exact one
        # only breaks ties: it stands still while another pipeline runs the same model.
        now = (float(timestep.max()), _exact_timestep(pipeline))
        if now > self._last or timesteps is not self._timesteps:
            self._step = 0
        elif now < self._last:
            self._step += 1
        self._last, self._timesteps = now, timesteps
        return self._step


def _exact_timestep(pipeline: Any) -> float:
    """Infinite where it is not known, as before a scheduler's first step."""
    exact = getattr(pipeline, "current_timestep", None)
    if exact is None:
        # Modular pipelines and some of Flux's leave that to their scheduler.
        index = getattr(getattr(pipeline, "scheduler", None), "step_index", None)
        if index is None or index >= len(pipeline.scheduler.timesteps):
            return math.inf
        exact = pipeline.scheduler.timesteps[index]
    return float(torch.as_tensor(exact).max())
