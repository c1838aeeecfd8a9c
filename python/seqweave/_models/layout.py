"""Chooses which tokens of a model each rank holds."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from seqweave._block_mask import BlockMask
from seqweave._errors import ArgumentError
from seqweave._placement import Placement, place
from seqweave._schedule import Grid, LayerMask


@dataclasses.dataclass(frozen=True)
class Layout:
    placement: Placement
    indices: torch.Tensor
    """This rank's tokens, on its device."""


def choose_placement(
    masks: Sequence[LayerMask], tokens: int, ranks: int, leading: int
) -> Placement:
    """A rank's tokens that are among the model's first `leading` come before its others."""
    if tokens < ranks:
        raise ArgumentError(
            f"hidden_states has {tokens} tokens; expected at least one for each of {ranks} ranks"
        )
    static = [mask if isinstance(mask, BlockMask) else None for mask in masks]
    if not any(static):
        return Placement.contiguous(tokens, ranks)
    placement = place(static, ranks, tokens=tokens)
    held = [placement.indices(rank) for rank in range(ranks)]
    if leading == 0 and all(map(len, held)):
        return placement
    order = torch.cat(held)
    runs = _runs_of(order, ranks)
    held = [runs.indices(rank) for rank in range(ranks)]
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
