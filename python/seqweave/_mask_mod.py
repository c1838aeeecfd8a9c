"""Runs the `mask_mod` of a FlexAttention mask, where its tensors are."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import flex_attention

from seqweave import _arguments
from seqweave._errors import ArgumentError


class MaskMod:
    def __init__(self, block_mask: flex_attention.BlockMask) -> None:
        self._function = block_mask.mask_mod
        self._device = block_mask.kv_indices.device
        self.reads: tuple[bool, bool] | None = None
        """Whether it depends on the batch index, and on the head's. None until it has run."""

    def evaluate(self, batch: int, head: int, begin: int, end: int, raw_keys: bytearray) -> object:
        """The flags for a run of queries and a list of keys, as an array for the core."""
        keys = _arguments.indices(raw_keys).to(self._device)

        def shifted(b: Any, h: Any, query: Any, key: Any) -> torch.Tensor:
            return self._function(_as_index(b, batch), _as_index(h, head), query + begin, keys[key])

        try:
            kept = flex_attention.create_mask(shifted, 1, 1, end - begin, len(keys), self._device)
            self.reads = self.reads or self._find_reads(shifted)
        except Exception as error:
            raise ArgumentError(
                f"block_mask.mask_mod failed on batch {batch}, head {head}, queries {begin} to "
                f"{end - 1}: {error}"
            ) from error
        return _arguments.array("the result of mask_mod", kept.bool().cpu().contiguous())

    def _find_reads(self, function: Callable[..., torch.Tensor]) -> tuple[bool, bool]:
        """`vmap` broadcasts a result along the axes from which it was not computed."""
        batch, head, _, _ = flex_attention.create_mask(function, 2, 2, 1, 1, self._device).stride()
        return batch != 0, head != 0


def _as_index(mapped: Any, value: int) -> Any:
    """`value`, all along the axis of `mapped`: another might be past the end of a tensor."""
    index = mapped * 0 + value
    # `and_masks` and `or_masks` make a constant from the batch index, which is not reading it.
    plain = torch.zeros((), dtype=index.dtype, device=index.device)
    index.new_ones, index.new_zeros = plain.new_ones, plain.new_zeros
    return index
