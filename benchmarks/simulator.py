"""Compares the simulator with the scale model on the flagship layer, and `auto` with the best.

The simulator is calibrated first, on plain copies and the kernel alone. The exit status is 1 if a
target is missed. Without a GPU, a small layer on CPU ranks shows the same table, with no targets.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import common
import torch

import seqweave

STRATEGIES = ("ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus", "auto")
MOST_ERROR = 0.15
MOST_LOSS = 0.05


class Layer:
    """Random tensors in the model's order, and the answer of one device."""

    def __init__(self, windows: list[common.Window], device: str) -> None:
        self.device = device
        tile = common.TILE if device != "cpu" else (1, 2, 4)
        grid = [g // t * s for g, t, s in zip(common.GRID, common.TILE, tile, strict=True)]
        self.mask = seqweave.masks.sliding_tile(grid, tile, windows)
        self.tokens = grid[0] * grid[1] * grid[2]
        shape = (3, 1, self.tokens + common.TEXT_TOKENS, common.HEADS, common.HEAD_DIM)
        tensors = torch.randn(shape, dtype=torch.bfloat16, device=device)
        self.video, self.text = tensors.split([self.tokens, common.TEXT_TOKENS], 2)
        with seqweave.Group.local([device])[0] as alone:
            self.answer = alone.joint_attention(*self.video, *self.text, mask=self.mask)[0]

    def synchronize(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize()


class Ranks:
    def __init__(self, layer: Layer, count: int, placed: bool) -> None:
        self.layer = layer
        self.groups = seqweave.Group.local([layer.device] * count)
        self.placement = (
            seqweave.place(layer.mask, count)
            if placed
            else seqweave.Placement.contiguous(layer.tokens, count, layer.mask)
        )
        self.shards = [self.placement.shard(layer.video, rank, 2) for rank in range(count)]
        self.pool = ThreadPoolExecutor(count)

    def call(self, strategy: str) -> list[torch.Tensor]:
        options = {"mask": self.layer.mask, "placement": self.placement, "strategy": strategy}

        def call_one(group: seqweave.Group) -> torch.Tensor:
            return group.joint_attention(*self.shards[group.rank], *self.layer.text, **options)[0]

        outs = list(self.pool.map(call_one, self.groups))
        self.layer.synchronize()
        return outs

    def check(self, strategy: str) -> None:
        """Within two units in the last place of the largest element."""
        for rank, out in enumerate(self.call(strategy)):
            expected = self.placement.shard(self.layer.answer, rank)
            if not (out - expected).abs().max() <= expected.abs().max() / 64:
                raise SystemExit(f"{strategy} is wrong on rank {rank}")

    def time(self, strategy: str, seconds: float) -> list[float]:
        """From an idle device to an idle device, call after call, leaving out the first third."""
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            self.call(strategy)
            times.append(time.perf_counter() - start)
        return times[(len(times) + 1) // 3 :]

    def plan(self, strategy: str) -> seqweave.Plan:
        return seqweave.plan(
            tokens=self.layer.tokens,
            text_tokens=common.TEXT_TOKENS,
            heads=common.HEADS,
            head_dim=common.HEAD_DIM,
            topology=self.groups[0].topology,
            mask=self.layer.mask,
            placement=self.placement,
            strategy=strategy,
        )


def compare(ranks: Ranks, passes: int, seconds: float) -> tuple[float, float]:
    """Prints a row for each strategy. Returns the worst error, and what `auto` loses."""
    plans = {strategy: ranks.plan(strategy) for strategy in STRATEGIES}
    for strategy, plan in plans.items():
        ranks.check(strategy)
        if ranks.groups[0].stats().strategy != plan.strategy:
            raise SystemExit(f"the group and the plan differ on {strategy}")
    samples = {strategy: ranks.time(strategy, seconds) for strategy in STRATEGIES}
    # The link is noisy, so telling the fastest apart takes more samples.
    limit = (1 + MOST_ERROR) * min(map(statistics.median, samples.values()))
    close = [s for s in STRATEGIES if s == "auto" or statistics.median(samples[s]) <= limit]
    for _ in range(passes):
        close.reverse()
        for strategy in close:
            samples[strategy] += ranks.time(strategy, seconds)
    medians = {strategy: statistics.median(times) for strategy, times in samples.items()}
    errors = []
    for strategy, plan in plans.items():
        errors.append(plan.predicted_seconds / medians[strategy] - 1)
        name = f"`{strategy}`" + (f" = `{plan.strategy}`" if strategy == "auto" else "")
        spread = f"{1e3 * min(samples[strategy]):.1f}-{1e3 * max(samples[strategy]):.1f}"
        print(
            f"| {len(ranks.groups)} | {name} | {1e3 * plan.predicted_seconds:.1f} "
            f"| {1e3 * medians[strategy]:.1f} ({spread}) | {errors[-1]:+.1%} |",
            flush=True,
        )
    return max(map(abs, errors)), medians.pop("auto") / min(medians.values()) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--placed", action="store_true", help="instead of contiguous shards")
    parser.add_argument("--passes", type=int, default=3, help="more, over the fastest few")
    parser.add_argument("--seconds", type=float, default=0.25, help="for a strategy in a pass")
    arguments = parser.parse_args()
    # Eight ranks have more streams than the default 8 hardware queues.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    warnings.filterwarnings("ignore", "fewer ranks")
    device = "cuda:0" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(0)
    layer = Layer(common.flagship_windows(arguments.windows), device)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEQWEAVE_CALIBRATION"] = f"{folder}/calibration.json"
        print(json.loads(seqweave.calibrate(device).read_text())["devices"])
        print("\n| Ranks | Strategy | Simulated, ms | Measured, ms | Error |\n" + "|---" * 5 + "|")
        for count in arguments.ranks:
            ranks = Ranks(layer, count, arguments.placed)
            share = json.loads(ranks.groups[0].topology.to_json())["ranks"][0]["processors"]
            results.append((count, share, *compare(ranks, arguments.passes, arguments.seconds)))
            for group in ranks.groups:
                group.close()
    print()
    for count, share, error, loss in results:
        print(
            f"{count} ranks of {share} processors: worst error {error:.1%} (target "
            f"{MOST_ERROR:.0%}); auto over the best {loss:+.1%} (target {MOST_LOSS:.0%})"
        )
    if device != "cpu" and any(e > MOST_ERROR or loss > MOST_LOSS for *_, e, loss in results):
        raise SystemExit("a target is missed")


if __name__ == "__main__":
    main()
