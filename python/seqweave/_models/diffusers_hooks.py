"""Those of diffusers' caches and guidance hooks that look at more than one token at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from seqweave._errors import ArgumentError

Average = Callable[[torch.Tensor, int], torch.Tensor]
"""Joins the ranks' means, given how many tokens this rank's are over. It is collective."""


def _should_compute(hook: Any, average: Average, residual: torch.Tensor) -> bool:
    """FirstBlockCache runs the other blocks if the first one's residual has changed enough."""
    last = hook.state_manager.get_state().head_block_residual
    if last is None:
        return True
    own = torch.stack([x.abs().mean(dtype=torch.float32) for x in (residual - last, last)])
    # One GPU would have rounded the means to the model's type.
    change, size = average(own, residual.shape[1]).to(residual.dtype)
    return bool((change / size).item() > hook.threshold)


def _calibrate(hook: Any, average: Average, state: Any, residual: torch.Tensor) -> None:
    """MagCache's calibration notes a mean over the tokens in each step."""
    type(hook)._perform_calibration_step(hook, state, residual)
    own = torch.tensor(state.calibration_ratios[-1:], device=residual.device)
    state.calibration_ratios[-1] = average(own, residual.shape[1]).item()


# By the class of a block's hook: the method that would see one rank's tokens, and its stand-in.
_STAND_INS: dict[str, tuple[str, Callable[..., object]]] = {
    "FBCHeadBlockHook": ("_should_compute_remaining_blocks", _should_compute),
    "MagCacheBlockHook": ("_perform_calibration_step", _calibrate),
}


def _hooks(modules: Sequence[object]) -> Iterator[Any]:
    for module in modules:
        registry = getattr(module, "_diffusers_hook", None)
        if registry is not None:
            yield from registry.hooks.values()


def _stand_ins(blocks: Sequence[object]) -> Iterator[tuple[Any, str, Callable[..., object]]]:
    for hook in _hooks(blocks):
        if type(hook).__name__ in _STAND_INS:
            yield hook, *_STAND_INS[type(hook).__name__]


def widen_caches(blocks: Sequence[object], average: Average) -> None:
    """Makes the blocks' caches decide from all ranks' tokens, as they would on one GPU."""
    for hook, name, stand_in in _stand_ins(blocks):
        if name not in vars(hook):
            bound = functools.partial(stand_in, hook, average)
            setattr(hook, name, torch.compiler.disable(bound))  # type: ignore[no-untyped-call]


def restore_caches(blocks: Sequence[object]) -> None:
    for hook, name, _ in _stand_ins(blocks):
        vars(hook).pop(name, None)


def refuse_smoothed_queries(layers: Sequence[object]) -> None:
    for hook in _hooks([getattr(attn, "to_q", None) for attn in layers]):
        if type(hook).__name__ == "SmoothedEnergyGuidanceHook":
            raise ArgumentError(
                "the model has smoothed-energy guidance, which blurs each query with its "
                "neighbours; expected another kind, since the tokens are sharded or reordered"
            )


def refuse_perturbed_attention(layers: Sequence[object]) -> None:
    """That hook replaces PyTorch's attention function, which seqweave's processors do not call."""
    if any(getattr(hook, "skip_attention_scores", False) for hook in _hooks(layers)):
        raise ArgumentError(
            "the model has perturbed-attention guidance (skip_attention_scores), which would have "
            "no effect; expected another kind, such as skipping whole blocks"
        )
