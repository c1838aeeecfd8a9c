"""What routers cost on the scale model: in short calls with a predicted mask, and in static ones.

Heads of 64 make blocks of 16 KiB, and the lower density leaves most of those without a neighbour.
"""

import argparse
import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import common
import layers
from common import Timing
from layers import Layer
from scale_model import Ranks

import seqweave


@contextlib.contextmanager
def ranks_with(count: int, router: str) -> Iterator[Ranks]:
    os.environ["SEQWEAVE_ROUTER"] = router
    ranks = Ranks(count)
    yield ranks
    ranks.threads.run(seqweave.Group.close)


def time_dynamic(count: int, repeats: int) -> None:
    with ranks_with(count, "1") as routed, ranks_with(count, "0") as unrouted:
        for tokens, density in itertools.product((6144, 24576), (0.2, 0.03)):
            layer = Layer(f"top-k {density}", tokens, 0, 32, 64, seqweave.masks.TopK(density))
            for ranks in (routed, unrouted):
                ranks.load(layer, layer.contiguous(count))
            measures = [
                routed.checked(strategy="demand"),
                unrouted.checked(strategy="demand"),
                unrouted.checked(strategy="ulysses"),
            ]
            common.print_row(count, tokens, density, *Timing.side_by_side(measures, repeats))


def time_static(count: int, repeats: int, windows: Path | None) -> None:
    flux, flagship = Layer("Flux 1024", 4096, 512, 24), layers.hunyuan(windows)
    placed = layers.hunyuan_placement(windows, count)
    cases = [
        (flux, flux.contiguous(count), {"strategy": "ulysses"}),
        (flagship, placed, {"strategy": "hybrid"}),
        (flagship, placed, {"strategy": "ulysses", "overlap": False}),
        (flagship, placed, {"strategy": "ring"}),
    ]
    with ranks_with(count, "1") as unrouted, ranks_with(count, "always") as routed:
        for layer, placement, options in cases:
            measures = []
            for ranks in (unrouted, routed):
                ranks.release_memory()
                ranks.load(layer, placement)
                measures.append(ranks.checked(**options))
            by_ranks, by_routers = Timing.side_by_side(measures, repeats)
            common.print_row(
                count, layer.name, options, by_ranks, by_routers,
                f"{by_routers.median / by_ranks.median:.2f}x",
                f"{unrouted.workspace_shards():.1f}, {routed.workspace_shards():.1f}",
            )  # fmt: skip


def main() -> None:
    parts = ["dynamic", "static"]
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    common.require_gpu()
    print(f"Scale model on {common.describe_machine()}")
    if "dynamic" in arguments.only:
        common.print_head("Ranks", "Tokens", "Density", "Routers, ms", "None, ms", "`ulysses`, ms")
        for count in arguments.ranks:
            time_dynamic(count, arguments.repeats)
    if "static" in arguments.only:
        common.print_head(
            "Ranks", "Layer", "Options", "By ranks, ms", "By routers, ms", "Time",
            "Workspace, shards",
        )  # fmt: skip
        for count in arguments.ranks:
            time_static(count, arguments.repeats, arguments.windows)


if __name__ == "__main__":
    main()
