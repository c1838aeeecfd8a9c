"""`parallelize` against unpatched diffusers on one rank."""

import copy

import pytest
import torch

import seqweave
from conftest import needs_gpu
from support import expand, local_groups, on_ranks, start, tile_windows
from tiny_models import (
    FAMILIES,
    HEADS,
    VARIANTS,
    DenseMasks,
    assert_same,
    calling,
    diffusers,
    error,
    load_adapters,
    moved,
    parallel,
    unload_adapters,
    wan,
)

GRID = (5, 7, 5)
TILE = (2, 2, 2)
WINDOWS = [(1, 3, 1), (3, 1, 1), (1, 1, 3)]

on_several_ranks = pytest.mark.parametrize(
    ("variant", "ranks"), [(name, 2) for name in FAMILIES] + [(name, 3) for name in VARIANTS]
)


@on_several_ranks
def test_equals_one_rank_as_the_size_changes(variant, ranks):
    model, make_inputs = VARIANTS[variant]()
    with parallel(model, ranks) as run:
        for grid in (GRID, (1, 1, 5)):
            call = calling(make_inputs(*grid))
            assert_same(run(call), call(model))


@on_several_ranks
def test_a_mask_equals_the_same_mask_given_densely(variant, ranks):
    model, make_inputs = VARIANTS[variant]()
    with parallel(
        model, ranks, mask=lambda grid: seqweave.masks.sliding_tile(grid, TILE, WINDOWS)
    ) as run:
        for grid in (GRID, (1, 7, 7)):
            call = calling(make_inputs(*grid))
            allowed = tile_windows(grid, TILE, WINDOWS)
            with DenseMasks(model, grid, lambda *_, allowed=allowed: allowed):
                expected = call(model)
            assert error(call(model), expected) > 1e-2
            assert_same(run(call), expected)


def test_tokens_that_attend_to_each_other_are_placed_on_one_node():
    model, make_inputs = VARIANTS["flux"]()
    inputs = make_inputs(1, 16, 16)
    inputs["hidden_states"][0, :, 0] = torch.arange(256) / 256
    # Quarters 0 and 2 exchange a block, as do 1 and 3.
    keep = torch.arange(16)[:, None] // 4 == torch.arange(16) // 4
    keep[[0, 8, 4, 12], [8, 0, 12, 4]] = True
    mask = seqweave.BlockMask.from_dense(keep[None, None], 16)

    def quarters_held(group):
        own = seqweave.parallelize(copy.deepcopy(model), group, mask=mask)
        held = []
        own.x_embedder.register_forward_pre_hook(lambda _, x: held.append(x[0][0, :, 0]))
        own(**inputs)
        return set((held[0] * 4).long().tolist())

    with local_groups("cpu", 4, nodes=[0, 0, 1, 1]) as groups:
        first, second, *_ = on_ranks(groups, quarters_held)
    assert first | second in ({0, 2}, {1, 3})


def test_the_8_bit_wire_rounds_attention_a_little():
    model, make_inputs = VARIANTS[next(iter(FAMILIES))]()
    call = calling(make_inputs(*GRID))
    with parallel(model, 2, wire="fp8") as run:
        first, second = run(call)
    assert torch.equal(first, second)
    # A lossless call is within 1e-4, and three bits round a number by at most a sixteenth.
    assert 1e-4 < error(first, call(model)) < 1 / 16


@needs_gpu
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("sparse", [False, True])
def test_bfloat16_on_a_gpu(variant, sparse):
    model, make_inputs = VARIANTS[variant]()
    inputs = moved(make_inputs(*GRID), "cuda", torch.bfloat16)
    allowed = tile_windows(GRID, TILE, WINDOWS).cuda() | (not sparse)
    with DenseMasks(model, GRID, lambda *_: allowed):
        plain = model.to("cuda", torch.bfloat16)(**inputs).sample
        exact = copy.deepcopy(model).float()(**moved(inputs, "cuda", torch.float32)).sample
    mask = seqweave.masks.sliding_tile(GRID, TILE, WINDOWS) if sparse else None
    with parallel(model, 3, "cuda:0", mask=mask) as run:
        for out in run(calling(inputs)):
            assert error(out, exact) < 2 * error(plain, exact)


