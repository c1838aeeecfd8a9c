"""Joins the ranks' shards of a tensor.

The bytes travel as the values of an attention call in which every query sees exactly one key. They
so take the group's transport, stream order and fault handling, whichever those are.
"""

import functools
import zlib

import torch

from seqweave import _arguments, _call, _core
from seqweave._block_mask import BlockMask
from seqweave._errors import ArgumentError
from seqweave._placement import Placement, tokens_by_rank

_BLOCK = 128
# A score that leads by this much leaves the other keys a weight of exactly 0.
_LEAD = 1000


class Shards:
    """Where a placement's tokens lie once every shard is padded to the longest."""

    def __init__(self, placement: Placement, device: torch.device) -> None:
        held = tokens_by_rank(placement)
        self.sizes = [len(indices) for indices in held]
        self.longest = max(self.sizes)
        rows = torch.empty(placement.tokens, dtype=torch.int64, device="cpu")
        for rank, indices in enumerate(held):
            rows[indices] = torch.arange(len(indices), device="cpu") + rank * self.longest
        self.rows = rows.to(device)
        self.checksum = zlib.crc32(placement.__getstate__().encode())


_shards = functools.lru_cache(maxsize=16)(Shards)


def checked_shards(
    x: object, placement: object, dim: object, rank: int, ranks: int, device: torch.device
) -> Shards:
    x = _arguments.instance("x", x, torch.Tensor)
    placement = _arguments.instance("placement", placement, Placement)
    dim = _arguments.integer("dim", dim)
    if placement.ranks != ranks:
        _arguments.refuse("placement", placement, f"one for the group's {ranks} ranks")
    if x.device != device or x.layout != torch.strided:
        _arguments.refuse("x", x, f"a strided tensor on the group's device, {device}")
    shards = _shards(placement, device)
    if not -x.ndim <= dim < x.ndim or x.shape[dim] != shards.sizes[rank]:
        _arguments.refuse("x", x, f"rank {rank}'s {shards.sizes[rank]} tokens in dimension {dim}")
    return shards


def gather(group: _core.Group, x: torch.Tensor, shards: Shards, dim: int) -> torch.Tensor:
    ranks = len(shards.sizes)
    mine = x.detach().movedim(dim, 0)
    padded = mine.new_zeros(shards.longest, *mine.shape[1:])
    padded[: len(mine)] = mine
    if ranks > 1:
        layout = zlib.crc32(f"{padded.shape} {x.dtype}".encode(), shards.checksum)
        parts = _all_gather(group, padded.view(-1).view(torch.uint8), ranks, layout)
        if padded.numel() == 0:
            padded = padded.new_empty(ranks * shards.longest, *mine.shape[1:])
        else:
            padded = parts.view(x.dtype).view(-1, *mine.shape[1:])
    return padded.movedim(0, dim).index_select(dim, shards.rows)


def _all_gather(group: _core.Group, mine: torch.Tensor, ranks: int, layout: int) -> torch.Tensor:
    """Every rank's bytes in rank order. Head `h` carries those of rank `h`, one to an element."""
    blocks = max(1, -(-len(mine) // _BLOCK**2))
    values = torch.zeros(blocks * _BLOCK**2, dtype=torch.bfloat16, device=mine.device)
    values[: len(mine)] = mine
    one_hot = torch.eye(_BLOCK, dtype=values.dtype, device=mine.device).repeat(blocks, 1)
    keys, values = (x.view(1, -1, 1, _BLOCK).expand(-1, -1, ranks, -1) for x in (one_hot, values))
    # The core compares the ranks' scales, and so their layouts.
    scale = _LEAD + layout % 2**20
    operands = _call.Operands(keys, keys, values, valid=None, return_lse=False)
    options = _call.options(mine, _mask(ranks, blocks), scale, strategy="demand")
    options.keep_stats = True
    try:
        group.attention(operands.core, options)
    except ArgumentError as error:
        if "ranks disagree" not in str(error):
            raise
        raise ArgumentError(
            "ranks disagree on gather's placement, on the type or other dimensions of x, or on "
            "which call comes next; expected the same on all"
        ) from error
    # A call that failed leaves NaN, and bytes of 255 are NaN again in every floating type.
    parts = operands.out[0].transpose(0, 1).nan_to_num(255).to(torch.uint8).reshape(ranks, -1)
    return parts[:, : len(mine)].flatten()


@functools.lru_cache(maxsize=16)
def _mask(ranks: int, blocks: int) -> BlockMask:
    """In head `h`, block `i` of every rank's queries sees block `i` of rank `h`'s keys."""
    columns = torch.arange(ranks * blocks, device="cpu").view(1, ranks, blocks).repeat(1, 1, ranks)
    return BlockMask.from_indices(columns[..., None], torch.ones_like(columns), _BLOCK)
