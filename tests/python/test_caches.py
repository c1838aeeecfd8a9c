"""`parallelize` with diffusers' caches and guidance hooks, against the same on one rank."""

import copy
import json
import re

import pytest
import torch

import seqweave
from cached_steps import GRID, STEPS, TILE, WINDOWS, Request, skipping_some_steps
from conftest import needs_gpu
from support import local_groups, on_ranks
from tiny_models import (
    FAMILIES,
    HEADS,
    LAYERS,
    assert_same,
    diffusers,
    error,
    parallel,
    windows_table,
)

hooks = diffusers.hooks

DENSE_STEPS = 2
EVERY_TIMESTEP = (-1, 1001)
PREDICTOR = seqweave.masks.TopK(0.5, 8, token_order=torch.arange(144) * 5 % 144)

CACHES = {
    "mag": lambda: hooks.MagCacheConfig(num_inference_steps=STEPS, mag_ratios=[1.0] * STEPS),
    "sea": hooks.SeaCacheConfig,
    "taylor": lambda **options: hooks.TaylorSeerCacheConfig(
        cache_interval=3, disable_cache_before_step=2, taylor_factors_dtype=None, **options
    ),
    "taylor lite": lambda: CACHES["taylor"](use_lite_mode=True),
    "pyramid": lambda: hooks.PyramidAttentionBroadcastConfig(
        spatial_attention_block_skip_range=3,
        spatial_attention_timestep_skip_range=EVERY_TIMESTEP,
        current_timestep_callback=lambda: 500,
    ),
    "faster": lambda: hooks.FasterCacheConfig(
        unconditional_batch_skip_range=3,
        spatial_attention_block_skip_range=4,
        attention_weight_callback=lambda _: 0.5,
        tensor_format="BFCHW",
        current_timestep_callback=lambda: 500,
    ),
}


def sliding_tiles(grid):
    return seqweave.masks.sliding_tile(grid, TILE, WINDOWS)


@pytest.mark.filterwarnings("ignore:.*current_timestep_callback:FutureWarning")
@pytest.mark.parametrize(
    ("family", "cache"),
    [
        *((family, "mag") for family in FAMILIES),
        ("wan", "sea"),
        ("flux", "taylor"),
        ("wan", "taylor lite"),
        ("hunyuan_video", "pyramid"),
        ("cogvideox", "faster"),
    ],
)
def test_a_cache_carries_over_from_dense_steps_to_sparse_ones(family, cache):
    schedule = seqweave.Schedule(sliding_tiles, dense_steps=DENSE_STEPS)
    request = Request(family)
    expected, _ = request.on_one_rank(CACHES[cache](), DENSE_STEPS)
    assert error(request.on_one_rank(None, DENSE_STEPS)[0], expected) > 1e-3
    with parallel(request.model, 2, mask=schedule) as run:
        run(lambda own: own.enable_cache(CACHES[cache]()))
        for _ in range(2):
            assert_same(run(request), expected)


@pytest.fixture(params=["mask", "file", "function", "predictor"])
def schedule(request, tmp_path):
    def choose(grid, step, _layer):
        return sliding_tiles(grid) if step >= DENSE_STEPS else None

    def windows_of(step, _layer):
        return WINDOWS if step >= DENSE_STEPS else [(3, 3, 3)] * HEADS

    table = windows_table(STEPS, windows_of)
    (tmp_path / "windows.json").write_text(json.dumps(table))
    return request.param, {
        "mask": seqweave.Schedule(sliding_tiles, dense_steps=DENSE_STEPS),
        "file": seqweave.Schedule.from_windows(tmp_path / "windows.json", TILE),
        "function": seqweave.Schedule.from_function(choose),
        "predictor": seqweave.Schedule(PREDICTOR, dense_steps=DENSE_STEPS),
    }[request.param]


def test_tokens_stay_put_through_a_request_and_are_placed_once_the_masks_are_known(schedule):
    kind, mask = schedule
    request = Request("flux")
    request.inputs["hidden_states"][0, :, 0] = torch.arange(len(request.inputs["img_ids"]))
    request.drift.zero_()

    def tokens_by_step(model):
        held = []
        with model.x_embedder.register_forward_pre_hook(lambda _, x: held.append(x[0][0, :, 0])):
            request(model)
        return [tokens.long().tolist() for tokens in held]

    sparse = PREDICTOR if kind == "predictor" else sliding_tiles(GRID)
    placed = seqweave.place([sparse] * LAYERS, 2).indices(0).tolist()
    unplaced = list(range(72))
    assert placed != unplaced
    with parallel(request.model, 2, mask=mask) as run:
        assert run(tokens_by_step)[0] == [unplaced if kind == "function" else placed] * STEPS
        assert run(tokens_by_step)[0] == [placed] * STEPS


@pytest.mark.parametrize(
    ("mask", "message"), [(sliding_tiles((2, 2, 2)), "144"), (lambda grid: {}[grid], "4, 6, 6")]
)
def test_a_mask_that_does_not_suit_the_size_is_an_error_only_at_its_step(mask, message):
    request = Request("wan")
    with parallel(request.model, 2, mask=seqweave.Schedule(mask, dense_steps=STEPS)) as run:
        assert_same(run(request), request(request.model))
    longer = parallel(request.model, 1, mask=seqweave.Schedule(mask, dense_steps=STEPS - 1))
    with longer as run, pytest.raises((KeyError, seqweave.ArgumentError), match=message):
        run(request)


