"""The mask type."""

import torch

from seqweave import _arguments, _core


class BlockMask:
    """Which blocks of keys each block of queries attends to.

    A mask covers the whole sequence without its text, is the same on every rank, and is immutable.
    Make one with `from_dense` or a function of `seqweave.masks`.
    """

    def __init__(self, core: _core.BlockMask) -> None:
        self._core = _arguments.instance("core", core, _core.BlockMask)

    @staticmethod
    def from_dense(keep: torch.Tensor, block_size: int | tuple[int, int] = 128) -> "BlockMask":
        """Builds a mask from bool `keep`, [batch or 1, heads or 1, query blocks, key blocks].

        `block_size` is in tokens: one size, or (query, key). The last blocks may be short.
        """
        axes = ("batch or 1", "heads or 1", "query blocks", "key blocks")
        keep = _arguments.tensor("keep", keep, axes, (torch.bool,)).cpu().contiguous()
        query, key = _arguments.block_sizes(block_size)
        return BlockMask(_core.mask_from_dense(_arguments.to_dlpack(keep), query, key))

    @property
    def density(self) -> float:
        """The share of query-key pairs kept, counting the last blocks as whole."""
        return self._core.density

    def __repr__(self) -> str:
        return f"BlockMask(density={self.density:.3f})"


def core_mask(mask: object) -> _core.BlockMask | None:
    return None if mask is None else _arguments.instance("mask", mask, BlockMask)._core
