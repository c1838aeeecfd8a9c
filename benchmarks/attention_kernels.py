"""Times the attention kernels on one device against PyTorch's, and prints a table of ratios.

    python benchmarks/attention_kernels.py [--windows FILE] [--only TEXT]

Each answer, the peer's too, is checked against fp64 on sampled rows before it is timed. The two
then take turns, each running until the card's clock has settled and then for a timed burst. Rows
that the machine cannot run are left out. The exit status is 1 if a ratio is below its floor.
"""

import argparse
import functools
import math
import os
import shlex
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import common
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

import seqweave

SAMPLED_ROWS = 64
TIMES_PLAIN_ERROR = 2.0
BURST_SECONDS = 0.4

Attend = Callable[[], torch.Tensor]
"""Returns [1, tokens, heads, head_dim]."""


@dataclass(frozen=True)
class Shape:
    tokens: int
    heads: int
    head_dim: int

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens, {self.heads} x {self.head_dim}"


@dataclass(frozen=True)
class Work:
    """Random inputs, and bool `keep` [1, heads, query blocks, key blocks] over them."""

    qkv: list[torch.Tensor]
    keep: torch.Tensor
    block_size: tuple[int, int]
    valid: torch.Tensor | None = None

    @staticmethod
    def dense(shape: Shape, device: str = "cuda") -> "Work":
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        size = (1, shape.tokens, shape.heads, shape.head_dim)
        qkv = [torch.randn(size, dtype=dtype, device=device) for _ in range(3)]
        keep = torch.ones(1, shape.heads, 1, 1, dtype=torch.bool, device=device)
        return Work(qkv, keep, (shape.tokens, shape.tokens))

    def masked(self, keep: torch.Tensor, block_size: tuple[int, int]) -> "Work":
        """The blocks must divide the tokens."""
        return Work(self.qkv, keep.to(self.keep.device), block_size)

    def operations(self) -> int:
        return 4 * self.qkv[0].shape[3] * math.prod(self.block_size) * int(self.keep.sum())

    def attend_plainly(self, rows: torch.Tensor, head: int, dtype: torch.dtype) -> torch.Tensor:
        q, k, v = (tensor[0, :, head].to(dtype) for tensor in self.qkv)
        kept = self.keep[0, head, rows // self.block_size[0]]
        kept = kept.repeat_interleave(self.block_size[1], dim=1)
        if self.valid is not None:
            kept &= self.valid
        scores = q[rows] @ k.T / math.sqrt(q.shape[1])
        return scores.masked_fill(~kept, -math.inf).softmax(dim=1) @ v


@dataclass(frozen=True)
class Contender:
    name: str
    work: Work
    attend: Attend

    def check(self) -> None:
        """Every sampled row must be within twice plain attention's largest error."""
        out = self.attend()
        _, tokens, heads, _ = out.shape
        rows = torch.randint(tokens, (SAMPLED_ROWS,), device=out.device)
        rows[0] = 0
        rows[-1] = tokens - 1

        def plain(dtype: torch.dtype) -> torch.Tensor:
            return torch.stack([self.work.attend_plainly(rows, h, dtype) for h in range(heads)], 1)

        exact = plain(torch.float64)
        limit = TIMES_PLAIN_ERROR * (plain(out.dtype) - exact).abs().max().item()
        error = (out[0, rows] - exact).abs().max().item()
        if not (error <= limit and out.isfinite().all()):
            sys.exit(f"{self.name} is wrong: error {error:.3g}, limit {limit:.3g}")

    def seconds(self, calls: int) -> float:
        """The time of one call, as the mean of a burst that follows an untimed one."""
        # The card limits its average power, so a short burst runs at a clock that the other
        # contender's consumption has set.
        for _ in range(calls):
            self.attend()
        if not self.work.keep.is_cuda:
            begin = time.perf_counter()
            for _ in range(calls):
                self.attend()
            return (time.perf_counter() - begin) / calls
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            self.attend()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls


@dataclass(frozen=True)
class Row:
    label: str
    floor: float
    aim: float | None
    make: Callable[[], tuple[Contender, Contender]]
    """Returns ours, then the peer."""


def ours(work: Work, kernel: str, name: str = "seqweave") -> Contender:
    mask = None if work.keep.all() else seqweave.BlockMask.from_dense(work.keep, work.block_size)
    options = {"mask": mask, "key_valid": work.valid, "kernel": kernel}
    return Contender(name, work, lambda: seqweave.attention(*work.qkv, **options))


def with_rows(work: Work) -> Contender:
    rows = seqweave.masks.Rows(work.keep, work.block_size)
    attend = functools.partial(seqweave.attention, *work.qkv, mask=rows, kernel="sm90")
    return Contender("seqweave", work, attend)


def against_sdpa(shape: Shape, kernel: str) -> tuple[Contender, Contender]:
    name, backend = {
        "sm90": ("cuDNN SDPA", SDPBackend.CUDNN_ATTENTION),
        "sm80": ("flash SDPA", SDPBackend.FLASH_ATTENTION),
        "cpu": ("CPU SDPA", SDPBackend.FLASH_ATTENTION),
    }[kernel]
    work = Work.dense(shape, "cpu" if kernel == "cpu" else "cuda")
    qkv = [tensor.transpose(1, 2) for tensor in work.qkv]

    def attend() -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*qkv).transpose(1, 2)

    return ours(work, kernel), Contender(name, work, attend)


