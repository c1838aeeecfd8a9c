"""Whole denoising loops, and sparsity by step and layer."""

import copy
import json
import pickle
import re

import pytest
import torch

import seqweave
from support import local_groups, on_ranks, tile_windows
from tiny_models import (
    HEADS,
    LAYERS,
    DenseMasks,
    assert_same,
    diffusers,
    error,
    parallel,
    prompts,
    steps_seen,
    wan,
    windows_table,
)

GRID = (3, 5, 7)
TILE = (1, 2, 2)
STEPS = 4
SHAPES = [(1, 3, 1), (3, 1, 1), (1, 1, 3), (1, 1, 1)]


def windows_of(step, layer):
    if step == 0:
        return [(3, 3, 4)] * HEADS
    return [SHAPES[(step + 2 * layer + head) % len(SHAPES)] for head in range(HEADS)]


@pytest.fixture
def windows_file(tmp_path):
    table = windows_table(STEPS, windows_of)
    path = tmp_path / "windows.json"
    path.write_text(json.dumps(table, indent=1), encoding="utf-8-sig", newline="\r\n")
    return path


def two_experts(per_token=False):
    """Wan 2.2: the second expert takes over half-way."""
    pipe = diffusers.WanPipeline(
        tokenizer=None,
        text_encoder=None,
        vae=None,
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True
        ),
        transformer=wan()[0],
        transformer_2=wan()[0],
        boundary_ratio=0.6,
        expand_timesteps=per_token,
    )
    pipe.set_progress_bar_config(disable=True)
    return pipe


def request(steps=STEPS):
    embeddings = {"prompt_embeds": prompts()[0], "negative_prompt_embeds": prompts()[0]}
    size = {"num_frames": 4 * GRID[0] - 3, "height": 16 * GRID[1], "width": 16 * GRID[2]}

    def call(pipe):
        seed = torch.Generator().manual_seed(1)
        options = {"num_inference_steps": steps, "generator": seed, "output_type": "latent"}
        return pipe(**embeddings, **size, **options).frames

    return call


@pytest.mark.parametrize("per_token", [False, True])
def test_a_denoising_loop_with_both_experts(per_token):
    pipe, call = two_experts(per_token), request()

    def run(group):
        own = seqweave.parallelize(copy.deepcopy(pipe), group)
        held = []
        for expert in (own.transformer, own.transformer_2):
            expert.blocks[1].register_forward_hook(lambda _, __, out: held.append(out.shape[1]))
        latents = call(own)
        assert held == [35] * 2 * STEPS
        return latents

    with local_groups("cpu", 3) as groups:
        assert_same(on_ranks(groups, run), call(pipe))


def mask_of(grid, step=1, layer=0):
    return seqweave.masks.sliding_tile(grid, TILE, windows_of(step, layer))


@pytest.mark.parametrize("kind", ["one mask", "dense first", "function", "file"])
def test_a_pickled_schedule_follows_steps_and_layers_and_starts_again(kind, windows_file):
    def allowed(call, *_):
        step, layer = call // (2 * LAYERS), call % LAYERS
        if kind in ("one mask", "dense first"):
            step, layer = int(step >= 3 and layer >= 1), 0
        return tile_windows(GRID, TILE, windows_of(step, layer))

    schedule = {
        "one mask": seqweave.Schedule(mask_of(GRID), dense_steps=3, dense_layers=1),
        "dense first": seqweave.Schedule(mask_of, dense_steps=3, dense_layers=1),
        "function": seqweave.Schedule.from_function(mask_of),
        "file": seqweave.Schedule.from_windows(windows_file, TILE),
    }[kind]
    windows_file.unlink()
    schedule = pickle.loads(pickle.dumps(schedule))
    pipe, call = two_experts(), request()
    with DenseMasks(pipe.transformer, GRID, allowed):
        expected = call(pipe)
    assert error(call(pipe), expected) > 1e-3
    with parallel(pipe, 2, mask=schedule) as run:
        assert_same(run(call), expected)
        assert_same(run(call), expected)


def test_copying_a_schedule_leaves_the_owner_of_its_function_alone():
    class Server:
        def __deepcopy__(self, _memo):
            raise TypeError("a server cannot be copied")

        def mask(self, grid):
            return mask_of(grid)

    (mask,) = copy.deepcopy(seqweave.Schedule(Server().mask))._masks(GRID, 0, 1)
    assert mask.density == pytest.approx(tile_windows(GRID, TILE, windows_of(1, 0)).double().mean())


