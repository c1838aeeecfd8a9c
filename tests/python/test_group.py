"""Groups of threads: everything at once, placements and statistics."""

import pytest
import torch

import seqweave
from conftest import needs_gpu
from support import (
    check,
    expand,
    joined,
    local_groups,
    on_ranks,
    qkv,
    sharded,
    tile_windows,
    with_text,
)

GRID = (5, 13, 11)
TILE = (2, 4, 4)
WINDOWS = [(1, 3, 1), (3, 1, 3), (1, 1, 1), (3, 4, 3), (1, 3, 3)]
TOKENS = 5 * 13 * 11


@pytest.mark.parametrize("strategy", ["auto", "ring", "ulysses", "demand", "hybrid", "usp"])
@pytest.mark.parametrize("sizes", [[TOKENS], [300, 0, 415], [1, 200, 131, 83, 300]])
def test_everything_at_once(device, strategy, sizes):
    video, text = qkv(TOKENS, 5, 128, 2, device=device), qkv(21, 5, 128, 2, device=device)
    valid = (torch.rand(2, TOKENS + 21) < 0.8).to(device)
    key_valid, text_valid = valid.split([TOKENS, 21], 1)
    for (_, k, v), flags in ((video, key_valid), (text, text_valid)):
        k[~flags] = v[~flags] = torch.nan
    with local_groups(device, len(sizes)) as groups:
        out, lse = sharded(
            groups,
            *video,
            sizes=sizes,
            text=text,
            key_valid=key_valid,
            text_valid=text_valid,
            mask=seqweave.masks.sliding_tile(GRID, TILE, WINDOWS),
            scale=0.05,
            strategy=strategy,
        )
    allowed = with_text(tile_windows(GRID, TILE, WINDOWS), 21)
    check(out, *joined(video, text), lse=lse, allowed=allowed, valid=valid, scale=0.05)


@pytest.mark.parametrize("masked", [True, False])
def test_a_placement_serves_masked_and_dense_layers(device, strategy, masked):
    tensors = qkv(TOKENS, 5, device=device)
    mask = seqweave.masks.sliding_tile(GRID, TILE, WINDOWS)
    placement = seqweave.Placement.contiguous(TOKENS, 3, mask)

    def call(group):
        own = (placement.shard(x, group.rank) for x in tensors)
        options = {"mask": mask if masked else None, "placement": placement, "strategy": strategy}
        return group.attention(*own, **options)

    out = torch.full_like(tensors[0], torch.nan)
    with local_groups(device, 3) as groups:
        for rank, part in enumerate(on_ranks(groups, call)):
            out[:, placement.indices(rank)] = part
    check(out, *tensors, allowed=tile_windows(GRID, TILE, WINDOWS) if masked else None)


def test_without_overlap(device, strategy):
    tensors = qkv(600, device=device)
    with local_groups(device, 3) as groups:
        check(sharded(groups, *tensors, strategy=strategy, overlap=False)[0], *tensors)


@pytest.mark.parametrize("strategy", ["usp", "topology", "torus"])
@pytest.mark.parametrize(
    ("degrees", "ulysses"),
    [
        ({}, 4),
        ({"ulysses_degree": 2}, 2),
        ({"ring_degree": 4}, 1),
        ({"ulysses_degree": 2, "ring_degree": 2}, 2),
    ],
)
def test_degrees_set_the_mesh(device, strategy, degrees, ulysses):
    tensors = qkv(256, device=device)
    with local_groups(device, 4) as groups:
        check(sharded(groups, *tensors, strategy=strategy, **degrees)[0], *tensors)
        received = sum(group.stats().bytes_received for group in groups)
    # `sharded` also asks for the LSE, a 32nd of the output's size, which goes home with it.
    all_to_all = (4 + 1 / 32) * (1 - 1 / ulysses)
    assert received == (all_to_all + 2 * (4 / ulysses - 1)) * tensors[0].nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ring_degree": 2}, "ring_degree is 2 with strategy 'auto'"),
        ({"strategy": "usp", "ulysses_degree": 3}, "is 3; expected a divisor of the 2 ranks"),
        ({"strategy": "usp", "ring_degree": 0}, "ring_degree is 0; expected a divisor"),
        ({"strategy": "usp", "ring_degree": 2**40}, "ring_degree is 1099511627776"),
        ({"strategy": "usp", "ring_degree": 2, "ulysses_degree": 2}, "expected a product of 2"),
    ],
)
def test_bad_degrees(options, message):
    with local_groups("cpu", 2) as groups:
        sharded(groups, *qkv(32), strategy="usp")
        with pytest.raises(seqweave.Error, match=message):
            sharded(groups, *qkv(32), **options)


