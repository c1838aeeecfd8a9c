"""Turns the arguments of an attention call into those of the core."""

import torch

from seqweave import _arguments, _core
from seqweave._block_mask import core_mask
from seqweave._placement import Placement

_AXES = ("batch", "tokens", "heads", "head_dim")
_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


class Operands:
    """Checked inputs, with the tensors for their results."""

    def __init__(
        self, q: object, k: object, v: object, valid: object, return_lse: object, prefix: str = ""
    ) -> None:
        inputs = [
            _arguments.tensor(prefix + name, value, _AXES, _FLOATS)
            for name, value in (("q", q), ("k", k), ("v", v))
        ]
        flags = None
        if valid is not None:
            name = "text_valid" if prefix else "key_valid"
            flags = _arguments.to_dlpack(_arguments.tensor(name, valid, _AXES[:2], (torch.bool,)))
        query = inputs[0]
        batch, tokens, heads, _ = query.shape
        self.out = torch.empty(query.shape, dtype=query.dtype, device=query.device)
        self.lse = None
        if _arguments.instance("return_lse", return_lse, bool):
            self.lse = torch.empty(batch, heads, tokens, dtype=torch.float32, device=query.device)
        self.core = _core.Operands(
            _arguments.to_dlpack(inputs[0]),
            _arguments.to_dlpack(inputs[1]),
            _arguments.to_dlpack(inputs[2]),
            _arguments.to_dlpack(self.out),
            flags,
            None if self.lse is None else _arguments.to_dlpack(self.lse.transpose(1, 2)),
        )

    def results(self) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        return self.out if self.lse is None else (self.out, self.lse)


def options(
    device: torch.device,
    mask: object,
    scale: object,
    placement: object = None,
    strategy: object = "auto",
) -> _core.Options:
    return _core.Options(
        core_mask(mask),
        None if scale is None else _arguments.real("scale", scale),
        torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0,
        None if placement is None else _arguments.instance("placement", placement, Placement)._core,
        _arguments.instance("strategy", strategy, str),
    )
