"""Masks that exist only on the device, and may change with every call."""

from typing import TYPE_CHECKING, Any

import torch

from seqweave import _arguments, _core
from seqweave._arguments import Array
from seqweave._core import BlockGrid, DensityRange

if TYPE_CHECKING:
    from seqweave._placement import Placement

BlockSize = int | tuple[int, int]
_GridState = tuple[tuple[int, int], torch.Tensor | None]


def _grid(block_size: object, token_order: object) -> BlockGrid:
    query, key = _arguments.block_sizes(block_size)
    return BlockGrid(query, key, _arguments.token_order(token_order))


def _grid_state(grid: BlockGrid) -> _GridState:
    order = _arguments.indices(grid.token_order())
    return (grid.query_block_size, grid.key_block_size), order if len(order) else None


def _density(value: object) -> DensityRange:
    if value is None:
        return DensityRange()
    if not isinstance(value, tuple | list):
        value = (value, value)
    if len(value) != 2:
        _arguments.refuse("density", value, "a number, or (least, most)")
    return DensityRange(*(_arguments.real("density", bound) for bound in value))


class Predictor:
    """Chooses blocks inside the call, by the product of each block's mean query and mean key."""

    _core: _core.Predictor

    @property
    def _grid(self) -> BlockGrid:
        return self._core.grid

    def __getstate__(self) -> tuple[float, _GridState]:
        return self._core.share, _grid_state(self._grid)

    def __setstate__(self, state: tuple[float, _GridState]) -> None:
        make = _core.top_k if isinstance(self, TopK) else _core.top_p
        self._core = make(state[0], _grid(*state[1]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._core.share})"


class TopK(Predictor):
    """Each block of queries keeps its best `ceil(density * key blocks)` blocks of keys.

    Blocks follow the model's order, or `token_order`: the model-order token at each position.
    """

    def __init__(
        self,
        density: float,
        block_size: BlockSize = 128,
        *,
        token_order: Array | None = None,
    ) -> None:
        self._core = _core.top_k(
            _arguments.real("density", density), _grid(block_size, token_order)
        )


class TopP(Predictor):
    """Each block of queries keeps the fewest best blocks of keys whose softmax mass reaches `p`.

    Blocks follow the model's order, or `token_order`: the model-order token at each position.
    """

    def __init__(
        self, p: float, block_size: BlockSize = 128, *, token_order: Array | None = None
    ) -> None:
        self._core = _core.top_p(_arguments.real("p", p), _grid(block_size, token_order))


class Rows:
    """This rank's rows of a mask, on its device: the caller's own, or from `Group.predict`.

    `keep` is bool [batch or 1, heads or 1, rows, key blocks], with a row for each block of queries
    of which the rank holds a token, in order. It is read in stream order, never by the host.

    `density` is the share of its blocks that each head is expected to keep, or `(least, most)` if
    heads differ. It is the same on every rank, and a quarter by default. It decides which plan is
    taken as the fastest, and never which blocks count.
    """

    def __init__(
        self,
        keep: torch.Tensor,
        block_size: BlockSize = 128,
        *,
        token_order: Array | None = None,
        density: float | tuple[float, float] | None = None,
    ) -> None:
        axes = ("batch or 1", "heads or 1", "rows", "key blocks")
        self._keep = _arguments.tensor("keep", keep, axes, (torch.bool,))
        self._grid = _grid(block_size, token_order)
        self._density = _density(density)

    @property
    def keep(self) -> torch.Tensor:
        """The rows, for use on the current stream."""
        return self._keep

    def __getstate__(self) -> tuple[Any, ...]:
        return self.keep, _grid_state(self._grid), (self._density.least, self._density.most)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._keep, self._grid = state[0], _grid(*state[1])
        # Older pickles have no density.
        self._density = _density(state[2] if len(state) > 2 else None)


class PredictedRows(Rows):
    """Those of `Group.predict`, which a side stream may still be writing."""

    def __init__(
        self,
        keep: torch.Tensor,
        predictor: Predictor,
        placement: "Placement | None",
        ready: torch.cuda.Event | None,
    ) -> None:
        self._keep, self._grid, self._density = keep, predictor._grid, predictor._core.density
        self._placement, self._ready = placement, ready

    @property
    def keep(self) -> torch.Tensor:
        if self._ready is not None:
            stream = torch.cuda.current_stream(self._keep.device)
            stream.wait_event(self._ready)
            self._keep.record_stream(stream)
        return self._keep

    def __getstate__(self) -> tuple[Any, ...]:
        keep, grid, density = super().__getstate__()
        return keep, grid, self._placement, density

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:2] + state[3:])
        self._placement, self._ready = state[2], None


DynamicMask = Predictor | Rows


def has_token_order(mask: object) -> bool:
    """Whether it is a dynamic mask with an order of its own."""
    return isinstance(mask, DynamicMask) and bool(mask._grid.token_order())