def test_ranks_must_agree_on_the_degrees():
    def call(group):
        return group.attention(*qkv(16), strategy="torus", ring_degree=group.rank + 1)

    message = "ring_degree is 1 on rank 0 but 2 on rank 1"
    with local_groups("cpu", 2) as groups, pytest.raises(seqweave.Error, match=message):
        on_ranks(groups, call)


def test_a_contiguous_placement_without_a_mask_keeps_the_models_order():
    placement = seqweave.Placement.contiguous(10, 3)
    parts = [placement.indices(rank) for rank in range(3)]
    assert [part.tolist() for part in parts] == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]
    assert parts[0].dtype == torch.int64
    assert placement.shard(torch.arange(10) * 2, 1, dim=0).tolist() == [6, 8, 10]


def test_only_the_last_rank_has_padding(device, strategy):
    tensors = qkv(128, device=device)
    valid = torch.arange(128, device=device)[None] < 100

    def call(group):
        own = slice(64 * group.rank, 64 * group.rank + 64)
        flags = valid[:, own] if group.rank == 1 else None
        return group.attention(*(x[:, own] for x in tensors), key_valid=flags, strategy=strategy)

    with local_groups(device, 2) as groups:
        check(torch.cat(on_ranks(groups, call), 1), *tensors, valid=valid)


@pytest.mark.parametrize(
    ("strategy", "tensors_moved"), [("ring", 6), ("ulysses", 3), ("demand", 2), ("hybrid", 2)]
)
def test_stats(device, strategy, tensors_moved):
    tensors = qkv(512, device=device)
    next_rank = seqweave.BlockMask.from_dense(torch.eye(4, dtype=torch.bool).roll(1, 1)[None, None])

    def call(group):
        own = (x.chunk(4, 1)[group.rank] for x in tensors)
        group.attention(*own, mask=next_rank, strategy=strategy)
        return group.stats()

    with local_groups(device, 4) as groups:
        assert [(group.rank, group.size, group.device) for group in groups] == [
            (rank, 4, device) for rank in range(4)
        ]
        stats = on_ranks(groups, call)
    for one in stats:
        assert one.bytes_sent == one.bytes_received == tensors_moved * tensors[0].nbytes // 4
        assert one.strategy == strategy
        assert one.transport == ("shm" if device.type == "cpu" else "staged")
        assert one.kernel in (("cpu",) if device.type == "cpu" else ("sm90", "sm80"))


@pytest.mark.parametrize(
    ("device", "transport"),
    [("cpu", "shm"), *(pytest.param("cuda:0", x, marks=needs_gpu) for x in ("staged", "ipc"))],
)
def test_back_to_back_calls_of_many_rounds_with_changing_plans(device, transport):
    # Enough tiles for several rounds and stages, yet cheap: each block sees two blocks.
    blocks, heads = (32, 6) if device == "cpu" else (64, 48)
    tokens = 128 * blocks
    keep = torch.rand(1, heads, blocks, blocks).argsort(-1) < 2
    mask = seqweave.BlockMask.from_dense(keep)
    inputs = [qkv(tokens, heads, device=device) for _ in range(2)]
    strategies = ["ulysses", "demand", "ring", "hybrid", "ulysses", "demand"]

    def call(group):
        return [
            group.attention(
                *(x.chunk(4, 1)[group.rank] for x in inputs[n % 2]), mask=mask, strategy=s
            )
            for n, s in enumerate(strategies)
        ]

    with local_groups(device, 4, transport=transport) as groups:
        results = on_ranks(groups, call)
    for n, parts in enumerate(zip(*results, strict=True)):
        out = torch.cat(parts, 1)
        for head in range(heads) if device != "cpu" else [n]:
            allowed = expand(keep[:, head : head + 1].to(device), 128, tokens)
            check(*(x[:, :, head : head + 1] for x in (out, *inputs[n % 2])), allowed=allowed)
