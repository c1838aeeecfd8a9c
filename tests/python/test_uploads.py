"""Rows go to the host once, and long runs straight from the tensors, whatever their strides."""

import pytest
import torch

import seqweave
from conftest import needs_gpu
from support import check, local_groups, on_ranks, sharded

BLOCK = 512
TOKENS = 2 * 16 * BLOCK

LAYOUTS = {
    "fused": lambda x: x.permute(1, 2, 0, 3, 4).contiguous().unbind(2),
    "heads first": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3).unbind(),
    "overlapping rows": lambda x: [one.as_strided(one.shape, (2**20, 8, 2**19, 1)) for one in x],
}


@needs_gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("head_dim", [64, 128])
def test_strided_uploads_wait_for_the_stream(layout, head_dim):
    whole = torch.randn(3, 2, TOKENS, 2, head_dim, device="cuda").bfloat16()
    tensors = LAYOUTS[layout](whole)
    valid = torch.rand(2, TOKENS, device="cuda") < 0.9
    keep = torch.eye(TOKENS // BLOCK, dtype=torch.bool).flip(0)[None, None]
    options = {"mask": seqweave.BlockMask.from_dense(keep, BLOCK), "strategy": "ulysses"}
    with local_groups("cuda:0", 2, transport="staged") as groups:
        sharded(groups, *tensors, key_valid=valid, **options)
        # An upload that started early would take the old values.
        torch.cuda._sleep(100_000_000)
        for x in tensors:
            torch.as_strided(x, [x.untyped_storage().nbytes() // 2], [1], 0).neg_()
        out, _ = sharded(groups, *tensors, key_valid=valid, **options)
    q, k, v = (x.split(BLOCK, 1) for x in tensors)
    flags = valid.split(BLOCK, 1)
    for index, rows in enumerate(out.split(BLOCK, 1)):
        check(rows, q[index], k[-1 - index], v[-1 - index], valid=flags[-1 - index])


@needs_gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_equal_runs_at_equal_distances_up_to_the_last_row(layout):
    block, blocks = 8192, 12
    whole = torch.randn(3, 2, blocks * block, 2, 128, device="cuda").bfloat16()
    tensors = LAYOUTS[layout](whole)
    wanted = (torch.arange(blocks) + blocks // 2) % blocks | 1
    mask = seqweave.BlockMask.from_dense(torch.eye(blocks).bool()[None, None, wanted], block)
    with local_groups("cuda:0", 2, transport="staged") as groups:
        out, _ = sharded(groups, *tensors, mask=mask, strategy="demand")
    q, k, v = (x.split(block, 1) for x in tensors)
    for rows, queries, keys in zip(out.split(block, 1), q, wanted, strict=True):
        check(rows, queries, k[keys], v[keys])


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_later_waves_download_what_earlier_ones_staged(dynamic):
    ranks, block, each = 4, 128, 72
    blocks = ranks * each
    q, k, v = torch.randn(3, 1, blocks * block, 24, 64, device="cuda").bfloat16()
    # Of a rank's blocks, the others want every second, every third and all, one wave after another.
    own = torch.arange(blocks, device="cuda")
    steps = enumerate((2, 3, 1), 1)
    wanted = torch.stack([(own + hop * each) % blocks // step * step for hop, step in steps], 1)
    keep = torch.zeros(blocks, blocks, dtype=torch.bool, device="cuda").scatter_(1, wanted, True)
    static = seqweave.BlockMask.from_dense(keep[None, None].cpu(), block)

    def call(group):
        rows = seqweave.masks.Rows(keep.chunk(ranks)[group.rank][None, None], block)
        shards = (x.chunk(ranks, 1)[group.rank] for x in (q, k, v))
        return group.attention(*shards, mask=rows if dynamic else static, strategy="demand")

    with local_groups("cuda:0", ranks, transport="staged") as groups:
        out = torch.cat(on_ranks(groups, call), 1)
    out, q, k, v = (x[0].unflatten(0, (blocks, block)) for x in (out, q, k, v))
    check(out, q, k[wanted].flatten(1, 2), v[wanted].flatten(1, 2))
