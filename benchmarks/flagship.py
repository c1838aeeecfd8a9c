"""Times seqweave against Ulysses with PyTorch's kernels. Every answer is checked first.

Alone, it runs on the scale model: one GPU that stands in for a PCIe server. Under torchrun it runs
one rank on each GPU, against Ulysses and ring attention over NCCL.
"""

import argparse
import os
import warnings
from pathlib import Path

import common
import layers
import over_nccl
import timeline
from common import Timing, in_a_row, print_head, print_row
from scale_model import Link, Peer, calibrated_ranks, cudnn

import seqweave

# The label of each row of the ablation, whether it uses the placement, and its options.
ABLATION = [
    ("`ring`", False, {"strategy": "ring"}),
    ("`demand`, no overlap", False, {"strategy": "demand", "overlap": False}),
    ("`demand`, placed, no overlap", True, {"strategy": "demand", "overlap": False}),
    ("`demand`, placed", True, {"strategy": "demand"}),
    ("`hybrid`, placed", True, {"strategy": "hybrid"}),
    ("`ulysses`, no overlap", False, {"strategy": "ulysses", "overlap": False}),
    ("`ulysses`", False, {"strategy": "ulysses"}),
]


class Bench:
    def __init__(self, windows: Path | None, counts: list[int], repeats: int) -> None:
        self.windows, self.repeats = windows, repeats
        self.layer = layers.hunyuan(windows)
        self.ranks = calibrated_ranks(counts)
        self.placed = {count: layers.hunyuan_placement(windows, count) for count in counts}

    def headline(self) -> None:
        layer, peer = self.layer, Peer(self.layer)
        layer.check("FlexAttention", peer.kernel())
        dense = [x[:, :5, :75_600].contiguous() for x in peer.tensors]
        dense_time = Timing.of(in_a_row(lambda: cudnn(*dense)), self.repeats)
        dense_rate = 4 * 5 * 75_600**2 * 128 / dense_time.median
        arithmetic = layer.flops / dense_rate
        print(f"\nThe arithmetic alone at cuDNN's dense rate: {arithmetic:.1f} ms")
        print_head(
            "Ranks", "Stock peer, ms", "Tuned peer, ms", "`auto`, ms", "Chosen", "Over stock",
            "Over tuned", "Link, GB/s", "Floor, ms", "Over the floor", "Workspace, shards",
        )  # fmt: skip
        for count, ranks in self.ranks.items():
            link = Link(layer.tensors[0].nbytes, layer.heads, count)
            ranks.release_memory()
            ranks.load(layer, self.placed[count])
            measures = [
                in_a_row(lambda link=link: peer.stock(link)),
                peer.checked_tuned(layer, link),
                ranks.checked(),
                in_a_row(lambda link=link: link.send(link.slots)),
            ]
            stock, tuned, ours, alone = Timing.side_by_side(measures, self.repeats)
            link_rate = link.host.nbytes / alone.median
            floor = max(arithmetic, ranks.bytes_moved() / link_rate)
            print_row(
                count, stock, tuned, ours, f"`{ranks.groups[0].stats().strategy}`",
                f"{stock.median / ours.median:.2f}x", f"{tuned.median / ours.median:.2f}x",
                f"{link_rate / 1e6:.0f}", f"{floor:.1f}", f"{ours.median / floor:.2f}x",
                f"{ranks.workspace_shards():.1f}",
            )  # fmt: skip

    def timeline(self) -> None:
        count = max(self.ranks)
        self.ranks[count].load(self.layer, self.placed[count])
        Timing.of(self.ranks[count].checked(), 1)
        timeline.print_busy_shares(self.ranks[count])

    def ablation(self) -> None:
        columns = [self.ablation_column(count) for count in self.ranks]
        print_head("Plan", *(f"{count} ranks: GB, ms" for count in self.ranks))
        for label in columns[0]:
            print_row(label, *(column[label] for column in columns))

    def ablation_column(self, count: int) -> dict[str, str]:
        ranks, measures, moved = self.ranks[count], {}, {}
        for label, placed, options in ABLATION:
            ranks.load(self.layer, self.placed[count] if placed else self.layer.contiguous(count))
            measures[label] = ranks.checked(**options)
            moved[label] = ranks.bytes_moved()
        # A link's rate can drop by a quarter for seconds at a time.
        timed = Timing.side_by_side(list(measures.values()), self.repeats, turns=4)
        timings = dict(zip(measures, timed, strict=True))
        cells = {label: f"{moved[label] / 1e9:.2f}, {timings[label]}" for label in timings}
        best = min(timings[label].median for label in ("`demand`, placed", "`hybrid`, placed"))
        for label in ("`ring`", "`ulysses`, no overlap"):
            cells[f"Speed over {label}"] = f"{timings[label].median / best:.2f}x"
        return cells

    def dynamic(self) -> None:
        shape = (common.VIDEO_TOKENS, 0, common.HEADS)
        layer = layers.Layer("top-k 0.2", *shape, mask=seqweave.masks.TopK(0.2))
        given = seqweave.BlockMask.from_dense(layer.keep)
        print_head("Ranks", "Strategy", "Mask given, ms", "Mask predicted, ms", "Added")
        for count, ranks in self.ranks.items():
            ranks.load(layer, layer.contiguous(count))
            for strategy in ("ulysses", "demand"):
                measures = [
                    ranks.checked(strategy=strategy, mask=given),
                    ranks.checked(strategy=strategy),
                ]
                # The difference is smaller than a link's drift between two turns.
                static, predicted = Timing.side_by_side(measures, self.repeats, turns=8)
                added = predicted.median / static.median - 1
                print_row(count, f"`{strategy}`", static, predicted, f"{added:.1%}")
            ranks.release_memory()

    def order(self) -> None:
        # Like a space-filling curve, this order makes each block a box of the grid.
        boxes = seqweave.masks.sliding_tile(common.GRID, (4, 4, 8), [(1, 1, 1)])
        order = seqweave.Placement.contiguous(common.VIDEO_TOKENS, 1, boxes).indices(0)
        mask = seqweave.masks.TopK(0.2, token_order=order)
        layer = layers.Layer("top-k 0.2 of boxes", common.VIDEO_TOKENS, 0, common.HEADS, mask=mask)
        print_head("Ranks", "Strategy", "In the model's order, ms", "Placed, ms", "Speed")
        for count, ranks in self.ranks.items():
            unplaced = seqweave.Placement.contiguous(common.VIDEO_TOKENS, count)
            for strategy in ("auto", "demand"):
                measures = []
                for placement in (unplaced, layer.placed(count)):
                    ranks.load(layer, placement)
                    measures.append(ranks.checked(strategy=strategy))
                before, after = Timing.side_by_side(measures, self.repeats)
                speed = before.median / after.median
                print_row(count, f"`{strategy}`", before, after, f"{speed:.2f}x")
            ranks.release_memory()

    def wire(self) -> None:
        print_head("Density", "Ranks", "Lossless: GB, ms", '`wire="fp8"`: GB, ms', "Speed", "Error")
        for layer in (self.layer, layers.hunyuan_sparse()):
            for count, ranks in self.ranks.items():
                ranks.load(
                    layer, self.placed[count] if layer is self.layer else layer.placed(count)
                )
                measures, moved = [], []
                for wire in (None, "fp8"):
                    measures.append(ranks.checked(wire=wire))
                    moved.append(ranks.bytes_moved())
                timed = Timing.side_by_side(measures, self.repeats)
                cells = (f"{size / 1e9:.2f}, {one}" for size, one in zip(moved, timed, strict=True))
                error = layer.relative_error(ranks.answer(wire="fp8"))
                speed = timed[0].median / timed[1].median
                print_row(f"{layer.density:.3f}", count, *cells, f"{speed:.2f}x", f"{error:.1%}")

    def models(self) -> None:
        columns = (f"{count} ranks: ms, over tuned, shards" for count in self.ranks)
        print_head("Layer", "Density", *columns)
        for make in layers.others(self.windows):
            layer = make()
            peer, cells = Peer(layer), []
            for count, ranks in self.ranks.items():
                link = Link(layer.tensors[0].nbytes, layer.heads, count)
                tiled = layer.video_tokens == common.VIDEO_TOKENS
                ranks.release_memory()
                ranks.load(layer, self.placed[count] if tiled else layer.contiguous(count))
                measures = [peer.checked_tuned(layer, link), ranks.checked()]
                tuned, ours = Timing.side_by_side(measures, self.repeats)
                ratio = tuned.median / ours.median
                cells.append(f"{ours}, {ratio:.2f}x, {ranks.workspace_shards():.1f}")
            print_row(layer.name, f"{layer.density:.2f}", *cells)


def main() -> None:
    parts = ["headline", "timeline", "ablation", "dynamic", "order", "wire", "models"]
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--repeats", type=int, default=5)
    if "RANK" not in os.environ:
        parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    common.require_gpu()
    if "RANK" in os.environ:
        over_nccl.compare(arguments.windows, arguments.repeats)
        return

    warnings.filterwarnings("ignore", "fewer ranks")
    bench = Bench(arguments.windows, arguments.ranks, arguments.repeats)
    print(f"Scale model on {common.describe_machine()}")
    layer = bench.layer
    print(f"{layer.name}: density {layer.density:.3f}, {layer.flops / 1e12:.1f} TFLOP")
    for part in arguments.only:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
