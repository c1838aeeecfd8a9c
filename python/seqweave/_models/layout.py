"""Chooses which tokens of a model each rank holds."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import torch

from seqweave._block_mask import BlockMask
from seqweave._dynamic import has_token_order
from seqweave._errors import ArgumentError
from seqweave._group import Group
from seqweave._placement import Placement, place, tokens_by_rank
from seqweave._schedule import Grid, LayerMask, Schedule

_MOST_SIZES = 16


@dataclasses.dataclass(frozen=True)
class Layout:
    placement: Placement
    indices: torch.Tensor
    """This rank's tokens, on its device."""
    is_whole: bool
    """Whether they are all the model's, in its order."""


@dataclasses.dataclass
class _Size:
    """What is known of the requests of one size."""

    layout: Layout
    is_placed: bool
    late_masks: Sequence[LayerMask] = ()
    """Masks that came in mid-request, and place the tokens of the next one."""


class Layouts:
    """The first masks of a size that are static, or have a token order, place its tokens.

    Tokens never move within a request: caches such as MagCache and TeaCache carry a value for each
    token from one step to the next.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._sizes: dict[tuple[Grid, int, torch.device], _Size] = {}

    def get(
        self, group: Group, grid: Grid, leading: int, step: int, masks: Sequence[LayerMask]
    ) -> Layout:
        """`masks` are those of this step."""
        key = (grid, leading, group.device)
        if key not in self._sizes:
            if len(self._sizes) == _MOST_SIZES:
                del self._sizes[next(iter(self._sizes))]
            self._sizes[key] = self._first(group, grid, leading, masks)
        size = self._sizes[key]
        if not size.is_placed and not size.late_masks and _can_place(masks):
            size.late_masks = masks
        if size.late_masks and step == 0:
            late_masks, size.late_masks = size.late_masks, ()
            # Masks that did not fit will raise again at their own step.
            with contextlib.suppress(ArgumentError):
                size = self._sizes[key] = _lay_out(group, grid, leading, late_masks)
        return size.layout

    def _first(self, group: Group, grid: Grid, leading: int, masks: Sequence[LayerMask]) -> _Size:
        if not _can_place(masks):
            # A mask that does not suit this size is an error only at its step, which a short
            # request never reaches.
            with contextlib.suppress(Exception):
                for step in self._schedule._foreseeable_steps:
                    later = self._schedule._masks(grid, step, len(masks))
                    if _can_place(later):
                        return _lay_out(group, grid, leading, later)
        return _lay_out(group, grid, leading, masks)


def _can_place(masks: Sequence[LayerMask]) -> bool:
    return any(isinstance(mask, BlockMask) or has_token_order(mask) for mask in masks)


def _lay_out(group: Group, grid: Grid, leading: int, masks: Sequence[LayerMask]) -> _Size:
    placement = _choose_placement(masks, math.prod(grid), group, leading)
    indices = placement.indices(group.rank)
    is_whole = group.size == 1 and bool((indices.diff() > 0).all())
    return _Size(Layout(placement, indices.to(group.device), is_whole), _can_place(masks))


def _choose_placement(
    masks: Sequence[LayerMask], tokens: int, group: Group, leading: int
) -> Placement:
    """A rank's tokens that are among the model's first `leading` come before its others."""
    ranks = group.size
    if tokens < ranks:
        raise ArgumentError(
            f"hidden_states has {tokens} tokens; expected at least one for each of {ranks} ranks"
        )
    if not _can_place(masks):
        return Placement.contiguous(tokens, ranks)
    placement = place(masks, ranks, tokens=tokens, topology=group.topology if ranks > 1 else None)
    held = tokens_by_rank(placement)
    if leading == 0 and all(map(len, held)):
        return placement
    held = tokens_by_rank(_runs_of(torch.cat(held), ranks))
    return _runs_of(torch.cat([own[(own >= leading).argsort(stable=True)] for own in held]), ranks)


def _runs_of(order: torch.Tensor, ranks: int) -> Placement:
    whole = torch.ones(1, 1, 1, 1, dtype=torch.bool, device="cpu")
    carrier = BlockMask.from_dense(whole, len(order), token_order=order)
    return Placement.contiguous(len(order), ranks, carrier)


def grid_of(coordinates: torch.Tensor) -> Grid:
    """The grid whose points in raster order are `coordinates`, [tokens, 3]."""
    coordinates = coordinates.cpu().double()
    axes = [axis.unique() for axis in coordinates.T]
    frames, height, width = map(len, axes)
    fits = math.prod(map(len, axes)) == len(coordinates)
    if not fits or not torch.equal(torch.cartesian_prod(*axes), coordinates):
        raise ArgumentError(
            f"mask depends on the grid of tokens, but this request's {len(coordinates)} are not "
            "one grid in raster order; expected a BlockMask or a predictor for such a request"
        )
    return frames, height, width
