"""Models and drop-ins on processes, which find their group through torch.distributed."""

import copy
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import seqweave
from processes import on_forks
from seqweave import compat
from support import check, qkv
from tiny_models import error, wan

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.py"


def test_guidance_runs_on_two_groups_at_once(tmp_path):
    model, make_inputs = wan()
    branches = [make_inputs(3, 5, 7), make_inputs(3, 5, 7)]

    def scenario(rank):
        own_group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
        inputs = branches[rank % 2]
        expected = model(**inputs).sample
        parallel = seqweave.parallelize(copy.deepcopy(model), own_group)
        assert error(parallel(**inputs).sample, expected) < 1e-4

        # The world holds both prompts, which is refused; the next request gets a new group.
        seqweave.parallelize(parallel)
        with pytest.raises(seqweave.Error, match="differs between ranks"):
            parallel(**inputs)
        assert error(parallel(**branches[0]).sample, model(**branches[0]).sample) < 1e-4

    on_forks(4, tmp_path, scenario)


def test_a_mask_that_did_not_fit_one_request_spares_the_next_one_s_dense_steps(tmp_path):
    model, make_inputs = wan()
    first, second = (make_inputs(3, 5, 7) | {"timestep": torch.full((2,), t)} for t in (900, 500))
    small = seqweave.masks.sliding_tile((2, 2, 2), (2, 2, 2), [(1, 1, 1)])

    def scenario(_rank):
        schedule = seqweave.Schedule(small, dense_steps=1)
        parallel = seqweave.parallelize(copy.deepcopy(model), mask=schedule)
        for _ in range(2):
            assert error(parallel(**first).sample, model(**first).sample) < 1e-4
            with pytest.raises(seqweave.ArgumentError, match="mask is for 8 tokens"):
                parallel(**second)

    on_forks(1, tmp_path, scenario)


def test_the_drop_ins_find_their_group(tmp_path):
    tensors = qkv(64)

    def attends_with(members):
        own = [x.chunk(members.size(), 1)[members.rank()] for x in tensors]
        outs = [None] * members.size()
        dist.all_gather_object(outs, compat.LongContextAttention()(*own), group=members)
        check(torch.cat(outs, 1), *tensors)

    def scenario(rank):
        attends_with(dist.group.WORLD)
        with pytest.raises(seqweave.Error, match="ranks disagree"):
            compat.LongContextAttention()(*tensors, softmax_scale=1.0 + rank)
        with pytest.raises(seqweave.GroupError, match="takes no more calls"):
            attends_with(dist.group.WORLD)
        compat.set_group(None)
        attends_with(dist.group.WORLD)

        neighbours, _ = dist.new_subgroups(2)
        compat.set_seq_parallel_pg(1, 2, rank, 4)
        attends_with(neighbours)
        compat.set_group(None)

        groups = types.SimpleNamespace(ULYSSES_PG=neighbours, RING_PG=dist.new_subgroups(1)[0])
        sys.modules["yunchang.globals"] = types.SimpleNamespace(PROCESS_GROUP=groups)
        with pytest.raises(seqweave.ArgumentError, match="span 2 of 4 ranks"):
            attends_with(neighbours)

        alternate, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
        sys.modules["xfuser.core.distributed.parallel_state"] = types.SimpleNamespace(
            model_parallel_is_initialized=lambda: True,
            get_sp_group=lambda: types.SimpleNamespace(device_group=alternate),
        )
        attends_with(alternate)

    on_forks(4, tmp_path, scenario)


def frames_of(path):
    import imageio.v2 as imageio

    with imageio.get_reader(path) as reader:
        return np.stack(list(reader.iter_data())).astype(float)


def test_the_example_makes_the_video_of_an_unpatched_pipeline(tmp_path):
    for module in ("accelerate", "imageio_ffmpeg"):
        pytest.importorskip(module, reason=f"needs {module}, which is not installed")
    example = runpy.run_path(str(EXAMPLE))
    pipe = example["tiny_pipeline"]()
    pipe.save_pretrained(tmp_path / "model")
    video = pipe("a fox", generator=torch.Generator().manual_seed(0), **example["TINY_SIZE"])
    example["export_to_video"](video.frames[0], str(tmp_path / "expected.mp4"), fps=16)
    sources = {
        "tiny": "--tiny --sparsity top-k --dense-steps 3",
        "folder": f"--model {tmp_path}/model --height 80 --width 112 --frames 9 --steps 3",
    }

    def scenario(_rank):
        # The ranks have met already, and stay together for both runs.
        dist.init_process_group = dist.destroy_process_group = lambda *_: None
        torch.cuda.is_available = lambda: False
        for name, source in sources.items():
            sys.argv[1:] = [*source.split(), "--prompt=a fox", f"--output={tmp_path}/{name}.mp4"]
            example["main"]()

    on_forks(2, tmp_path, scenario)
    expected = frames_of(tmp_path / "expected.mp4")
    for name in sources:
        made = frames_of(tmp_path / f"{name}.mp4")
        assert made.shape == (9, 80, 112, 3)
        assert np.abs(made - expected).mean() < 1 < 0.1 * expected.std()
