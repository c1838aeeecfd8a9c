"""The flagship workload, and what the benchmarks share.

The flagship is one HunyuanVideo layer at 768x1280x117 with sliding-tile windows.
"""

import argparse
import dataclasses
import functools
import json
import math
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.attention import flex_attention

import seqweave

GRID = (30, 48, 80)
TILE = (6, 8, 8)
VIDEO_TOKENS = math.prod(GRID)
TEXT_TOKENS = 256
HEADS = 24
HEAD_DIM = 128
BLOCK = 128

Window = tuple[int, int, int]


def add_windows_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--windows",
        type=Path,
        metavar="FILE",
        help="FastVideo's assets/mask_strategy_hunyuan.json, for the windows of step 30, layer 30; "
        "without it, the same window shapes in their usual proportions",
    )


def flagship_windows(path: Path | None, step: int = 30, layer: int = 30) -> list[Window]:
    if path is None:
        print("no --windows file: using stand-in windows, not the published flagship's")
        counts = {(5, 3, 3): 10, (1, 6, 10): 8, (3, 3, 5): 3, (5, 1, 10): 2, (5, 6, 1): 1}
        return [window for window, count in counts.items() for _ in range(count)]
    return [tuple(_read_table(path)[f"{step}_{layer}_{head}"]) for head in range(HEADS)]


@functools.cache
def _read_table(path: Path) -> dict[str, list[int]]:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def kept_tiles(tiles: int, window: int) -> torch.Tensor:
    """Bool [tiles, tiles]: a sliding window along one axis."""
    if window >= tiles:
        return torch.ones(tiles, tiles, dtype=torch.bool)
    index = torch.arange(tiles)
    centre = index.clamp(window // 2, tiles - 1 - window // 2)
    return (index[None] - centre[:, None]).abs() <= window // 2


def flagship_keep(windows: list[Window]) -> torch.Tensor:
    """Bool [1, heads, blocks, blocks] for tokens in tile order followed by the text."""
    video = VIDEO_TOKENS // BLOCK
    blocks = video + TEXT_TOKENS // BLOCK
    keep = torch.ones(1, len(windows), blocks, blocks, dtype=torch.bool)
    for head, window in enumerate(windows):
        kept = torch.ones(1, 1)
        for side, tile, reach in zip(GRID, TILE, window, strict=True):
            kept = torch.kron(kept, kept_tiles(side // tile, reach).float())
        within_tile = torch.ones(math.prod(TILE) // BLOCK, math.prod(TILE) // BLOCK)
        keep[0, head, :video, :video] = torch.kron(kept, within_tile).bool()
    return keep


def flex_mask(
    keep: torch.Tensor, block_size: int | tuple[int, int] = BLOCK, tokens: int | None = None
) -> flex_attention.BlockMask:
    """FlexAttention's form of `keep`, with every kept block marked whole: its fastest case."""
    counts = keep.sum(-1).int()
    columns = keep.int().argsort(dim=-1, descending=True, stable=True).int()
    return flex_attention.BlockMask.from_kv_blocks(
        torch.zeros_like(counts),
        torch.zeros_like(columns),
        counts,
        columns,
        BLOCK_SIZE=block_size,
        seq_lengths=tokens and (tokens, tokens),
    )


def kept_blocks(mask: seqweave.BlockMask, tokens: int, heads: int) -> torch.Tensor:
    """With equal scores, and values that name their block, the output shows what is kept."""
    order = seqweave.Placement.contiguous(tokens, 1, mask).indices(0).cuda()
    block = order.argsort() // BLOCK
    columns = []
    for names in torch.arange(block.max() + 1, device="cuda").split(HEAD_DIM):
        v = block.new_zeros(1, tokens, 1, HEAD_DIM, dtype=torch.bfloat16)
        v[0, :, 0, : len(names)] = block[:, None] == names
        v = v.expand(-1, -1, heads, -1)
        out = seqweave.attention(0 * v, v, v, mask=mask)
        columns.append(out[:, order[::BLOCK], :, : len(names)] > 0)
    return torch.cat(columns, 3).transpose(1, 2).contiguous()


# Times that many calls in a row, in milliseconds.
Measure = Callable[[int], list[float]]


def milliseconds(job: Callable[[], object]) -> float:
    """From an idle GPU to an idle GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    job()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def in_a_row(job: Callable[[], object]) -> Measure:
    return lambda calls: [milliseconds(job) for _ in range(calls)]


@dataclasses.dataclass
class Timing:
    """Milliseconds of a job, once the clock has settled."""

    samples: list[float]

    @classmethod
    def of(cls, measure: Measure, repeats: int, settling_calls: int | None = None) -> "Timing":
        (first,) = measure(1)
        if settling_calls is None:
            # A card under load takes a few tenths of a second to reach its power limit.
            settling_calls = int(300 / first)
        return cls(measure(settling_calls + repeats)[settling_calls:])

    @classmethod
    def side_by_side(cls, measures: list[Measure], repeats: int, turns: int = 2) -> list["Timing"]:
        """Each turn times them all, in the reverse of the last one's order, since links and clocks
        drift."""
        timings = [cls([]) for _ in measures]
        pairs = list(zip(timings, measures, strict=True))
        for _ in range(turns):
            for timing, measure in pairs:
                timing.samples.extend(cls.of(measure, repeats).samples)
            pairs.reverse()
        return timings

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        return spread(self.samples)


def sample_in_turn(
    samplers: dict[str, Callable[[], float]], repeats: int
) -> dict[str, list[float]]:
    """For jobs long enough to settle the clock themselves. They take turns, so drift hits all, and
    in a new order each time, since a card's power limit comes and goes in a rhythm."""
    times: dict[str, list[float]] = {name: [] for name in samplers}
    shuffler = random.Random(0)
    for _ in range(repeats + 1):
        for name in shuffler.sample(list(samplers), len(samplers)):
            times[name].append(samplers[name]())
    return {name: samples[1:] for name, samples in times.items()}


def time_in_turn(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    samplers = {name: functools.partial(milliseconds, job) for name, job in jobs.items()}
    return sample_in_turn(samplers, repeats)


def spread(samples: list[float]) -> str:
    median = statistics.median(samples)
    digits = 1 if median >= 10 else 2
    return f"{median:.{digits}f} ({min(samples):.{digits}f}-{max(samples):.{digits}f})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and there is none")


def describe_machine() -> str:
    cudnn = torch.backends.cudnn.version()
    card = torch.cuda.get_device_name()
    return f"{card}, torch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {cudnn}"
