"""Which rank holds which tokens."""

import collections
import os
from collections.abc import Iterable

import torch

from seqweave import _arguments, _core
from seqweave._block_mask import A_MASK, BlockMask, core_mask
from seqweave._dynamic import DynamicMask
from seqweave._topology import Topology, core_topology


class Placement:
    """Which tokens each rank holds, and in what order. The same on every rank, and immutable."""

    def __init__(self, core: _core.Placement) -> None:
        self._core = _arguments.instance("core", core, _core.Placement)

    @staticmethod
    def contiguous(
        tokens: int, ranks: int, mask: BlockMask | DynamicMask | None = None
    ) -> "Placement":
        """Nearly equal consecutive runs of the mask's token order, or else of the model's."""
        counts = _arguments.integer("tokens", tokens), _arguments.integer("ranks", ranks)
        if isinstance(mask, DynamicMask):
            return Placement(_core.placement_along(*counts, mask._grid))
        return Placement(_core.contiguous_placement(*counts, core_mask(mask)))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Placement":
        """Reads a file that `save` wrote."""
        return Placement(_core.load_placement(_arguments.path(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a JSON file, which appears whole or not at all."""
        self._core.save(_arguments.path(path))

    @property
    def tokens(self) -> int:
        return self._core.tokens

    @property
    def ranks(self) -> int:
        return self._core.ranks

    def indices(self, rank: int) -> torch.Tensor:
        """The model-order tokens of that rank, as it holds them: int64, on the CPU."""
        return _arguments.indices(self._core.indices(_arguments.integer("rank", rank)))

    def shard(self, x: torch.Tensor, rank: int, dim: int = 1) -> torch.Tensor:
        """That rank's tokens of `x`, whose dimension `dim` has all tokens in the model's order."""
        x = _arguments.instance("x", x, torch.Tensor)
        dim = _arguments.integer("dim", dim)
        if not -x.ndim <= dim < x.ndim or x.shape[dim] != self.tokens:
            _arguments.refuse("x", x, f"the placement's {self.tokens} tokens in dimension {dim}")
        return x.index_select(dim, self.indices(rank).to(x.device))

    def __getstate__(self) -> str:
        return self._core.to_json()

    def __setstate__(self, state: str) -> None:
        self._core = _core.placement_from_json(state)

    def __repr__(self) -> str:
        return f"Placement(tokens={self.tokens}, ranks={self.ranks})"


def tokens_by_rank(placement: Placement) -> list[torch.Tensor]:
    return [placement.indices(rank) for rank in range(placement.ranks)]


def has_same_order(one: Placement | None, other: Placement | None) -> bool:
    """Whether their shards, end to end, are the same tokens. None stands for the model's order."""
    if one is other:
        return True
    orders = [torch.cat(tokens_by_rank(given)) for given in (one, other) if given is not None]
    if len(orders) == 1:
        orders.append(torch.arange(len(orders[0]), device="cpu"))
    return torch.equal(*orders)


def place(
    masks: BlockMask | DynamicMask | Iterable[BlockMask | DynamicMask | None] | None,
    ranks: int,
    *,
    tokens: int | None = None,
    topology: Topology | None = None,
) -> Placement:
    """Deals tokens to `ranks` so that `hybrid` and `demand` move few bytes, with work balanced.

    `masks` is one mask or all of a model's, with None for a dense layer. `tokens` is the length of
    the sequence; it is needed where the masks leave it open and their last block is short. With a
    `topology`, a byte counts by the link that it crosses.

    A dynamic mask counts as a dense layer, since its blocks are not known yet. But if those of one
    token order outnumber the static masks, the ranks get consecutive runs of that order.

    The result depends on the arguments alone, so every rank may compute it for itself.
    """
    if masks is None or isinstance(masks, BlockMask | DynamicMask):
        masks = [masks]
    listed = _arguments.entries("masks", masks, "a mask, or a list of them")
    by_order = collections.defaultdict(list)
    for index, mask in enumerate(listed):
        if isinstance(mask, DynamicMask):
            order = mask._grid.token_order()
            by_order[bytes(order)].append(mask)
            if tokens is None and order:
                tokens = len(_arguments.indices(order))
        elif not isinstance(mask, BlockMask | None):
            _arguments.refuse(f"masks[{index}]", mask, A_MASK)
    static = [mask._core if isinstance(mask, BlockMask) else None for mask in listed]
    searched = _core.place(
        static,
        _arguments.integer("ranks", ranks),
        None if tokens is None else _arguments.integer("tokens", tokens),
        core_topology(topology),
    )
    alike = max(by_order.values(), key=len, default=[])
    if len(alike) > sum(mask is not None for mask in static):
        return Placement.contiguous(searched.tokens, ranks, alike[0])
    return Placement(searched)
