"""Short calls with a predicted mask on the scale model: `demand` with routers and without.

Heads of 64 make blocks of 16 KiB, and the lower density leaves most of those without a neighbour.
"""

import argparse
import itertools
import os

import common
from common import Timing
from layers import Layer
from scale_model import Ranks

import seqweave


def make_ranks(count: int, router: str) -> Ranks:
    os.environ["SEQWEAVE_ROUTER"] = router
    return Ranks(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    common.require_gpu()
    print(f"Scale model on {common.describe_machine()}")
    common.print_head("Ranks", "Tokens", "Density", "Routers, ms", "None, ms", "`ulysses`, ms")
    for count in arguments.ranks:
        routed, unrouted = make_ranks(count, "1"), make_ranks(count, "0")
        for tokens, density in itertools.product((6144, 24576), (0.2, 0.03)):
            layer = Layer(f"top-k {density}", tokens, 0, 32, 64, seqweave.masks.TopK(density))
            for ranks in (routed, unrouted):
                ranks.load(layer, layer.contiguous(count))
            measures = [
                routed.checked(strategy="demand"),
                unrouted.checked(strategy="demand"),
                unrouted.checked(strategy="ulysses"),
            ]
            timings = Timing.side_by_side(measures, arguments.repeats)
            common.print_row(count, tokens, density, *timings)


if __name__ == "__main__":
    main()
