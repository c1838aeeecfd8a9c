"""The host time of a repeated flagship call, on the first 2, 4, ... of torchrun's processes.

The processes may share a GPU: unlike threads, they enqueue without waiting for each other's locks.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import common
import layers
import torch
import torch.distributed as dist

import seqweave

PASSES = 12


def make_other_work() -> Callable[[], object]:
    """Stands in for the PyTorch calls of a model, which evict seqweave's from the host's caches."""
    layer = torch.nn.Sequential(torch.nn.LayerNorm(512), torch.nn.Linear(512, 512), torch.nn.GELU())
    block = torch.nn.Sequential(*[layer] * 4).cuda().requires_grad_(False)
    tokens = torch.randn(256, 512, device="cuda")
    return lambda: block(tokens)


def measure(
    layer: layers.Layer, windows: Path | None, members: dist.ProcessGroup, transport: str
) -> None:
    placement = layers.hunyuan_placement(windows, members.size())
    own = layer.positions(placement, members.rank())
    shard = [x[:, own] for x in layer.tensors]
    text = [x[:, layer.video_tokens :] for x in layer.tensors]

    def pause() -> None:
        torch.cuda.synchronize()
        dist.barrier(members)

    # What precedes each call of a pass. The second call lets the ranks fall into step again.
    preludes = [pause, lambda: None, lambda: None, make_other_work()]
    samples = []
    with seqweave.Group(members, transport=transport) as group:
        for prelude in preludes * PASSES:
            prelude()
            start = time.perf_counter()
            out, text_out = group.joint_attention(
                *shard, *text, mask=layer.mask, placement=placement
            )
            samples.append(1e3 * (time.perf_counter() - start))
        strategy = group.stats().strategy
    whole = torch.zeros_like(layer.tensors[0])
    whole[0, layer.rows] = layer.exact.to(whole.dtype)
    whole[:, own], whole[:, layer.video_tokens :] = out, text_out
    layer.check("seqweave", whole)

    # The others' time includes waiting for the rank that arrives last.
    least = torch.tensor(samples).view(PASSES, -1)
    dist.all_reduce(least, dist.ReduceOp.MIN, members)
    if members.rank() == 0:
        paused, _, in_a_row, amid_work = least[1:].T.tolist()
        spreads = map(common.spread, (in_a_row, amid_work, paused))
        common.print_row(members.size(), f"`{strategy}`", f"{least[0, 0]:.0f}", *spreads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_windows_option(parser)
    parser.add_argument("--transport", default="staged")
    arguments = parser.parse_args()
    common.require_gpu()
    if "LOCAL_RANK" not in os.environ:
        parser.error("expected to be started by torchrun")
    windows = arguments.windows
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    layer = layers.hunyuan(windows)
    if dist.get_rank() == 0:
        print(common.describe_machine())
        common.print_head(
            "Ranks", "Chosen", "First call, ms", "In a row, ms", "After other PyTorch calls, ms",
            "After a pause, ms",
        )  # fmt: skip
    for power in range(1, dist.get_world_size().bit_length()):
        members = dist.new_group(list(range(2**power)))
        if dist.get_rank() < 2**power:
            measure(layer, windows, members, arguments.transport)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
