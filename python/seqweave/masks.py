"""The sparse patterns of published methods."""

from collections.abc import Sequence

from seqweave import _arguments, _core
from seqweave._block_mask import BlockMask

__all__ = ["sliding_tile"]


def sliding_tile(
    grid: Sequence[int], tile: Sequence[int], windows: Sequence[Sequence[int]]
) -> BlockMask:
    """Sliding-tile attention over a (t, h, w) `grid` of tokens, cut into tiles of size `tile`.

    Each tile attends to a window of tiles around it, which slides inward at the borders. `windows`
    has one (t, h, w) for each head, or one for all, counted in tiles; each side is odd or covers
    its whole axis. Border tiles may be short.

    Tensors stay in the model's raster order: the mask carries its own token order. Sharding them
    with `Placement.contiguous(tokens, ranks, mask)` keeps tiles together, which is faster.
    """
    listed = _arguments.entries("windows", windows, "one (t, h, w) for each head")
    return BlockMask(
        _core.sliding_tile(
            _arguments.integers("grid", grid, 3),
            _arguments.integers("tile", tile, 3),
            [_arguments.integers(f"windows[{head}]", one, 3) for head, one in enumerate(listed)],
        )
    )
