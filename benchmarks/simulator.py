"""Compares the simulator with the scale model on the flagship layer, and `auto` with the best.

The simulator is calibrated on plain copies and the kernel alone. The exit status is 1 if a
target is missed.
"""

import argparse
import json
import statistics
import warnings

import common
import layers
from scale_model import Ranks, calibrated_ranks

import seqweave

STRATEGIES = ("ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus", "auto")
MOST_ERROR = 0.15
MOST_LOSS = 0.05


def simulate(ranks: Ranks, strategy: str) -> seqweave.Plan:
    return seqweave.plan(
        tokens=ranks.layer.video_tokens,
        text_tokens=ranks.layer.text_tokens,
        heads=ranks.layer.heads,
        head_dim=ranks.layer.head_dim,
        topology=ranks.groups[0].topology,
        mask=ranks.layer.static_mask,
        placement=ranks.placement,
        strategy=strategy,
    )


def compare(ranks: Ranks, passes: int) -> tuple[float, float]:
    """Prints a row for each strategy. Returns the worst error, and what `auto` loses."""
    plans = {strategy: simulate(ranks, strategy) for strategy in STRATEGIES}
    for strategy, plan in plans.items():
        ranks.layer.check(strategy, ranks.answer(strategy=strategy))
        if ranks.groups[0].stats().strategy != plan.strategy:
            raise SystemExit(f"the group and the plan differ on {strategy}")
    # The first call after the threads wake is slow to start, which is no part of a plan.
    samplers = {s: lambda s=s: ranks.milliseconds(2, strategy=s)[1] for s in STRATEGIES}
    samples = common.sample_in_turn(samplers, passes)
    medians = {strategy: statistics.median(times) for strategy, times in samples.items()}
    errors = []
    for strategy, plan in plans.items():
        predicted = 1e3 * plan.predicted_seconds
        errors.append(predicted / medians[strategy] - 1)
        name = f"`{strategy}`" + (f" = `{plan.strategy}`" if strategy == "auto" else "")
        measured = common.spread(samples[strategy])
        common.print_row(
            len(ranks.groups), name, f"{predicted:.1f}", measured, f"{errors[-1]:+.1%}"
        )
    return max(map(abs, errors)), medians.pop("auto") / min(medians.values()) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--placed", action="store_true", help="instead of contiguous shards")
    parser.add_argument("--passes", type=int, default=15, help="timed calls of each strategy")
    arguments = parser.parse_args()
    if arguments.passes < 1:
        parser.error(f"--passes is {arguments.passes}; expected at least 1")
    common.require_gpu()
    warnings.filterwarnings("ignore", "fewer ranks")

    layer = layers.hunyuan(arguments.windows)
    print(common.describe_machine())
    common.print_head("Ranks", "Strategy", "Simulated, ms", "Measured, ms", "Error")
    results = []
    for count in arguments.ranks:
        # The link drifts, so each count gets a calibration of its own.
        ranks = calibrated_ranks([count])[count]
        rates = json.loads(ranks.groups[0].topology.to_json())["rates"]
        ranks.load(layer, layer.placed(count) if arguments.placed else layer.contiguous(count))
        results.append((count, rates, *compare(ranks, arguments.passes)))
        ranks.release_memory()
    print()
    for count, rates, error, loss in results:
        print(
            f"{count} ranks: worst error {error:.1%} (target {MOST_ERROR:.0%}); "
            f"auto over the best {loss:+.1%} (target {MOST_LOSS:.0%}); calibrated at "
            f"{rates['attention_tflops']:.0f} TFLOP/s, and at {rates['down_gb_per_s']:.0f} GB/s "
            f"one way and {rates['duplex_gb_per_s']:.0f} each way at once"
        )
    if any(error > MOST_ERROR or loss > MOST_LOSS for *_, error, loss in results):
        raise SystemExit("a target is missed")


if __name__ == "__main__":
    main()
