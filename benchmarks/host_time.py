"""The host time of a repeated flagship call, on the first 2, 4, ... of torchrun's processes.

The processes may share a GPU: unlike threads, they enqueue without waiting for each other's locks.
"""

import argparse
import os
import time
from pathlib import Path

import common
import layers
import torch
import torch.distributed as dist

import seqweave


def measure(
    layer: layers.Layer, windows: Path | None, members: dist.ProcessGroup, transport: str
) -> None:
    placement = layers.hunyuan_placement(windows, members.size())
    own = layer.positions(placement, members.rank())
    shard = [x[:, own] for x in layer.tensors]
    text = [x[:, layer.video_tokens :] for x in layer.tensors]
    samples = []
    with seqweave.Group(members, transport=transport) as group:
        for _ in range(10):
            torch.cuda.synchronize()
            dist.barrier(members)
            for _ in range(2):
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
    least = torch.tensor(samples)
    dist.all_reduce(least, dist.ReduceOp.MIN, members)
    if members.rank() == 0:
        first, _, *later = least.tolist()
        spreads = common.spread(later[::2]), common.spread(later[1::2])
        common.print_row(members.size(), f"`{strategy}`", f"{first:.0f}", *spreads)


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
        common.print_head("Ranks", "Chosen", "First call, ms", "After a pause, ms", "Next, ms")
    for power in range(1, dist.get_world_size().bit_length()):
        members = dist.new_group(list(range(2**power)))
        if dist.get_rank() < 2**power:
            measure(layer, windows, members, arguments.transport)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
