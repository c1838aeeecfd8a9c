"""Which grids of tokens a parallelised model takes, if its mask was made for one."""

import copy

import pytest

import seqweave
from support import local_groups, tile_windows
from tiny_models import FAMILIES, DenseMasks, assert_same, calling, parallel, wan

TILE = (2, 2, 2)
WINDOWS = [(1, 3, 1), (3, 1, 1), (1, 1, 3)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("duplicate", [lambda mask: mask, copy.deepcopy])
def test_a_landscape_mask_refuses_a_portrait_request(family, duplicate):
    model, make_inputs = FAMILIES[family]()
    mask = duplicate(seqweave.masks.sliding_tile((2, 4, 8), TILE, WINDOWS))
    with local_groups("cpu", 1) as (group,):
        seqweave.parallelize(model, group, mask=mask)
        with pytest.raises(seqweave.ArgumentError, match=r"of \(2, 4, 8\) .*'s \(2, 8, 4\)"):
            model(**make_inputs(2, 8, 4))


def test_a_schedule_pickled_without_the_check_of_grids_runs():
    model, make_inputs = FAMILIES["flux"]()
    schedule = seqweave.Schedule(None)
    del vars(schedule)["_checks_grid"]
    call = calling(make_inputs(2, 8, 4))
    with parallel(model, 1, mask=copy.deepcopy(schedule)) as run:
        assert_same(run(call), call(model))


@pytest.mark.parametrize("made_for", [(2, 1, 32), (1, 16, 4), (1, 1, 64)])
def test_a_mask_may_join_axes_of_the_grid(made_for):
    model, make_inputs = wan()
    call = calling(make_inputs(2, 8, 4))
    with DenseMasks(model, (2, 8, 4), lambda *_: tile_windows(made_for, TILE, WINDOWS)):
        expected = call(model)
    with parallel(model, 2, mask=seqweave.masks.sliding_tile(made_for, TILE, WINDOWS)) as run:
        assert_same(run(call), expected)


def test_a_radial_mask_fits_any_shape_of_frame_but_not_other_frames():
    model, make_inputs = wan()
    call = calling(make_inputs(4, 8, 4))
    with parallel(model, 1, mask=lambda grid: seqweave.masks.radial(grid, 1, block_size=8)) as run:
        (expected,) = run(call)
    with parallel(model, 1, mask=seqweave.masks.radial((4, 4, 8), 1, block_size=8)) as run:
        assert_same(run(call), expected)
        with pytest.raises(seqweave.ArgumentError, match=r"this request's \(8, 4, 4\)"):
            run(calling(make_inputs(8, 4, 4)))
