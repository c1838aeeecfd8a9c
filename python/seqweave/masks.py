"""The sparse patterns of published methods."""

from collections.abc import Sequence

from seqweave import _arguments, _core
from seqweave._block_mask import BlockMask
from seqweave._dynamic import Rows, TopK, TopP

__all__ = ["Rows", "TopK", "TopP", "radial", "sliding_tile"]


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


def radial(
    grid: Sequence[int], decay: float, *, sink: bool = False, block_size: int = 128
) -> BlockMask:
    """Radial attention over a (t, h, w) `grid` of tokens in raster order, the same for all heads.

    Adjacent frames attend to each other fully, and others in a band that halves as their distance
    doubles. `decay` scales the bands: the method's authors use 0.2 for Wan2.1, 0.8 for Wan2.2 and
    0.95 for HunyuanVideo. With `sink`, as for Wan, every query attends to the whole first frame.
    A short last block is dense both ways.
    """
    return BlockMask(
        _core.radial(
            _arguments.integers("grid", grid, 3),
            _arguments.real("decay", decay),
            _arguments.instance("sink", sink, bool),
            _arguments.integer("block_size", block_size),
        )
    )
