"""Plans that have made room on the device come back from the host."""

import itertools

import pytest
import torch

import seqweave
from conftest import needs_gpu
from support import check, expand, local_groups, on_ranks, qkv, sharded

PLANS_ON_DEVICE, PLANS_ON_HOST = 128, 4096
TOKENS, BLOCK, HEADS = 192, 32, 3


def crowd_tables_out(groups, tensors):
    for tokens in range(1, PLANS_ON_DEVICE + 1):
        sharded(groups, *(x[:, :tokens, :1] for x in tensors), strategy="ulysses")


def test_a_second_request_with_hundreds_of_masks_plans_nothing(device, monkeypatch, capfd):
    monkeypatch.setenv("SEQWEAVE_LOG", "1")
    tensors = qkv(TOKENS, HEADS, device=device)
    keeps = torch.rand(2 * PLANS_ON_DEVICE, 1, HEADS, TOKENS // BLOCK, TOKENS // BLOCK) < 0.5

    def request(groups):
        masks = (seqweave.BlockMask.from_dense(keep, BLOCK) for keep in keeps)
        results = [sharded(groups, *tensors, mask=mask, strategy="hybrid") for mask in masks]
        return results, capfd.readouterr().err.count("planned")

    with local_groups(device, 2) as groups:
        assert request(groups)[1] == 2 * len(keeps)
        results, planned = request(groups)
    assert planned == 0
    for (out, _), keep in zip(results, keeps, strict=True):
        check(out, *tensors, allowed=expand(keep, BLOCK, TOKENS))


def test_a_cycle_beyond_the_hosts_bound_plans_only_a_few_again(device, monkeypatch, capfd):
    monkeypatch.setenv("SEQWEAVE_LOG", "1")
    excess = 64
    tensors = qkv(TOKENS, HEADS, device=device)
    small = [x[:, :, :1, :8].expand(64, -1, -1, -1) for x in tensors]
    sizes = list(itertools.product(range(1, 65), range(1, (PLANS_ON_HOST + excess) // 64 + 1)))

    def call_with_each_size(group):
        outs = []
        for batch, tokens in sizes:
            own = slice(0, tokens) if group.rank == 0 else slice(tokens, tokens + 1)
            outs.append(group.attention(*(x[:batch, own] for x in small), strategy="ulysses"))
        return outs

    with local_groups(device, 2) as groups:
        on_ranks(groups, call_with_each_size)
        capfd.readouterr()
        outs = on_ranks(groups, call_with_each_size)
    planned = capfd.readouterr().err.count("planned") / len(groups)
    assert excess <= planned <= excess + PLANS_ON_DEVICE
    # The first call is one whose plan was forgotten.
    for index in range(0, len(sizes), excess):
        batch, tokens = sizes[index]
        check(torch.cat([own[index] for own in outs], 1), *(x[:batch, : tokens + 1] for x in small))


@pytest.mark.parametrize(
    "options",
    [
        {"mask": seqweave.masks.TopK(0.5, BLOCK)},
        {"mask": seqweave.masks.sliding_tile((3, 8, 8), (1, 4, 4), [(1, 1, 3)])},
        {"wire": "fp8"},
    ],
    ids=["predicted", "reordered", "coded"],
)
def test_tables_that_come_back_give_the_same_bits(device, options):
    tensors, text = qkv(TOKENS, HEADS, device=device), qkv(7, HEADS, device=device)
    with local_groups(device, 2) as groups:
        first = sharded(groups, *tensors, text=text, **options)
        crowd_tables_out(groups, tensors)
        again = sharded(groups, *tensors, text=text, **options)
    assert all(map(torch.equal, first, again))


@needs_gpu
def test_tables_come_back_without_waiting_for_the_gpu():
    tensors = qkv(TOKENS, HEADS, device="cuda")

    def call(group):
        return group.attention(*(x.chunk(2, 1)[group.rank] for x in tensors))

    with local_groups("cuda", 2) as groups:
        on_ranks(groups, call)
        crowd_tables_out(groups, tensors)
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        slept = torch.cuda.current_stream().record_event()
        outs = on_ranks(groups, call)
        assert not slept.query()
    check(torch.cat(outs, 1), *tensors)
