"""The rotary embedding of queries and keys."""

import torch

from seqweave import _arguments, _call, _core

_KERNEL_TYPES = (torch.bfloat16, torch.float16)
_KERNEL_CHANNELS = 8


def rotate(
    q: torch.Tensor, k: torch.Tensor, rotary: tuple[torch.Tensor, torch.Tensor]
) -> list[torch.Tensor]:
    """Turns neighbouring channels. The tables are [tokens, head_dim], or broadcast against `q`."""
    tables = [table[:, None] if table.ndim == 2 else table for table in rotary]
    # As Wan reads them: in diffusers 0.35 a pair's two angles differ at some sizes of head.
    cos, sin = (tables[at][..., at::2].to(q.device, torch.float32) for at in (0, 1))
    is_compiling = torch.compiler.is_dynamo_compiling()
    if not is_compiling and _suit_kernel(q, k, cos, sin):
        return _by_kernel(q, k, cos, sin)
    pairs = (torch.unflatten(x.float(), 3, (-1, 2)) for x in (q, k))
    if is_compiling:
        parts = (pair.unbind(4) for pair in pairs)
        turned = (torch.stack([a * cos - b * sin, a * sin + b * cos], 4) for a, b in parts)
    else:
        # One pass over memory instead of seven. The compiler fuses those, but not complex numbers.
        turn = torch.complex(cos, sin)
        turned = (torch.view_as_real(torch.view_as_complex(pair) * turn) for pair in pairs)
    return [x.flatten(3).to(q.dtype) for x in turned]


def _suit_kernel(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> bool:
    return (
        q.is_cuda
        and q.dtype in _KERNEL_TYPES
        and (k.shape, k.dtype, k.device) == (q.shape, q.dtype, q.device)
        and q.shape[3] % _KERNEL_CHANNELS == 0
        and all(type(x) is torch.Tensor and not x.requires_grad for x in (q, k, cos, sin))
    )


def _by_kernel(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> list[torch.Tensor]:
    """Moves a fifth of the bytes that PyTorch's casts and product do."""
    angles = (*q.shape[:3], q.shape[3] // 2)
    turned = [_call.empty_like(q), _call.empty_like(k)]
    _core.rotate(
        _arguments.array("q", q),
        _arguments.array("k", k),
        _arguments.array("rotary[0]", cos.expand(angles)),
        _arguments.array("rotary[1]", sin.expand(angles)),
        _arguments.to_dlpack(turned[0]),
        _arguments.to_dlpack(turned[1]),
        _call.current_stream(q),
    )
    return turned
