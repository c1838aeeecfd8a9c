"""Inputs of the kinds that break sequence-parallel attention, for every strategy."""

import functools
import json

import pytest
import torch

import seqweave
from support import check, expand, joined, local_groups, on_ranks, qkv, sharded


@pytest.mark.parametrize(("heads", "ranks"), [(30, 4), (30, 8), (12, 8), (3, 8)])
def test_heads_do_not_divide(device, strategy, heads, ranks):
    tensors = qkv(256, heads, device=device)
    with local_groups(device, ranks) as groups:
        out, lse = sharded(groups, *tensors, strategy=strategy)
        flops = sum(group.stats().flops for group in groups)
    check(out, *tensors, lse=lse)
    assert flops == 4 * 256 * 256 * heads * 64


@pytest.mark.parametrize("sizes", [None, [0, 1, 50, 0, 0, 7, 0, 0]])
def test_tokens_do_not_divide(device, strategy, sizes):
    tensors = qkv(58, 8, device=device)
    with local_groups(device, 8) as groups:
        out, lse = sharded(groups, *tensors, sizes=sizes, strategy=strategy)
    check(out, *tensors, lse=lse)


@pytest.mark.parametrize("padding", [100.0, torch.nan])
def test_padding_is_not_counted(device, strategy, padding):
    q, k, v = qkv(8, device=device)
    v.fill_(1)[:, 7] = padding
    valid = torch.arange(8, device=device)[None] < 7
    with local_groups(device, 2) as groups:
        out, _ = sharded(groups, q.zero_(), k, v, key_valid=valid, strategy=strategy)
    assert (out == 1).all()


def test_prompts_of_unequal_length(device, strategy):
    video, text = qkv(64, batch=2, device=device), qkv(16, batch=2, device=device)
    lengths = (3, 11)
    valid = (torch.arange(16) < torch.tensor(lengths)[:, None]).to(device)
    with local_groups(device, 2) as groups:
        out, _ = sharded(groups, *video, text=text, text_valid=valid, strategy=strategy)
    for sample, length in enumerate(lengths):
        alone = (x[sample : sample + 1, : 64 + length] for x in (out, *joined(video, text)))
        check(*alone)


def test_text_is_counted_once(device, strategy):
    video, text = qkv(8, device=device), qkv(2, device=device)
    for tensors, value in ((video, 0), (text, 1)):
        tensors[0].zero_()
        tensors[2].fill_(value)
    mesh = (
        {"ulysses_degree": 2, "ring_degree": 2} if strategy in ("usp", "topology", "torus") else {}
    )
    with local_groups(device, 4) as groups:
        out, _ = sharded(groups, *video, text=text, strategy=strategy, **mesh)
    assert (out == torch.tensor(0.2, dtype=out.dtype)).all()


def test_empty_partial_results(device, strategy):
    tensors = qkv(512, dtype=torch.float16, device=device)
    keep = torch.rand(1, 4, 8, 8) < 0.5
    keep[:, :, 0] = torch.arange(8) >= 6
    keep[:, :, 3] = False
    with local_groups(device, 4) as groups:
        mask = seqweave.BlockMask.from_dense(keep, 64)
        out, lse = sharded(groups, *tensors, mask=mask, strategy=strategy)
    check(out, *tensors, lse=lse, allowed=expand(keep, 64, 512))
    assert (out[:, 192:256] == 0).all()
    assert (lse[..., 192:256] == -torch.inf).all()


def test_masks_follow_their_heads_through_strided_views(device, strategy):
    tensors = torch.randn(1, 512, 3, 4, 64).to(device, torch.bfloat16).unbind(2)
    keep = torch.stack([torch.eye(4, dtype=torch.bool).roll(head, 1) for head in range(4)])[None]
    with local_groups(device, 2) as groups:
        mask = seqweave.BlockMask.from_dense(keep)
        out, lse = sharded(groups, *tensors, mask=mask, strategy=strategy)
    check(out, *tensors, lse=lse, allowed=expand(keep, 128, 512))


def test_mask_with_a_ragged_tail(device, strategy):
    tensors = qkv(1000, device=device)
    keep = torch.rand(1, 4, 8, 8) < 0.5
    with local_groups(device, 4) as groups:
        mask = seqweave.BlockMask.from_dense(keep)
        out, lse = sharded(groups, *tensors, mask=mask, strategy=strategy)
    check(out, *tensors, lse=lse, allowed=expand(keep, 128, 1000))


def test_sparse_with_awkward_heads(device, strategy):
    tensors = qkv(1024, 14, device=device)
    keep = torch.rand(1, 14, 8, 8).argsort(-1) < 2
    with local_groups(device, 4) as groups:
        mask = seqweave.BlockMask.from_dense(keep)
        out, lse = sharded(groups, *tensors, mask=mask, strategy=strategy)
        flops = [group.stats().flops for group in groups]
    check(out, *tensors, lse=lse, allowed=expand(keep, 128, 1024))
    # Ulysses deals whole heads, so the best it can do is 4, 4, 3 and 3.
    assert max(flops) <= (4 * sum(flops) / 14 if strategy == "ulysses" else 1.05 * sum(flops) / 4)


def test_only_some_ranks_see_a_new_size(device, strategy):
    with local_groups(device, 2, timeout=20) as groups:
        for sizes in ([64, 64], [65, 64], [64, 64]):
            tensors = qkv(sum(sizes), device=device)
            out, _ = sharded(groups, *tensors, sizes=sizes, strategy=strategy)
            check(out, *tensors)


def test_memory_is_bounded_by_the_largest_shape_and_can_be_released(device, strategy):
    tensors = qkv(4096, 2, 8, device=device)

    def workspace_after(groups, tokens):
        sharded(groups, *(x[:, :tokens] for x in tensors), strategy=strategy)
        return groups[0].stats().workspace_bytes

    with local_groups(device, 2) as groups:
        lengths = torch.linspace(256, 4096, 50).int()[torch.randperm(50)].tolist()
        held = [workspace_after(groups, tokens) for tokens in lengths]
        needs = []
        for tokens in lengths:
            on_ranks(groups, seqweave.Group.release_memory)
            assert groups[0].stats().workspace_bytes == 0
            needs.append(workspace_after(groups, tokens))
    assert min(needs) < held[-1] == max(needs)


def test_more_gpus_are_slower():
    fields = json.loads(seqweave.Topology.preset("pcie4", gpus=8).to_json())
    fields["rates"].update(up_gb_per_s=1, down_gb_per_s=1)
    slow = seqweave.Topology.from_json(json.dumps(fields))
    plan = functools.partial(seqweave.plan, tokens=4608, heads=24, head_dim=128, topology=slow)
    others = [plan(strategy=one).predicted_seconds for one in ("ring", "ulysses", "usp", "torus")]
    assert plan().predicted_seconds <= min(others)
    assert "fewer ranks would be faster" in plan().warning
