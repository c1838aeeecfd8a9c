"""Times the flagship layer on the scale model, against Ulysses with FlexAttention.

One GPU stands in for a PCIe server: each rank has its share of the multiprocessors, and every byte
between ranks goes up to the host and down again. Every answer is checked before it is timed.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import common
import torch
from torch.nn.attention.flex_attention import flex_attention

import seqweave

STRATEGIES = ("ring", "ulysses", "demand", "auto")
compiled_flex = torch.compile(flex_attention, dynamic=False)


class Layer:
    """Random tensors of the flagship, [1, tokens, heads, head_dim], in tile order, text last."""

    def __init__(self, windows: list[common.Window]) -> None:
        tokens = common.VIDEO_TOKENS + common.TEXT_TOKENS
        shape = (3, 1, tokens, common.HEADS, common.HEAD_DIM)
        self.tensors = torch.randn(shape, dtype=torch.bfloat16, device="cuda").unbind()
        self.keep = common.flagship_keep(windows).cuda()
        self.mask = seqweave.masks.sliding_tile(common.GRID, common.TILE, windows)
        self.flops = 4 * common.BLOCK**2 * common.HEAD_DIM * int(self.keep.sum())
        self.rows = torch.cat(
            [torch.randperm(tokens)[:252], torch.arange(tokens - 4, tokens)]
        ).cuda()
        self.exact = self._attend_rows(torch.float64)
        self.tolerance = 2 * (self._attend_rows(torch.bfloat16) - self.exact).abs().max().item()

    def _attend_rows(self, dtype: torch.dtype) -> torch.Tensor:
        heads = []
        for head in range(common.HEADS):
            q, k, v = (x[0, :, head].to(dtype) for x in self.tensors)
            kept = self.keep[0, head, self.rows // common.BLOCK].repeat_interleave(common.BLOCK, 1)
            scores = q[self.rows] @ k.T * common.HEAD_DIM**-0.5
            heads.append(scores.masked_fill(~kept, -torch.inf).softmax(-1) @ v)
        return torch.stack(heads, 1)

    def check(self, name: str, out: torch.Tensor) -> None:
        error = (out[0, self.rows] - self.exact).abs().max().item()
        if not (error <= self.tolerance and out.isfinite().all()):
            raise SystemExit(f"{name} is wrong: error {error:.2e}, tolerance {self.tolerance:.2e}")


class Link:
    """Sends equal messages up to pinned memory and down again, with both directions busy."""

    def __init__(self, message_bytes: int) -> None:
        slots = 4 * common.HEADS
        self.host = torch.empty(slots, message_bytes, dtype=torch.uint8, pin_memory=True)
        self.device = torch.empty(2, slots, message_bytes, dtype=torch.uint8, device="cuda")
        self.up, self.down = torch.cuda.Stream(), torch.cuda.Stream()

    def send(self, slots: range) -> torch.cuda.Event:
        for slot in slots:
            with self.up:
                self.host[slot].copy_(self.device[0, slot], non_blocking=True)
            self.down.wait_stream(self.up)
            with self.down:
                self.device[1, slot].copy_(self.host[slot], non_blocking=True)
        return self.down.record_event()


class Peer:
    """Ulysses' bytes on the link and FlexAttention on the whole GPU; it pays for no permutes."""

    def __init__(self, layer: Layer) -> None:
        self.tensors = [x.transpose(1, 2).contiguous() for x in layer.tensors]
        self.mask = common.flex_mask(layer.keep)
        self.head_masks = [common.flex_mask(keep) for keep in layer.keep.split(1, 1)]
        self.lanes = [torch.cuda.Stream() for _ in range(4)]

    def kernel(self) -> torch.Tensor:
        return compiled_flex(*self.tensors, block_mask=self.mask).transpose(1, 2)

    def stock(self, link: Link) -> None:
        link.send(range(3 * common.HEADS)).wait()
        self.kernel()
        link.up.wait_stream(torch.cuda.current_stream())
        link.send(range(3 * common.HEADS, 4 * common.HEADS))

    def tuned(self, link: Link) -> list[torch.Tensor]:
        """The same, pipelined by head."""
        outs, attended = [], []
        for head, mask in enumerate(self.head_masks):
            arrived = link.send(range(3 * head, 3 * head + 3))
            with self.lanes[head % len(self.lanes)] as lane:
                arrived.wait()
                outs.append(
                    compiled_flex(*(x[:, head, None] for x in self.tensors), block_mask=mask)
                )
                attended.append(lane.record_event())
        for slot, event in enumerate(attended, 3 * common.HEADS):
            link.up.wait_event(event)
            link.send(range(slot, slot + 1))
        return outs


