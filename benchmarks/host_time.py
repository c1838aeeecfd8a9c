"""The host time of flagship calls, on the first 2, 4, ... of torchrun's processes.

Each count of ranks issues its own copies first, and then leaves them to routers. The processes
may share a GPU: unlike threads, they enqueue without waiting for each other's locks.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Iterable

import common
import layers
import torch
import torch.distributed as dist

import seqweave

PASSES = 12
PLANS_ON_GPU = 128
ISSUERS = {"ranks": "1", "routers": "always"}


def make_other_work() -> Callable[[], object]:
    """Stands in for the PyTorch calls of a model, which evict seqweave's from the host's caches."""
    layer = torch.nn.Sequential(torch.nn.LayerNorm(512), torch.nn.Linear(512, 512), torch.nn.GELU())
    block = torch.nn.Sequential(*[layer] * 4).cuda().requires_grad_(False)
    tokens = torch.randn(256, 512, device="cuda")
    return lambda: block(tokens)


class Caller:
    """Makes one rank's flagship calls. Times are the ms that the host spent in them."""

    def __init__(
        self,
        layer: layers.Layer,
        placement: seqweave.Placement,
        members: dist.ProcessGroup,
        transport: str,
    ) -> None:
        self.layer, self.placement, self.members = layer, placement, members
        self.own = layer.positions(self.placement, members.rank())
        self.inputs = [x[:, self.own] for x in layer.tensors]
        self.inputs += [x[:, layer.video_tokens :] for x in layer.tensors]
        self.group = seqweave.Group(members, transport=transport)
        self.attend = self.group.joint_attention

    def call(self, inputs: list[torch.Tensor], mask: layers.Mask) -> float:
        start = time.perf_counter()
        self.outputs = self.attend(*inputs, mask=mask, placement=self.placement)
        return 1e3 * (time.perf_counter() - start)

    def check(self, outputs: Iterable[torch.Tensor]) -> None:
        whole = torch.zeros_like(self.layer.tensors[0])
        whole[0, self.layer.rows] = self.layer.exact.to(whole.dtype)
        whole[:, self.own], whole[:, self.layer.video_tokens :] = outputs
        self.layer.check("seqweave", whole)

    def pause(self) -> None:
        torch.cuda.synchronize()
        dist.barrier(self.members)

    def repeat(self) -> list[list[float]]:
        """After a pause, at once, at once again, and after other work; the first pass plans."""
        preludes = [self.pause, lambda: None, lambda: None, make_other_work()]
        samples = [[] for _ in preludes]
        for _ in range(PASSES):
            for prelude, times in zip(preludes, samples, strict=True):
                prelude()
                times.append(self.call(self.inputs, self.layer.mask))
        self.check(self.outputs)
        return samples

    def beside_busy_gpu(self, masks: list[seqweave.BlockMask]) -> list[float]:
        """`masks` are the flagship's with the heads rotated by 1, 2, ..., like the inputs here."""
        times = []
        for heads, mask in enumerate(masks, 1):
            rotated = [x.roll(-heads, 2) for x in self.inputs]
            self.pause()
            self.call(self.inputs, self.layer.mask)
            times.append(self.call(rotated, mask))
            self.check(x.roll(heads, 2) for x in self.outputs)
        return times

    def crowd_tables_out(self) -> None:
        """Makes more small plans than the GPU keeps tables for."""
        for tokens in range(1, PLANS_ON_GPU + 1):
            self.group.attention(*(x[:, :tokens, :1] for x in self.inputs[:3]), strategy="ulysses")


def measure(caller: Caller, masks: list[seqweave.BlockMask], issuer: str) -> None:
    # The second call of a pass lets the ranks fall into step again.
    paused, _, in_a_row, amid_work = caller.repeat()
    strategy = caller.group.stats().strategy
    planned = caller.beside_busy_gpu(masks)
    caller.crowd_tables_out()
    reloaded = caller.beside_busy_gpu(masks)
    torch.compiler.reset()
    caller.attend = torch.compile(caller.attend, fullgraph=True, dynamic=False)
    _, _, compiled, _ = caller.repeat()

    # The others' time includes waiting for the rank that arrives last.
    least = torch.tensor([in_a_row, amid_work, paused, compiled, reloaded, planned])
    dist.all_reduce(least, dist.ReduceOp.MIN, caller.members)
    if caller.group.rank == 0:
        spreads = map(common.spread, least[:, 1:].tolist())
        common.print_row(caller.group.size, issuer, f"`{strategy}`", f"{least[2, 0]:.0f}", *spreads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--transport", default="staged")
    arguments = parser.parse_args()
    common.require_gpu()
    if "LOCAL_RANK" not in os.environ:
        parser.error("expected to be started by torchrun")
    warnings.filterwarnings("ignore", "fewer ranks")
    windows = arguments.windows
    issuers = ["ranks"] if "nvshmem" in arguments.transport else ISSUERS
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    layer = layers.hunyuan(windows)
    listed = common.flagship_windows(windows)
    rotations = (listed[heads:] + listed[:heads] for heads in range(1, PASSES + 1))
    masks = [seqweave.masks.sliding_tile(common.GRID, common.TILE, one) for one in rotations]
    if dist.get_rank() == 0:
        print(common.describe_machine())
        common.print_head(
            "Ranks", "Copies by", "Chosen", "First call, ms", "In a row, ms",
            "After other PyTorch calls, ms", "After a pause, ms", "Compiled, in a row, ms",
            "Tables not on the GPU, ms", "A new mask, ms",
        )  # fmt: skip
    for power in range(1, dist.get_world_size().bit_length()):
        members = dist.new_group(list(range(2**power)))
        if dist.get_rank() >= 2**power:
            continue
        placement = layers.hunyuan_placement(windows, members.size())
        for issuer in issuers:
            os.environ["SEQWEAVE_ROUTER"] = ISSUERS[issuer]
            caller = Caller(layer, placement, members, arguments.transport)
            with caller.group:
                measure(caller, masks, issuer)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
