"""What each process runs under torchrun for test_processes.py: DEVICE TRANSPORT."""

import sys

import torch
import torch.distributed as dist

import seqweave
from processes import gathered
from support import checker, cuts, expand, joined, qkv, with_text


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
            check = checker(*joined(video, text), allowed=with_text(expand(keep, 128, tokens), 9))
            for out, text_out in results:
                check(torch.cat([gathered(out), text_out], 1))
            if tokens > 1000:
                group.release_memory()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    strategies(*sys.argv[1:])
    print("passed\n", end="", flush=True)
    dist.barrier()  # Else PyTorch 2.6 can deadlock while gloo frees the last gathered tensors.
    dist.destroy_process_group()
