"""`Group.gather`."""

import pytest
import torch

import seqweave
from support import local_groups, on_ranks, qkv, start


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        ((2, 175, 5), 1, torch.float32),
        ((175,), 0, torch.int64),
        ((3, 70, 175), -1, torch.bfloat16),
        ((175, 3), 0, torch.uint8),
    ],
)
def test_undoes_shard_bit_for_bit(device, ranks, shape, dim, dtype):
    count = torch.Size(shape).numel() * dtype.itemsize
    bits = torch.randint(256, (count,), dtype=torch.uint8, device=device)
    x = bits.view(dtype).view(shape)
    mask = seqweave.masks.sliding_tile((5, 7, 5), (2, 2, 2), [(1, 1, 3)])
    placement = seqweave.place(mask, ranks)
    with local_groups(device, ranks) as groups:
        outs = on_ranks(
            groups, lambda one: one.gather(placement.shard(x, one.rank, dim), placement, dim)
        )
    for out in outs:
        assert (out.shape, out.dtype) == (x.shape, x.dtype)
        assert torch.equal(out.flatten().view(torch.uint8), bits)


@pytest.mark.parametrize("shape", [(1, 2, 3), (1, 0, 3), (0, 5, 3)])
def test_empty_shards(shape):
    x = torch.randn(shape)
    placement = seqweave.Placement.contiguous(shape[1], 3)
    with local_groups("cpu", 3) as groups:
        outs = on_ranks(groups, lambda one: one.gather(placement.shard(x, one.rank), placement))
    assert all(torch.equal(out, x) for out in outs)


@pytest.mark.parametrize("router", ["0", "1", "always"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_stats_still_describe_the_last_attention(device, router, dynamic, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_ROUTER", router)
    tensors = qkv(64, device=device)
    placement = seqweave.Placement.contiguous(128, 2)
    # Every query wants the first block of 32 keys, which is rank 0's.
    keep = (torch.arange(4) == 0).expand(1, 1, 4, 4)
    rows = seqweave.masks.Rows(keep[:, :, :2].contiguous().to(device), 32)
    mask = rows if dynamic else seqweave.BlockMask.from_dense(keep, 32)
    block_bytes = 2 * tensors[1][:, :32].nbytes

    def call(group):
        group.gather(tensors[0], placement)
        with pytest.raises(seqweave.Error, match="has completed none"):
            group.stats()
        group.attention(*tensors, mask=mask, strategy="demand")
        before = group.stats()
        # This call's bytes are first counted after the gather, which makes the workspace grow.
        out = group.attention(*tensors, mask=mask, strategy="demand")
        group.gather(out.repeat(1, 1, 8, 1), placement)
        assert group.stats() == before
        group.attention(*tensors, strategy="ulysses")
        assert group.stats().strategy == "ulysses"
        return before.bytes_sent, before.bytes_received

    with local_groups(device, 2) as groups:
        assert on_ranks(groups, call) == [(block_bytes, 0), (0, block_bytes)]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (torch.zeros(1, 3, 4), "rank 1's 4 tokens in dimension 1"),
        (torch.zeros(1, 4, 5), "ranks disagree"),
        (torch.zeros(1, 4, 4, dtype=torch.int32), "ranks disagree"),
    ],
)
def test_a_shard_that_does_not_fit_raises_on_every_rank(odd, message):
    placement = seqweave.Placement.contiguous(8, 2)
    with local_groups("cpu", 2) as groups:
        shards = [torch.zeros(1, 4, 4), odd]
        for future in start(groups, lambda one: one.gather(shards[one.rank], placement)):
            with pytest.raises(seqweave.Error, match=message):
                future.result()
