"""Masks that are predicted on the device, or that the caller keeps there."""

import copy
import math
import pickle
import re
import threading

import pytest
import torch

import seqweave
from conftest import needs_gpu
from seqweave.masks import Rows, TopK, TopP
from support import check, cuts, expand, joined, local_groups, on_ranks, qkv, sharded, with_text


def pooled_scores(q, k, block_size, valid=None):
    """fp64 [batch, heads, query blocks, key blocks]; NaN where a block has no valid token."""
    if valid is None:
        valid = torch.ones(q.shape[:2], dtype=torch.bool, device=q.device)

    def means(x, size):
        x = x.double().masked_fill(~valid[..., None, None], torch.nan)
        return torch.stack([block.nanmean(1) for block in x.split(size, 1)], 2)

    return means(q, block_size[0]) @ means(k, block_size[1]).mT / math.sqrt(q.shape[-1])


def predicted(device, q, k, mask, sizes=None, valid=None, query_block=128):
    """The whole mask, from the rows of ranks that hold consecutive runs."""
    parts = cuts(sizes or [q.shape[1]])

    def call(group):
        own = parts[group.rank]
        flags = None if valid is None else valid[:, own]
        return group.predict(q[:, own], k[:, own], mask, key_valid=flags).keep

    rows = {}
    with local_groups(device, len(parts)) as groups:
        for own, keep in zip(parts, on_ranks(groups, call), strict=True):
            for block, row in enumerate(keep.unbind(2), own.start // query_block):
                assert torch.equal(rows.setdefault(block, row), row)
    return torch.stack([rows[block] for block in sorted(rows)], 2)


def assert_best_first(keep, scores):
    """No dropped block beats a kept one by more than fp32 rounding."""
    worst_kept = scores.masked_fill(~keep, torch.inf).amin(-1)
    best_dropped = scores.masked_fill(keep | scores.isnan(), -torch.inf).amax(-1)
    assert (worst_kept >= best_dropped - 1e-5).all()


def assert_fewest_for_mass(keep, scores, p):
    mass = scores.softmax(-1)
    assert ((mass * keep).sum(-1) >= p - 1e-5).all()
    assert ((mass * keep).sum(-1) - mass.masked_fill(~keep, 1).amin(-1) < p + 1e-5).all()


@pytest.mark.parametrize(("density", "kept"), [(0.2, 9), (0.01, 1), (0.5, 23), (1, 45)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_top_k_keeps_the_best_blocks(device, dtype, density, kept):
    q, k, _ = qkv(715, 3, 72, batch=2, dtype=dtype, device=device)
    keep = predicted(device, q, k, TopK(density, (32, 16)), query_block=32)
    assert keep.shape == (2, 3, 23, 45)
    assert (keep.sum(-1) == kept).all()
    assert_best_first(keep, pooled_scores(q, k, (32, 16)))


@pytest.mark.parametrize("p", [0.3, 0.9, 1])
def test_top_p_keeps_the_fewest_blocks_that_reach_the_mass(device, p):
    q, k, _ = (5 * x for x in qkv(715, 3, device=device))
    keep = predicted(device, q, k, TopP(p, 16), query_block=16)
    scores = pooled_scores(q, k, (16, 16))
    assert_best_first(keep, scores)
    assert_fewest_for_mass(keep, scores, p)


@pytest.mark.parametrize("blocks", [129, 1100, 5000])
def test_long_rows_of_scores(device, blocks):
    q, k, _ = (3 * x for x in qkv(2 * blocks, 2, 24, device=device))
    sizes = (2 * blocks // 11, 2)
    scores = pooled_scores(q, k, sizes)
    top_k, top_p = (predicted(device, q, k, mask(0.25, sizes)) for mask in (TopK, TopP))
    assert_best_first(top_k, scores)
    assert (top_k.sum(-1) == math.ceil(blocks / 4)).all()
    assert_best_first(top_p, scores)
    assert_fewest_for_mass(top_p, scores, 0.25)


def test_ties_go_to_the_first_blocks(device):
    q, k, _ = qkv(1600, device=device)
    keep = predicted(device, q.zero_(), k, TopK(0.4, 16), query_block=16)
    assert (keep == (torch.arange(100, device=device) < 40)).all()


def test_invalid_tokens_are_not_pooled(device):
    q, k, _ = qkv(512, batch=2, device=device)
    valid = torch.rand(2, 512, device=device) < 0.7
    valid[0, 64:256] = False
    q[~valid], k[~valid] = 1000, torch.nan
    keep = predicted(device, q, k, TopK(0.75, 32), [200, 312], valid, 32)
    scores = pooled_scores(q, k, (32, 32), valid)
    assert torch.equal(keep.sum(-1), (~scores.isnan()).sum(-1).clamp(max=12))
    assert_best_first(keep, scores)


@pytest.mark.parametrize("mask", [TopK(0.3, 32), TopP(0.6, 32)], ids=["top-k", "top-p"])
def test_the_choice_does_not_depend_on_the_ranks(device, mask):
    # Blocks with the same tokens in different orders tie exactly, unless sums round differently.
    q, block, _ = qkv(640, device=device)
    k = torch.cat([block[:, torch.randperm(32)] for _ in range(20)], 1)
    k = (k.float() * 10 ** torch.linspace(-2, 2, 64, device=device)).bfloat16()
    alone = predicted(device, q, k, mask, query_block=32)
    assert (alone[..., :-1] >= alone[..., 1:]).all()
    for sizes in ([320, 320], [1, 0, 333, 7, 9, 290]):
        assert torch.equal(predicted(device, q, k, mask, sizes, query_block=32), alone)


@pytest.mark.parametrize("strategy", ["auto", "ring", "ulysses", "demand", "hybrid"])
@pytest.mark.parametrize("predictor", [TopK, TopP])
def test_a_predictor_inside_the_call(device, strategy, predictor):
    video, text = qkv(700, 5, 128, 2, device=device), qkv(11, 5, 128, 2, device=device)
    valid = torch.rand(2, 711, device=device) < 0.9
    key_valid, text_valid = valid.split([700, 11], 1)
    mask = predictor(0.3, (64, 32))
    keep = predicted(device, *video[:2], mask, valid=key_valid, query_block=64)
    options = {"text": text, "key_valid": key_valid, "text_valid": text_valid, "mask": mask}
    with local_groups(device, 4) as groups:
        out, lse = sharded(groups, *video, sizes=[250, 0, 129, 321], strategy=strategy, **options)
    allowed = with_text(expand(keep, (64, 32), 700), 11)
    check(out, *joined(video, text), lse=lse, allowed=allowed, valid=valid)


@pytest.mark.parametrize("kernel", ["auto", pytest.param("sm80", marks=needs_gpu)])
def test_one_device_with_a_token_order(device, kernel):
    device = device if kernel == "auto" else "cuda:0"
    q, k, v = qkv(500, device=device)
    order = torch.randperm(500)
    keep = predicted(device, q[:, order], k[:, order], TopK(0.5, 64), query_block=64)
    out = seqweave.attention(q, k, v, mask=TopK(0.5, 64, token_order=order), kernel=kernel)
    check(*(x[:, order] for x in (out, q, k, v)), allowed=expand(keep, 64, 500))


def test_predicting_ahead_of_the_values_with_a_placement(device, strategy):
    q, k, v = qkv(768, device=device)
    order = torch.randperm(768)
    mask = TopK(0.25, 64, token_order=order)
    placement = seqweave.place(mask, 3)

    def call(group):
        own_q, own_k = (placement.shard(x, group.rank) for x in (q, k))
        rows = group.predict(own_q, own_k, mask, placement=placement)
        own_v = placement.shard(v, group.rank)
        options = {"mask": rows, "placement": placement, "strategy": strategy}
        return group.attention(own_q, own_k, own_v, **options), rows.keep

    with local_groups(device, 3) as groups:
        outs, keeps = zip(*on_ranks(groups, call), strict=True)
    ordered = [x[:, order] for x in (q, k, v)]
    assert_best_first(torch.cat(keeps, 2), pooled_scores(*ordered[:2], (64, 64)))
    check(torch.cat(outs, 1), *ordered, allowed=expand(torch.cat(keeps, 2), 64, 768))


@pytest.mark.parametrize(
    ("device", "transport"),
    [("cpu", "shm"), *(pytest.param("cuda:0", x, marks=needs_gpu) for x in ("staged", "ipc"))],
)
@pytest.mark.parametrize("router", ["0", "1"])
def test_demand_fetches_only_what_the_callers_rows_name(device, transport, router, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_ROUTER", router)
    tensors = qkv(1024, device=device)
    keeps = [torch.rand(1, heads, 16, 16, device=device) < 0.1 for heads in (4, 1, 4)]

    def call(group):
        own = [x.chunk(4, 1)[group.rank] for x in tensors]
        results = []
        for keep in keeps:
            rows = Rows(keep.chunk(4, 2)[group.rank], 64)
            results.append((group.attention(*own, mask=rows, strategy="demand"), group.stats()))
        return results

    with local_groups(device, 4, transport=transport) as groups:
        calls = list(zip(*on_ranks(groups, call), strict=True))
    for keep, results in zip(keeps, calls, strict=True):
        outs, stats = zip(*results, strict=True)
        check(torch.cat(outs, 1), *tensors, allowed=expand(keep, 64, 1024))
        # Blocks by the rank that needs them and the rank that owns them.
        blocks = (
            keep.expand(1, 4, 16, 16).reshape(4, 4, 4, 4, 4).any(2).sum((0, 3)).fill_diagonal_(0)
        )
        block_bytes = 2 * 64 * 64 * 2
        assert [one.bytes_received for one in stats] == (blocks.sum(1) * block_bytes).tolist()
        assert [one.bytes_sent for one in stats] == (blocks.sum(0) * block_bytes).tolist()


def test_demand_fetches_by_block_when_all_ranks_share_each(device):
    tensors, order = qkv(1024, device=device), torch.randperm(1024)
    keep = torch.rand(1, 4, 16, 16, device=device) < 0.05
    # Tokens by block and by the rank that holds them.
    held = torch.nn.functional.one_hot(order // 256).reshape(16, 64, 4).sum(1)
    assert held.all()

    def call(group):
        own = [x.chunk(4, 1)[group.rank] for x in tensors]
        rows = Rows(keep, 64, token_order=order)
        return group.attention(*own, mask=rows, strategy="demand"), group.stats().bytes_received

    with local_groups(device, 4) as groups:
        outs, received = zip(*on_ranks(groups, call), strict=True)
    check(*(x[:, order] for x in (torch.cat(outs, 1), *tensors)), allowed=expand(keep, 64, 1024))
    heads_by_block = keep[0].any(1).sum(0).cpu()
    assert list(received) == (heads_by_block @ (64 - held) * 2 * 64 * 2).tolist()


@needs_gpu
@pytest.mark.parametrize("head_dim", [64, 128])
def test_more_key_lists_than_one_batch_holds(head_dim):
    q, k, v = qkv(16384, 8, head_dim, device="cuda")
    keep = torch.rand(1, 8, 256, 2048, device="cuda") < 0.05
    out = seqweave.attention(q, k, v, mask=Rows(keep, (64, 8)))
    for head in (0, 4, 7):
        allowed = expand(keep[:, head, None], (64, 8), 16384)
        check(*(x[:, :, head, None] for x in (out, q, k, v)), allowed=allowed)


@needs_gpu
@pytest.mark.parametrize(("kernel", "head_dim"), [("auto", 64), ("auto", 128), ("sm80", 64)])
def test_rows_of_unequal_lengths_that_change_between_calls(kernel, head_dim):
    # The device orders the tiles by length, and a call finds them as the last one left them.
    q, k, v = qkv(19200, 2, head_dim, device="cuda")
    masks = [torch.rand(1, 2, 1200, 150) < torch.rand(1, 2, 1200, 1) ** 3 for _ in range(2)]
    masks = [keep.cuda() for keep in masks]
    outs = [seqweave.attention(q, k, v, mask=Rows(x, (16, 128)), kernel=kernel) for x in masks * 2]
    for keep, out, again in zip(masks, outs[:2], outs[2:], strict=True):
        assert torch.equal(out, again)
        for head in range(2):
            allowed = expand(keep[:, head, None], (16, 128), 19200)
            check(*(x[:, :, head, None] for x in (out, q, k, v)), allowed=allowed)


@pytest.mark.parametrize("kind", [Rows, seqweave.BlockMask.from_dense])
@pytest.mark.parametrize("block_size", [(64, 64), (64, 128), (48, 96)])
def test_keys_that_only_a_neighbouring_row_keeps_have_no_effect(device, kind, block_size):
    # On Hopper, neighbours load the keys that they have in common together.
    tokens = 4400 if device == "cuda" else 700
    q, k, v = qkv(tokens, 3, 128, device=device)
    rows, columns = (-(-tokens // side) for side in block_size)
    keep = (torch.rand(1, 3, 1, columns) < 0.5) ^ (torch.rand(1, 3, rows, columns) < 0.15)
    keep[..., 2] = torch.arange(rows) % 3 == 0
    valid = torch.rand(1, tokens, device=device) < 0.98
    options = {"mask": kind(keep.to(device), block_size), "key_valid": valid}
    out = seqweave.attention(q, k, v, **options)
    check(out, q, k, v, allowed=expand(keep, block_size, tokens), valid=valid)

    for x in (k, v):
        x[:, 2 * block_size[1] : 3 * block_size[1]] = torch.nan
    spared = torch.arange(tokens, device=device) // block_size[0] % 3 != 0
    assert torch.equal(seqweave.attention(q, k, v, **options)[:, spared], out[:, spared])


@needs_gpu
@pytest.mark.parametrize("strategy", ["auto", "ring", "ulysses", "hybrid"])
def test_the_host_does_not_wait_for_the_device(strategy):
    tensors = qkv(512, device="cuda")

    def call(group):
        rows = group.predict(*tensors[:2], TopK(0.5))
        group.attention(*tensors, mask=rows, strategy=strategy)
        group.attention(*tensors, mask=TopP(0.5), strategy=strategy)

    with local_groups("cuda:0", 2) as groups:
        for _ in range(3):
            torch.cuda.synchronize()
            torch.cuda._sleep(1_000_000_000)
            slept = torch.cuda.current_stream().record_event()
            on_ranks(groups, call)
        assert not slept.query()


Q, K, V = qkv(256)
BAD_CALLS = {
    "density is 0; expected a number above 0": lambda: TopK(0),
    "p is 1.5": lambda: TopP(1.5),
    "block_size is (0, 0)": lambda: TopK(0.5, 0),
    "token_order[1] is 0": lambda: TopK(0.5, token_order=torch.tensor([0, 0])),
    "token_order of 3 tokens; expected the 256": lambda: seqweave.attention(
        Q, K, V, mask=TopK(0.5, token_order=torch.arange(3))
    ),
    "keep is a torch.float32 tensor": lambda: Rows(torch.ones(1, 1, 2, 2)),
    "mask has 1 x 2 blocks on rank 0; expected 2 x 2": lambda: seqweave.attention(
        Q, K, V, mask=Rows(torch.ones(1, 1, 1, 2, dtype=torch.bool))
    ),
    "mask has rows for batch 1 and 3 heads": lambda: seqweave.attention(
        Q, K, V, mask=Rows(torch.ones(1, 3, 2, 2, dtype=torch.bool))
    ),
    "20000 blocks of keys; expected at most": lambda: seqweave.attention(
        *qkv(20000, 1, 8), mask=TopK(0.5, 1)
    ),
    "expected a Predictor": lambda: seqweave.Group.local(["cpu"])[0].predict(Q, K, None),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments(message):
    with pytest.raises(seqweave.ArgumentError, match=re.escape(message)):
        BAD_CALLS[message]()


@pytest.mark.parametrize("duplicate", [lambda x: x, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        ("tiles", None, False),
        (None, "tiles", False),
        ("tiles", "runs", False),
        ("tiles", "tiles", True),
        ("runs", None, True),
    ],
)
def test_predicted_rows_need_the_order_of_their_placement(device, first, second, fits, duplicate):
    """The shards are whole blocks under each placement, so the rows' shape always fits."""
    tensors = qkv(256, device=device)
    masks = {"tiles": seqweave.masks.sliding_tile((2, 8, 16), (2, 4, 16), [(1, 1, 1)])}
    first, second = (
        name and seqweave.Placement.contiguous(256, 2, masks.get(name)) for name in (first, second)
    )

    def call(group):
        own = [first.shard(x, group.rank) if first else x.chunk(2, 1)[group.rank] for x in tensors]
        rows = duplicate(group.predict(*own[:2], TopK(0.5, 64), placement=first))
        inside = group.attention(*own, mask=TopK(0.5, 64), placement=first)
        if fits:
            assert torch.equal(group.attention(*own, mask=rows, placement=second), inside)
        else:
            barrier.wait()
            with pytest.raises(seqweave.ArgumentError, match="mask was predicted with placement="):
                group.attention(*own, mask=rows, placement=second)

    barrier = threading.Barrier(2)
    with local_groups(device, 2) as groups:
        on_ranks(groups, call)


def test_ranks_with_different_predictors(device):
    def call(group):
        with pytest.raises(ValueError, match="ranks disagree: predictor"):
            group.attention(*qkv(64, device=device), mask=TopK(0.5 + 0.1 * group.rank))

    with local_groups(device, 2) as groups:
        on_ranks(groups, call)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", [TopK, TopP])
def test_predictors_and_their_rows_pickle(device, kind, duplicate, order):
    tensors = qkv(300, device=device)
    predictor = kind(0.3, (64, 32), token_order=order)
    with local_groups(device, 1) as (group,):
        rows = group.predict(*tensors[:2], predictor)
        copies = [duplicate(predictor), duplicate(rows)]
        allowed = expand(rows.keep, (64, 32), 300)
    if order is not None:
        allowed = allowed[:, :, order.argsort()][..., order.argsort()]
    assert repr(copies[0]) == f"{kind.__name__}(0.3)"
    for mask in copies:
        check(seqweave.attention(*tensors, mask=mask), *tensors, allowed=allowed)