@functools.cache
def compiled_flex() -> Callable[..., torch.Tensor]:
    return torch.compile(flex_attention, dynamic=False)


def against_flex(work: Work) -> tuple[Contender, Contender]:
    mask = common.flex_mask(work.keep, work.block_size)
    # FlexAttention's default tile is too tall for blocks of 64 queries.
    options = {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4} if work.block_size[0] == 64 else None
    qkv = [tensor.transpose(1, 2) for tensor in work.qkv]

    def attend() -> torch.Tensor:
        return compiled_flex()(*qkv, block_mask=mask, kernel_options=options).transpose(1, 2)

    return ours(work, "sm90"), Contender("FlexAttention", work, attend)


def random_blocks(
    block_size: tuple[int, int], densities: list[float]
) -> tuple[Contender, Contender]:
    """One head for each density."""
    shape = Shape(75_776, len(densities), 128)
    rows, columns = (shape.tokens // side for side in block_size)
    ranks = torch.rand(1, shape.heads, rows, columns, device="cuda").argsort(dim=-1)
    kept = torch.tensor([int(columns * density) for density in densities], device="cuda")
    return against_flex(Work.dense(shape).masked(ranks < kept[:, None, None], block_size))


def alike_blocks(density: float, share: float, on_device: bool) -> tuple[Contender, Contender]:
    """Blocks of 64, at random but for the `share` that each pair of rows both keep."""
    shape, block = Shape(75_776, 5, 128), 64
    columns = shape.tokens // block
    kept = int(columns * density)
    own = kept - int(kept * share)
    ranks = torch.rand(1, shape.heads, columns // 2, columns, device="cuda").argsort(dim=-1)
    keep = torch.stack([ranks < kept, (ranks >= own) & (ranks < own + kept)], 3).flatten(2, 3)
    work = Work.dense(shape).masked(keep, (block, block))
    static, peer = against_flex(work)
    return (with_rows(work) if on_device else static), peer


def flagship(windows: Path | None) -> tuple[Contender, Contender]:
    shape = Shape(common.VIDEO_TOKENS + common.TEXT_TOKENS, common.HEADS, common.HEAD_DIM)
    keep = common.flagship_keep(common.flagship_windows(windows))
    return against_flex(Work.dense(shape).masked(keep, (common.BLOCK, common.BLOCK)))


def chunked() -> tuple[Contender, Contender]:
    """32,760 keys as 8 runs of 4,095 with dropped blocks between them, and as one run."""
    chunks, chunk_blocks, block = 8, 39, 105
    column = torch.arange(chunks * (chunk_blocks + 1))
    shape = Shape(len(column) * block, 12, 128)
    work = Work.dense(shape)

    def keeping(kept: torch.Tensor) -> Work:
        return work.masked(kept.expand(1, shape.heads, 1, -1), (shape.tokens, block))

    return (
        ours(keeping(column % (chunk_blocks + 1) < chunk_blocks), "sm90"),
        ours(keeping(column < chunks * chunk_blocks), "sm90", "one chunk"),
    )


def against_no_flags(work: Work, valid: torch.Tensor) -> tuple[Contender, Contender]:
    return ours(replace(work, valid=valid.cuda()[None]), "sm90"), ours(work, "sm90", "no flags")


def flagged(shape: Shape, invalid_share: float) -> tuple[Contender, Contender]:
    return against_no_flags(Work.dense(shape), torch.rand(shape.tokens) >= invalid_share)


def padded_cubes() -> tuple[Contender, Contender]:
    """VSA on Wan's 720p grid: cubes of 4 x 4 x 4 tokens, with padding in those at the borders."""
    edge, block = 4, 64
    sides = [(length - torch.arange(0, length, edge)).clamp(max=edge) for length in (21, 45, 80)]
    lengths = torch.cartesian_prod(*sides).prod(dim=1)
    shape = Shape(block * len(lengths), 10, 128)
    keep = torch.rand(1, shape.heads, len(lengths), len(lengths)) < 0.1
    valid = (torch.arange(block) < lengths[:, None]).flatten()
    return against_no_flags(Work.dense(shape).masked(keep, (block, block)), valid)


def dynamic(shape: Shape) -> tuple[Contender, Contender]:
    """What it costs that only the device knows the mask. Rows have densities from 0 to 0.4."""
    size = (1, shape.heads, shape.tokens // common.BLOCK, shape.tokens // common.BLOCK)
    keep = torch.rand(size) < 0.4 * torch.rand(*size[:3], 1)
    work = Work.dense(shape).masked(keep | torch.eye(size[2]).bool(), (common.BLOCK, common.BLOCK))
    return with_rows(work), ours(work, "sm90", "a static mask")


def list_rows(windows: Path | None) -> Iterator[Row]:
    bind = functools.partial
    capability = torch.cuda.get_device_capability()[0] if torch.cuda.is_available() else 0
    dense = [Shape(32_760, 12, 128), Shape(75_600, 5, 128), Shape(4_608, 24, 128)]
    dense.append(Shape(17_776, 48, 64))
    if capability == 9:
        for shape in dense:
            aim = 1.05 if shape.head_dim == 128 else 1.1
            yield Row(f"sm90, dense, {shape}", 0.95, aim, bind(against_sdpa, shape, "sm90"))
        for block_size, floor, aim in [
            ((128, 128), 1.35, 1.5),
            ((64, 64), 1.15, 1.35),
            ((64, 128), 1.15, 1.35),
        ]:
            for density in (0.1, 0.25, 0.5):
                label = f"sm90, blocks of {block_size[0]}x{block_size[1]}, density {density}"
                yield Row(label, floor, aim, bind(random_blocks, block_size, [density] * 5))
        # The shares are those that benchmarks/predictor.py finds in real activations.
        for density, share, on_device in [(0.1, 0.67, False), (0.2, 0.74, True)]:
            kind = "dynamic blocks" if on_device else "blocks"
            label = f"sm90, {kind} of 64x64, density {density}, {share:.0%} common to neighbours"
            yield Row(label, 1.15, 1.35, bind(alike_blocks, density, share, on_device))
        unequal = bind(random_blocks, (128, 128), [0.01, 0.03, 1.0, 0.1, 0.3])
        yield Row("sm90, blocks of 128x128, heads of density 0.01 to 1", 1.35, 1.5, unequal)
        yield Row("sm90, flagship mask", 1.35, 1.5, bind(flagship, windows))
        yield Row("sm90, 8 chunks of 4,095 keys, 12 x 128", 0.97, 1.0, chunked)
        yield Row(f"sm90, key_valid all true, {dense[0]}", 0.97, 1.0, bind(flagged, dense[0], 0))
        label = f"sm90, a tenth of the keys invalid, {dense[0]}"
        yield Row(label, 0.9, None, bind(flagged, dense[0], 0.1))
        yield Row("sm90, VSA's invalid keys, 92,160 tokens, 10 x 128", 0.9, None, padded_cubes)
        shape = Shape(common.VIDEO_TOKENS, common.HEADS, common.HEAD_DIM)
        yield Row(
            f"sm90, dynamic rows of unequal density, {shape}", 0.95, 1.0, bind(dynamic, shape)
        )
    if capability >= 8:
        for shape in dense:
            yield Row(f"sm80, dense, {shape}", 0.9, None, bind(against_sdpa, shape, "sm80"))
    shape = Shape(4_608, 8, 128)
    yield Row(f"cpu, dense fp32, {shape}", 0.5, None, bind(against_sdpa, shape, "cpu"))


def measure(contenders: tuple[Contender, Contender], rounds: int) -> list[float]:
    """The median TFLOP/s of each."""
    for contender in contenders:
        contender.check()
    calls = [math.ceil(BURST_SECONDS / contender.seconds(1)) for contender in contenders]
    times = [
        [contender.seconds(count) for contender, count in zip(contenders, calls, strict=True)]
        for _ in range(rounds)
    ]
    return [
        contender.work.operations() / statistics.median(seconds) / 1e12
        for contender, seconds in zip(contenders, zip(*times, strict=True), strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common.add_windows_option(parser)
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose label contains it")
    parser.add_argument("--rounds", type=int, default=3, help="timed bursts of each (default 3)")
    arguments = parser.parse_args()
    rows = [row for row in list_rows(arguments.windows) if arguments.only in row.label]
    if not rows:
        parser.error(f"--only is {arguments.only!r}; no row that can run here contains it")
    if arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}; expected at least 1")

    torch.manual_seed(0)
    # The CPU kernel uses every processor that this process may run on.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"python {shlex.join(sys.argv)}")
    print(f"{card}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}\n")
    print("| Kernel and work | TFLOP/s | Peer | Its TFLOP/s | Ratio | Floor | Aim | Reached |")
    print("|---|--:|---|--:|--:|--:|--:|---|")
    missed = False
    for row in rows:
        contenders = row.make()
        own, peer = measure(contenders, arguments.rounds)
        ratio = own / peer
        missed |= ratio < row.floor
        reached = "aim" if ratio >= (row.aim or math.inf) else "floor"
        print(
            f"| {row.label} | {own:.3g} | {contenders[1].name} | {peer:.3g} | {ratio:.3f} "
            f"| {row.floor} | {row.aim or ''} | {reached if ratio >= row.floor else 'MISSED'} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