@pytest.mark.parametrize("block_size", [16, 175])
def test_one_block_mask_for_the_whole_model(block_size):
    model, make_inputs = FAMILIES["hunyuan_video"]()
    blocks = -(-175 // block_size)
    keep = (torch.rand(2, HEADS, blocks, blocks) < 0.4) | torch.eye(blocks, dtype=torch.bool)
    call = calling(make_inputs(*GRID))
    with DenseMasks(model, GRID, lambda *_: expand(keep, block_size, 175)):
        expected = call(model)
    with parallel(model, 3, mask=seqweave.BlockMask.from_dense(keep, block_size)) as run:
        assert_same(run(call), expected)


@pytest.mark.parametrize(
    ("variant", "shuffled"),
    [(name, False) for name in FAMILIES] + [(name, True) for name in VARIANTS],
)
def test_a_predictor_chooses_from_the_layer_s_queries_and_keys(variant, shuffled):
    order = torch.randperm(175) if shuffled else torch.arange(175)
    position = order.argsort()

    def best_blocks(_call, q, k):
        blocks = (x[:, :, order].split(16, 2) for x in (q, k))
        q, k = (torch.stack([block.mean(2) for block in x], 2) for x in blocks)
        scores = q @ k.mT
        allowed = expand(scores >= scores.topk(4).values[..., -1:], 16, 175)
        return allowed[..., position, :][..., position]

    model, make_inputs = VARIANTS[variant]()
    call = calling(make_inputs(*GRID))
    with DenseMasks(model, GRID, best_blocks):
        expected = call(model)
    mask = seqweave.masks.TopK(0.35, 16, token_order=order if shuffled else None)
    with parallel(model, 3, mask=mask) as run:
        assert_same(run(call), expected)


@pytest.mark.parametrize("family", ["wan", "cogvideox", "flux"])
def test_fused_projections(family):
    model, make_inputs = FAMILIES[family]()
    model.fuse_qkv_projections()
    for name, weight in model.named_parameters():
        if "qkv" in name:
            weight.data *= 1.5
    call = calling(make_inputs(*GRID))
    with parallel(model, 2) as run:
        assert_same(run(call), call(model))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_block_sees_a_shard_and_stats_describe_attention(family):
    model, make_inputs = FAMILIES[family]()
    inputs = make_inputs(*GRID)

    def tokens_in_blocks(group):
        own = seqweave.parallelize(copy.deepcopy(model), group, strategy="ring")
        seen = []
        for name, block in own.named_modules():
            if name.count(".") == 1 and "blocks." in name:
                block.register_forward_pre_hook(
                    lambda _, args, named: seen.append([*args, *named.values()][0].shape[1]),
                    with_kwargs=True,
                )
        own(**inputs)
        return seen, group.stats().strategy

    with local_groups("cpu", 2) as groups:
        assert on_ranks(groups, tokens_in_blocks) == [([87, 87], "ring"), ([88, 88], "ring")]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_ranks_can_change_and_it_can_be_undone(family):
    model, make_inputs = FAMILIES[family]()
    call = calling(make_inputs(*GRID))
    expected = call(model)
    copies = [copy.deepcopy(model) for _ in range(4)]
    for ranks in (4, 1, 2):
        with local_groups("cpu", ranks) as groups:
            outs = on_ranks(groups, lambda one: call(seqweave.parallelize(copies[one.rank], one)))
        assert_same(outs, expected)
    assert torch.equal(call(seqweave.unparallelize(copies[0])), expected)
    assert copies[0].state_dict().keys() == model.state_dict().keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_adapters_can_be_loaded_and_unloaded_afterwards(family):
    model, make_inputs = FAMILIES[family]()
    call = calling(make_inputs(*GRID))
    plain = call(model)
    with parallel(model, 2) as run:
        run(load_adapters)
        load_adapters(model)
        adapted = call(model)
        assert error(adapted, plain) > 1e-2
        assert_same(run(call), adapted)
        run(unload_adapters)
        assert_same(run(call), plain)


@pytest.mark.parametrize("kind", ["model", "sequential", "block_level", "leaf_level", "8 bits"])
def test_weights_can_be_offloaded_or_stored_in_8_bits(device, kind):
    accelerate = pytest.importorskip(
        "accelerate", reason="needs accelerate, which is not installed"
    )
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    model, make_inputs = wan()
    call = calling(moved(make_inputs(*GRID), device, dtype))

    def save_memory(own):
        if kind == "8 bits":
            own.to(device).enable_layerwise_casting(torch.float8_e4m3fn, dtype)
        elif kind == "model":
            accelerate.cpu_offload_with_hook(own, device)
        elif kind == "sequential":
            accelerate.cpu_offload(own, device)
        else:
            own.enable_group_offload(device, offload_type=kind, num_blocks_per_group=1)

    with parallel(model.to(dtype), 2, device) as run:
        run(save_memory)
        save_memory(model)
        assert error(run(call)[0], call(model)) < (1e-4 if device.type == "cpu" else 3e-2)


def test_positional_arguments_and_autocast():
    model, make_inputs = wan()
    inputs = make_inputs(*GRID).values()

    def call(model):
        with torch.autocast("cpu", torch.bfloat16):
            return model(*inputs, False)[0]

    exact = model(*inputs).sample
    with parallel(model, 2) as run:
        assert error(run(call)[0], exact) < 2 * error(call(model), exact)


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_a_predictor_under_autocast(family):
    model, make_inputs = FAMILIES[family]()
    inputs = moved(make_inputs(*GRID), "cuda", torch.float32)

    def call(model):
        with torch.autocast("cuda", torch.bfloat16):
            return model(**inputs).sample

    exact = model.cuda()(**inputs).sample
    with parallel(model, 2, "cuda:0", mask=seqweave.masks.TopK(1, 16)) as run:
        assert error(run(call)[0], exact) < 2 * error(call(model), exact)


def test_wan_s_rotary_tables_are_read_as_wan_reads_them():
    model, make_inputs = wan()
    call = calling(make_inputs(*GRID))
    for table in (model.rope.freqs_cos, model.rope.freqs_sin):
        table.uniform_(-1, 1)
    with parallel(model, 2) as run:
        assert_same(run(call), call(model))


def test_surplus_positional_arguments_are_refused():
    model, _ = wan()
    with local_groups("cpu", 1) as (group,):
        seqweave.parallelize(model, group)
        with pytest.raises(seqweave.ArgumentError, match="got 20 positional arguments"):
            model(*[None] * 20)


def test_an_exception_in_one_rank_s_model_ends_the_others():
    model, make_inputs = wan()
    inputs = make_inputs(*GRID)

    def call(group):
        own = seqweave.parallelize(copy.deepcopy(model), group)
        if group.rank == 1:
            own.blocks[0].ffn.register_forward_hook(lambda *_: 1 / 0)
        own(**inputs)

    with local_groups("cpu", 2) as groups:
        waiting, failing = start(groups, call)
    assert isinstance(failing.exception(), ZeroDivisionError)
    with pytest.raises(seqweave.GroupError, match="rank 1 raised"):
        waiting.result()


def test_refusals():
    model, make_inputs = FAMILIES["cogvideox"]()
    inputs = make_inputs(*GRID)
    with pytest.raises(seqweave.ArgumentError, match=r"is a Linear; expected .*Flux.*Wan"):
        seqweave.parallelize(torch.nn.Linear(1, 1))
    with pytest.raises(seqweave.ArgumentError, match="init_process_group"):
        seqweave.parallelize(model)
    with local_groups("cpu", 1) as (group,):
        with pytest.raises(seqweave.ArgumentError, match="mask is 'radial'"):
            seqweave.parallelize(model, group, mask="radial")
        seqweave.parallelize(model, group)
        with pytest.raises(seqweave.Error, match="cannot be copied or pickled"):
            copy.deepcopy(model)
        with pytest.raises(seqweave.Error, match=r"not model\.forward"):
            model.forward(**inputs)
        with pytest.raises(seqweave.ArgumentError, match="attention_mask is"):
            model(**inputs, attention_kwargs={"attention_mask": torch.ones(2, 182)})
        model.set_attn_processor(diffusers.models.attention_processor.AttnProcessor2_0())
        with pytest.raises(seqweave.Error, match="AttnProcessor2_0 after parallelize"):
            model(**inputs)
        with pytest.raises(seqweave.ArgumentError, match="has a AttnProcessor2_0; expected"):
            seqweave.parallelize(model, group)


def test_requests_that_cannot_be_laid_out_are_refused():
    model, make_inputs = FAMILIES["flux"]()
    with parallel(model, 3) as run, pytest.raises(seqweave.Error, match="has 2 tokens"):
        run(calling(make_inputs(1, 1, 2)))
    inputs = make_inputs(1, 4, 4)
    inputs["img_ids"][-3:, 0] = 1
    with parallel(model, 1, mask=lambda _: None) as run:  # noqa: SIM117
        with pytest.raises(seqweave.ArgumentError, match="not one grid"):
            run(calling(inputs))
