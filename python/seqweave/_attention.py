"""Attention on one device."""

from typing import Any

import torch

from seqweave import _arguments, _call, _core


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    mask: _call.Mask | None = None,
    key_valid: torch.Tensor | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    kernel: str = "auto",
) -> Any:
    """Self-attention on one device, on the current stream. No gradient flows through it.

    Args:
        q, k, v: [batch, tokens, heads, head_dim] with any strides; bfloat16 or float16, or float32
            on the CPU. head_dim is a multiple of 8, up to 128.
        mask: a BlockMask, a predictor such as `masks.TopK`, or `masks.Rows`; None for dense.
        key_valid: bool [batch, tokens]. An invalid key counts for nothing, whatever it holds.
        scale: 1 / sqrt(head_dim) by default.
        return_lse: also return the natural log-sum-exp of the scores, float32
            [batch, heads, tokens].
        kernel: "auto", "sm90", "sm80" or "cpu".

    Returns:
        `out`, shaped like `q`, or `(out, lse)`. A query with no key gets 0 and -inf.
    """
    if _call.is_traced(mask):
        from seqweave import _ops

        settings = (_ops.handle(mask), scale, return_lse, kernel)
        return _ops.results(_ops.attention(_ops.detached(q, k, v), key_valid, *settings))
    operands = _call.Operands(q, k, v, key_valid, return_lse)
    options = _call.options(q, mask, scale)
    _core.attention(operands.core, options, _arguments.instance("kernel", kernel, str))
    return operands.results()


def release_memory() -> None:
    """Frees the workspace and the plans that `attention` keeps between calls."""
    _core.release_memory()