class Ranks:
    """seqweave on the scale model, from each rank's tensors to each rank's output."""

    def __init__(self, layer: Layer, count: int) -> None:
        self.mask = layer.mask
        self.groups = seqweave.Group.local(["cuda:0"] * count, transport="staged")
        self.placement = seqweave.Placement.contiguous(common.VIDEO_TOKENS, count, layer.mask)
        sizes = [len(self.placement.indices(rank)) for rank in range(count)]
        parts = (x.split([*sizes, common.TEXT_TOKENS], 1) for x in layer.tensors)
        *self.shards, self.text = zip(*parts, strict=True)
        self.pool = ThreadPoolExecutor(count)

    def call(self, strategy: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
        def call_one(group: seqweave.Group) -> tuple[torch.Tensor, torch.Tensor]:
            options = {"mask": self.mask, "placement": self.placement, "strategy": strategy}
            return group.joint_attention(*self.shards[group.rank], *self.text, **options)

        return list(self.pool.map(call_one, self.groups))

    def answer(self, strategy: str) -> torch.Tensor:
        outs, text_outs = zip(*self.call(strategy), strict=True)
        return torch.cat([*outs, text_outs[-1]], 1)


def time_in_turn(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Milliseconds from an idle GPU to an idle GPU. Jobs take turns, so drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            job()
            torch.cuda.synchronize()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: samples[1:] for name, samples in times.items()}


def spread(samples: list[float]) -> str:
    return f"{statistics.median(samples):.1f} ({min(samples):.1f}-{max(samples):.1f})"


def compare_kernels(layer: Layer, peer: Peer, repeats: int) -> None:
    mask = seqweave.BlockMask.from_dense(layer.keep, common.BLOCK)
    jobs = {
        "FlexAttention": peer.kernel,
        "seqweave": lambda: seqweave.attention(*layer.tensors, mask=mask),
    }
    for name, job in jobs.items():
        layer.check(name, job())
    times = time_in_turn(jobs, repeats)
    print("\n| Kernel alone, single GPU | ms | TFLOP/s | Over FlexAttention |\n" + "|---" * 4 + "|")
    for name, samples in times.items():
        median = statistics.median(samples)
        ratio = statistics.median(times["FlexAttention"]) / median
        print(f"| {name} | {spread(samples)} | {layer.flops / median / 1e9:.0f} | {ratio:.2f}x |")


def compare_ranks(layer: Layer, peer: Peer, count: int, repeats: int) -> None:
    link = Link(layer.tensors[0].nbytes // common.HEADS * (count - 1) // count)
    head_outs = peer.tuned(link)
    torch.cuda.synchronize()
    layer.check("the tuned peer", torch.cat(head_outs, 1).transpose(1, 2))
    jobs = {
        "stock peer": lambda: peer.stock(link),
        "tuned peer": lambda: peer.tuned(link),
        "Ulysses' bytes alone": lambda: link.send(range(4 * common.HEADS)),
    }
    moved = dict.fromkeys(jobs, link.host.nbytes)
    ranks = Ranks(layer, count)
    for strategy in STRATEGIES:
        layer.check(strategy, ranks.answer(strategy))
        stats = [group.stats() for group in ranks.groups]
        name = f"`{strategy}`" + (f" = `{stats[0].strategy}`" if strategy == "auto" else "")
        jobs[name] = lambda strategy=strategy: ranks.call(strategy)
        moved[name] = sum(one.bytes_received for one in stats)
    times = time_in_turn(jobs, repeats)
    for name, samples in times.items():
        over = (statistics.median(times[f"{kind} peer"]) for kind in ("stock", "tuned"))
        ratios = " | ".join(f"{other / statistics.median(samples):.2f}x" for other in over)
        print(f"| {count} | {name} | {moved[name] / 1e9:.2f} | {spread(samples)} | {ratios} |")
    for group in ranks.groups:
        group.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    # Eight ranks have more streams than the default 8 hardware queues.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and there is none")

    torch.manual_seed(0)
    layer = Layer(common.flagship_windows(arguments.windows))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}")
    print(f"density {layer.keep.float().mean():.3f}, {layer.flops / 1e12:.1f} TFLOP")
    peer = Peer(layer)
    compare_kernels(layer, peer, arguments.repeats)
    print(
        "\n| Ranks | Scale model | GB moved | ms | Over stock | Over tuned |\n" + "|---" * 6 + "|"
    )
    for count in arguments.ranks:
        compare_ranks(layer, peer, count, arguments.repeats)


if __name__ == "__main__":
    main()
