"""A few denoising steps of a small model, for caches to skip some of."""

import copy

import pytest
import torch

from support import tile_windows
from tiny_models import FAMILIES, DenseMasks, moved

diffusers = pytest.importorskip("diffusers", "0.43")

# Two ranks hold equally many tokens under any placement, so a misplaced value raises no error.
GRID = (4, 6, 6)
TILE = (2, 2, 2)
WINDOWS = [(1, 3, 1), (1, 1, 1), (1, 1, 3)]
STEPS = 7


class Request:
    """Steps whose latents drift, but only in the last quarter of the tokens."""

    def __init__(self, family, device="cpu", dtype=torch.float32):
        model, make_inputs = FAMILIES[family]()
        self.model = model.to(device, dtype)
        self.inputs = moved(make_inputs(*GRID), device, dtype)
        self.drift = torch.randn_like(self.inputs["hidden_states"])
        frames = self.drift.movedim(2 if family in ("wan", "hunyuan_video") else 1, 0)
        frames[: len(frames) * 3 // 4] = 0
        self.timestep = 0.5 if family == "flux" else 2.0

    def __call__(self, model):
        model._reset_stateful_cache()
        outs = []
        for step in range(STEPS):
            latents = self.inputs["hidden_states"] + 0.1 * step * self.drift
            timestep = torch.full((2,), self.timestep * (1 - 1e-4 * step), device=latents.device)
            where = {"step_index": step, "sigma": 0.5, "num_inference_steps": STEPS}
            with torch.no_grad(), model.cache_context("cond", **where):
                inputs = self.inputs | {"hidden_states": latents, "timestep": timestep}
                outs.append(model(**inputs).sample)
        return torch.stack(outs)

    def on_one_rank(self, config, dense_steps=STEPS):
        """The outputs of unpatched diffusers, and how many self-attentions it ran."""
        model = copy.deepcopy(self.model)
        if config is not None:
            model.enable_cache(config)
        begun = []
        model.register_forward_pre_hook(lambda *_: begun.append(None))
        sparse = tile_windows(GRID, TILE, WINDOWS).to(model.device)
        with DenseMasks(model, GRID, lambda *_: sparse | (len(begun) <= dense_steps)) as masks:
            return self(model), masks.calls


def skipping_some_steps(request):
    """A FirstBlockCache that skips over half of the steps, but not all that it may."""
    for threshold in 0.002 * 1.3 ** torch.arange(30):
        config = diffusers.FirstBlockCacheConfig(threshold.item())
        expected, attentions = request.on_one_rank(config)
        if attentions <= STEPS + 3:
            assert attentions > STEPS + 1
            return config, expected
    raise AssertionError("no threshold skips steps")
