"""Single masks on the scale model, with contiguous shards and with a placement of their own."""

import argparse
import math
from collections.abc import Iterator

import common
import torch
from common import Timing
from layers import Layer
from scale_model import Ranks, calibrated_ranks

import seqweave

WAN_720P = (21, 45, 80)

Sides = tuple[int, int, int]


class WindowLayer(Layer):
    """One window for all heads. The tile need not divide the grid, so there is no `keep`."""

    def __init__(self, name: str, grid: Sides, tile: Sides, window: Sides) -> None:
        self.grid, self.tile, self.window = grid, tile, window
        mask = seqweave.masks.sliding_tile(grid, tile, [window])
        super().__init__(name, math.prod(grid), 0, common.HEADS, mask=mask)

    def _kept_keys(self, head: int) -> torch.Tensor:
        del head
        places = torch.unravel_index(self.contiguous(1).indices(0).cuda(), self.grid)
        kept = True
        for place, side, tile, window in zip(
            places, self.grid, self.tile, self.window, strict=True
        ):
            along = common.kept_tiles(math.ceil(side / tile), window).cuda()
            kept &= along[place[self.rows] // tile][:, place // tile]
        return kept


def band(reach: int) -> Layer:
    blocks = torch.arange(common.VIDEO_TOKENS // common.BLOCK)
    keep = ((blocks[:, None] - blocks).abs() <= reach)[None, None]
    name = f"A band of density {keep.float().mean():.2f}"
    mask = seqweave.BlockMask.from_dense(keep, common.BLOCK)
    return Layer(name, common.VIDEO_TOKENS, 0, common.HEADS, mask=mask, keep=keep)


def layers() -> Iterator[Layer]:
    yield WindowLayer("HunyuanVideo, (3, 3, 3)", common.GRID, common.TILE, (3, 3, 3))
    yield WindowLayer("Wan 720p, (3, 3, 3)", WAN_720P, common.TILE, (3, 3, 3))
    yield WindowLayer("Wan 720p, (3, 5, 7) small tiles", WAN_720P, (4, 4, 4), (3, 5, 7))
    yield band(95)


def compare(ranks: Ranks, layer: Layer, repeats: int) -> str:
    count = len(ranks.groups)
    measures, moved = [], []
    for placement in (layer.contiguous(count), layer.placed(count)):
        ranks.load(layer, placement)
        measures.append(ranks.checked())
        moved.append(ranks.bytes_moved() / 1e9)
    timings = Timing.side_by_side(measures, repeats)
    ranks.release_memory()
    return "; ".join(f"{gb:.2f}, {timing}" for gb, timing in zip(moved, timings, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    common.require_gpu()
    print(f"Scale model on {common.describe_machine()}")
    groups = calibrated_ranks(arguments.ranks)
    common.print_head("GB and ms, contiguous and placed", *(f"{count} ranks" for count in groups))
    for layer in layers():
        cells = [compare(ranks, layer, arguments.repeats) for ranks in groups.values()]
        common.print_row(layer.name, *cells)


if __name__ == "__main__":
    main()