def test_new_settings_for_one_expert_leave_the_other_s():
    pipe, call = two_experts(), request()
    sparse = tile_windows(GRID, TILE, SHAPES[:HEADS])
    # The first expert runs half of the steps.
    with DenseMasks(pipe.transformer, GRID, lambda at, *_: sparse | (at < STEPS * LAYERS)):
        expected = call(pipe)
    with local_groups("cpu", 1) as (group,):
        mask = seqweave.masks.sliding_tile(GRID, TILE, SHAPES[:HEADS])
        seqweave.parallelize(pipe, group, mask=mask)
        seqweave.parallelize(pipe.transformer, group)
        assert_same([call(pipe)], expected)


def test_both_experts_have_a_cache_in_a_sparse_request():
    def cached(pipe):
        for expert in (pipe.transformer, pipe.transformer_2):
            expert.enable_cache(diffusers.FirstBlockCacheConfig(threshold=1e9))
        return pipe

    mask = seqweave.masks.sliding_tile(GRID, TILE, SHAPES[:HEADS])
    sparse = tile_windows(GRID, TILE, SHAPES[:HEADS])
    pipe, call = two_experts(), request()
    with DenseMasks(pipe.transformer, GRID, lambda at, *_: sparse | (at < 2 * LAYERS)) as masks:
        expected = call(cached(copy.deepcopy(pipe)))
    # Only each expert's first step runs its second block.
    assert masks.calls == 2 * (STEPS + 2)
    with parallel(pipe, 3, mask=seqweave.Schedule(mask, dense_steps=1)) as run:
        run(cached)
        assert_same(run(call), expected)
        assert_same(run(call), expected)


def test_a_bare_transformer_counts_steps_by_its_timesteps():
    model, make_inputs = wan()
    inputs = make_inputs(*GRID)
    steps = []
    schedule = seqweave.Schedule.from_function(lambda _, step, layer: steps.append(step))
    seen = []
    with parallel(model, 1, mask=schedule) as run:
        for time in (900, 900, 500, 500, 100, 950, 20):
            run(lambda own, time=time: own(**inputs | {"timestep": torch.full((2,), time)}))
            seen.append(steps[-1])
    assert seen == [0, 0, 1, 1, 2, 0, 1]


def test_a_modular_pipeline_counts_steps_that_bfloat16_rounds_to_one_timestep():
    blocks = pytest.importorskip("diffusers.modular_pipelines.wan.modular_blocks_wan")
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=100.0
    )
    pipe = blocks.WanCoreDenoiseStep().init_pipeline()
    pipe.update_components(transformer=wan()[0].bfloat16(), scheduler=scheduler)
    text = prompts()[0].bfloat16()
    inputs = {"prompt_embeds": text, "negative_prompt_embeds": text, "num_inference_steps": 8}
    inputs |= {"latents": torch.randn(2, 4, 1, 4, 4), "num_frames": 1, "height": 32, "width": 32}

    def two_requests(own):
        own(**inputs)
        own(**inputs)

    assert steps_seen(pipe, two_requests) == [*range(8), *range(8)]
    assert len(scheduler.timesteps.bfloat16().unique()) < 8


def test_steps_are_counted_when_another_pipeline_takes_over_from_an_interrupted_one():
    pipe = two_experts()
    other = diffusers.WanPipeline(**two_experts().components | {"transformer": pipe.transformer})

    def interrupt(*_):
        raise KeyboardInterrupt

    def hand_over(own):
        with own.transformer.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
            request()(own)
        request()(other)

    assert steps_seen(pipe, hand_over) == list(range(STEPS))


def test_a_windows_file_must_fit_the_model_and_the_request(windows_file):
    schedule = seqweave.Schedule.from_windows(windows_file, TILE)
    pipe = two_experts()
    with parallel(pipe, 1, mask=schedule) as run, pytest.raises(ValueError, match="the 4 steps"):
        run(request(steps=5))
    del pipe.transformer.blocks[1]
    with local_groups("cpu", 1) as (group,), pytest.raises(ValueError, match="for 2 layers"):
        seqweave.parallelize(pipe, group, mask=schedule)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"0_0_0": [1, 1', "cannot be read"),
        ("[" * 100_000, "cannot be read"),
        ("{}", "has no windows"),
        ("[[1, 1, 1]]", "has no windows"),
        ('{"0_0": [1, 1, 1]}', "has the key '0_0'"),
        ('{"0_0_0": [1, 1.5, 1]}', "three positive whole numbers"),
        ('{"0_0_0": [1, 1, 1], "0_0_0": [1, 1, 1]}', '"0_0_0" twice'),
        ('{"0_0_0": [1, 1, 1], "999999999_0_0": [1, 1, 1]}', 'lacks "1_0_0"'),
    ],
    ids=range(8),
)
def test_bad_windows_files(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(seqweave.ArgumentError, match=r"bad\.json.*" + re.escape(message)):
        seqweave.Schedule.from_windows(tmp_path / "bad.json")