@pytest.mark.parametrize("family", FAMILIES)
def test_first_block_cache_decides_from_all_tokens(family):
    request = Request(family)
    config, expected = skipping_some_steps(request)
    with parallel(request.model, 5) as run:
        run(lambda own: own.enable_cache(config))
        assert_same(run(request), expected)


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_first_block_cache_on_a_gpu(family):
    request = Request(family, "cuda:0", torch.bfloat16)
    config, _ = skipping_some_steps(request)

    def steps_run(model):
        model.enable_cache(config)
        begun, whole = [], []
        model.register_forward_pre_hook(lambda *_: begun.append(None))
        last = [module for name, module in model.named_modules() if name.endswith("to_q")][-1]
        last.register_forward_pre_hook(lambda *_: whole.append(len(begun)))
        request(model)
        return sorted(set(whole))

    expected = steps_run(copy.deepcopy(request.model))
    assert 1 < len(expected) < STEPS
    with parallel(request.model, 3, "cuda:0") as run:
        assert run(steps_run) == [expected] * 3


def test_a_cache_may_come_first_and_outlives_unparallelize():
    request = Request("wan")
    config, expected = skipping_some_steps(request)

    def run(group):
        own = copy.deepcopy(request.model)
        own.enable_cache(config)
        return request(seqweave.parallelize(own, group)), request(seqweave.unparallelize(own))

    with local_groups("cpu", 2) as groups:
        shared, alone = zip(*on_ranks(groups, run), strict=True)
    assert_same(shared, expected)
    assert_same(alone, expected)


def test_mag_cache_calibrates_on_all_tokens(capsys):
    def printed():
        # The ranks print at once, so a list need not begin its line.
        lists = re.findall(r"\[1\.0.*?\]", capsys.readouterr().out)
        return torch.tensor([json.loads(ratios) for ratios in lists])

    request = Request("wan")
    config = hooks.MagCacheConfig(num_inference_steps=STEPS, calibrate=True)
    request.on_one_rank(config)
    expected = printed()
    with parallel(request.model, 5) as run:
        run(lambda own: own.enable_cache(config))
        run(request)
    torch.testing.assert_close(printed(), expected.expand(5, STEPS), rtol=1e-5, atol=0)


@pytest.mark.parametrize("mask", [None, seqweave.masks.TopK(0.5)], ids=["dense", "predicted"])
@pytest.mark.parametrize("skipped", [(None, None, 1), (0, 1, 1)], ids=["fewer", "other"])
def test_ranks_whose_caches_skip_different_blocks_all_say_so(skipped, mask):
    request = Request("wan")

    def run(group):
        own = seqweave.parallelize(copy.deepcopy(request.model), group, mask=mask)
        if skipped[group.rank] is not None:
            own.blocks[skipped[group.rank]].forward = lambda hidden_states, *_: hidden_states
        with pytest.raises(seqweave.ArgumentError, match=r"ran different blocks.*cache"):
            request(own)

    with local_groups("cpu", 3) as groups:
        on_ranks(groups, run)


def test_guidance_that_blurs_over_tokens_needs_them_all_on_one_rank():
    def smoothed(model):
        apply = hooks.smoothed_energy_guidance_utils._apply_smoothed_energy_guidance_hook
        apply(model, hooks.SmoothedEnergyGuidanceConfig([0]), blur_sigma=1.0)
        return request(model)

    request = Request("wan")
    with parallel(request.model, 1) as run:
        assert_same(run(smoothed), smoothed(copy.deepcopy(request.model)))
    for ranks, mask in ((2, None), (1, sliding_tiles)):
        refused = pytest.raises(seqweave.ArgumentError, match="smoothed-energy guidance")
        with parallel(request.model, ranks, mask=mask) as run, refused:
            run(smoothed)


def test_guidance_may_skip_blocks_but_not_attention_scores():
    def skipping(model):
        hooks.apply_layer_skip(model, hooks.LayerSkipConfig([0]))
        return request(model)

    def perturbed(model):
        hook = hooks.layer_skip.AttentionProcessorSkipHook(None, skip_attention_scores=True)
        registry = hooks.HookRegistry.check_if_exists_or_initialize(model.blocks[1].attn1)
        registry.register_hook(hook, "perturbed")
        return request(model)

    request = Request("wan")
    with parallel(request.model, 2) as run:
        assert_same(run(skipping), skipping(copy.deepcopy(request.model)))
        with pytest.raises(seqweave.ArgumentError, match="perturbed-attention guidance"):
            run(perturbed)


def test_context_parallelism_is_refused_when_it_comes_afterwards():
    request = Request("wan")
    with local_groups("cpu", 1) as (group,):
        seqweave.parallelize(request.model, group)
        # What `enable_parallelism` leaves on the model. Calling it takes several processes.
        request.model._parallel_config = diffusers.ParallelConfig(
            context_parallel_config=diffusers.ContextParallelConfig(ulysses_degree=2)
        )
        with pytest.raises(seqweave.ArgumentError, match="own context parallelism"):
            request(request.model)
