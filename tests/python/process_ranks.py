"""What each process runs under torchrun for test_processes.py: SCENARIO DEVICE TRANSPORT."""

import os
import signal
import sys
import threading

import pytest
import torch
import torch.distributed as dist

import seqweave
from support import check, cuts, expand, joined, qkv, with_text


def gathered(part, members=None):
    parts = [None] * dist.get_world_size(members)
    dist.all_gather_object(parts, part.cpu(), group=members)
    return torch.cat(parts, 1).to(part.device)


def strategies(device, transport):
    with seqweave.Group(device=device, transport=transport) as group:
        # The second size makes the workspace grow; the third comes after it is released.
        for sizes in ([100, 0, 57], [700, 300, 511], [64, 64, 64]):
            tokens = sum(sizes)
            video, text = qkv(tokens, 5, 128, device=device), qkv(9, 5, 128, device=device)
            keep = torch.rand(1, 5, -(-tokens // 128), -(-tokens // 128)) < 0.6
            own = [x[:, cuts(sizes)[group.rank]] for x in video]
            mask = seqweave.BlockMask.from_dense(keep)
            results = [
                group.joint_attention(*own, *text, mask=mask, strategy=strategy)
                for strategy in ("ring", "ulysses", "demand", "hybrid")
            ]
            span = cuts(sizes)[group.rank]
            blocks = slice(span.start // 128, -(-span.stop // 128) if own[0].numel() else 0)
            rows = seqweave.masks.Rows(keep[:, :, blocks].to(device))
            results.append(group.joint_attention(*own, *text, mask=rows, strategy="demand"))
            assert group.stats().transport == transport
            for out, text_out in results:
                allowed = with_text(expand(keep, 128, tokens), 9)
                check(
                    torch.cat([gathered(out), text_out], 1), *joined(video, text), allowed=allowed
                )
            if tokens > 1000:
                group.release_memory()


def interleaved_groups(device, transport):
    parity = dist.get_rank() % 2
    members = [dist.new_group([0, 2]), dist.new_group([1, 3])][parity]
    tensors = qkv(128 + 64 * parity, device=device)
    with seqweave.Group(members, device=device, transport=transport) as group:
        out = group.attention(*(x.chunk(2, 1)[group.rank] for x in tensors))
    check(gathered(out, members), *tensors)


def a_rank_dies(device, transport):
    group = seqweave.Group(device=device, transport=transport)
    tensors = qkv(64, device=device)
    group.attention(*tensors).cpu()
    dist.barrier()
    if group.rank == 1:
        # With a status of 0, torchrun leaves the other rank running.
        os._exit(0)
    with pytest.raises(seqweave.GroupError, match="rank 1 died"):
        group.attention(*tensors)
    group.close()


def an_interrupt(device, transport):
    with seqweave.Group(device=device, transport=transport, timeout=1000) as group:
        if group.rank == 0:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                group.attention(*qkv(64, device=device))
        dist.barrier()


if __name__ == "__main__":
    scenario, *arguments = sys.argv[1:]
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    globals()[scenario](*arguments)
    print(f"{scenario} passed\n", end="", flush=True)
    dist.destroy_process_group()
