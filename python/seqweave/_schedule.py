"""Which mask each layer of a model has at each denoising step."""

import functools
import math
import os
from collections.abc import Callable, Sequence

from seqweave import _arguments, _windows_file
from seqweave._block_mask import BlockMask
from seqweave._dynamic import Predictor
from seqweave._errors import ArgumentError
from seqweave.masks import sliding_tile

Grid = tuple[int, int, int]
LayerMask = BlockMask | Predictor | None
_Windows = tuple[_windows_file.Window, ...]

_A_MASK = "a BlockMask, masks.TopK, masks.TopP or None"


class Schedule:
    """The masks of a model by step and layer, for `parallelize`.

    Args:
        mask: the mask of every sparse layer, or a function that makes it from the (t, h, w) grid of
            tokens, so that it follows the size of each request.
        dense_steps: how many first steps of each request are dense.
        dense_layers: how many first layers are dense at every step.
    """

    _checks_grid = False  # A pickled schedule may lack it.

    def __init__(
        self,
        mask: LayerMask | Callable[[Grid], LayerMask],
        *,
        dense_steps: int = 0,
        dense_layers: int = 0,
    ) -> None:
        self._dense_steps = _count("dense_steps", dense_steps)
        self._dense_layers = _count("dense_layers", dense_layers)
        self._needs_grid = callable(mask)
        self._checks_grid = _grid_made_for(mask) is not None
        self._needs_step = self._dense_steps > 0
        self._layers: int | None = None
        self._foreseeable_steps = range(self._dense_steps, self._dense_steps + 1)
        self._choose: Callable[[Grid, int, int], object]
        if callable(mask):
            self._choose = _ByGrid(mask)
        elif isinstance(mask, LayerMask):
            self._choose = functools.partial(_always, mask)
        else:
            _arguments.refuse("mask", mask, f"{_A_MASK}, or a function of the grid that makes one")

    @staticmethod
    def from_function(
        choose: Callable[[Grid, int, int], LayerMask],
        *,
        dense_steps: int = 0,
        dense_layers: int = 0,
    ) -> "Schedule":
        """`choose(grid, step, layer)` gives each mask, or None for dense; alike on every rank."""
        if not callable(choose):
            _arguments.refuse("choose", choose, "a function of (grid, step, layer)")
        schedule = Schedule(None, dense_steps=dense_steps, dense_layers=dense_layers)
        schedule._choose = choose
        schedule._needs_grid = schedule._needs_step = True
        # The function may draw on what earlier steps have computed.
        schedule._foreseeable_steps = range(0)
        return schedule

    @staticmethod
    def from_windows(
        path: str | os.PathLike[str],
        tile: Sequence[int] = (6, 8, 8),
        *,
        dense_steps: int = 0,
        dense_layers: int = 0,
    ) -> "Schedule":
        """Sliding-tile windows from a JSON file of `"step_layer_head": [t, h, w]`, in tiles."""
        sides = _arguments.integers("tile", tile, 3)
        if min(sides) < 1:
            _arguments.refuse("tile", tile, "three positive integers")
        table = _windows_file.read(path)
        choose = _ByWindows(table, sides, os.fspath(path))
        schedule = Schedule.from_function(
            choose, dense_steps=dense_steps, dense_layers=dense_layers
        )
        schedule._layers = len(table[0])
        schedule._foreseeable_steps = range(schedule._dense_steps, len(table))
        return schedule

    def _masks(self, grid: Grid, step: int, layers: int) -> list[LayerMask]:
        masks: list[LayerMask] = [None] * layers
        if step >= self._dense_steps:
            for layer in range(self._dense_layers, layers):
                mask = self._choose(grid, step, layer)
                if not isinstance(mask, LayerMask):
                    _arguments.refuse(f"the mask of step {step}, layer {layer}", mask, _A_MASK)
                _check_grid(mask, grid)
                masks[layer] = mask
        return masks


def _grid_made_for(mask: object) -> list[int] | None:
    return mask._core.grid if isinstance(mask, BlockMask) else None


def _check_grid(mask: LayerMask, grid: Grid) -> None:
    """A portrait request has as many tokens as a landscape one, so attention cannot notice.

    The mask may join axes of the request's grid, or cut them further.
    """
    made_for = _grid_made_for(mask)
    tokens = math.prod(grid)
    if made_for is None or math.prod(made_for) != tokens:
        return
    own, wanted = ({1, width, height * width, tokens} for _, height, width in (made_for, grid))
    if not (own <= wanted or wanted <= own):
        raise ArgumentError(
            f"mask was made for a grid of {tuple(made_for)} tokens; expected this request's "
            f"{grid}, or a function of the grid that makes the mask"
        )


# Closures would be shorter than these, but could not be pickled for another process.
def _always(mask: LayerMask, _grid: Grid, _step: int, _layer: int) -> LayerMask:
    return mask


class _ByGrid:
    def __init__(self, make: Callable[[Grid], LayerMask]) -> None:
        self._make = functools.lru_cache(maxsize=8)(make)

    def __call__(self, grid: Grid, _step: int, _layer: int) -> LayerMask:
        return self._make(grid)

    def __reduce__(self) -> tuple[object, ...]:
        return _ByGrid, (self._make.__wrapped__,)

    def __deepcopy__(self, _memo: object) -> "_ByGrid":
        """The function may be a method of something that cannot be copied."""
        return self


class _ByWindows:
    def __init__(self, table: list[list[_Windows]], tile: list[int], path: str) -> None:
        self._table, self._tile, self._path = table, tile, path
        self._make = functools.lru_cache(maxsize=128)(functools.partial(_sliding_tiles, tile))

    def __call__(self, grid: Grid, step: int, layer: int) -> BlockMask | None:
        if step >= len(self._table):
            raise ArgumentError(
                f"the request has reached step {step}; expected at most the {len(self._table)} "
                f"steps of {self._path!r}"
            )
        return self._make(grid, self._table[step][layer])

    def __reduce__(self) -> tuple[object, ...]:
        return _ByWindows, (self._table, self._tile, self._path)


def _sliding_tiles(tile: list[int], grid: Grid, windows: _Windows) -> BlockMask | None:
    """None if every window covers the grid."""
    narrowest = map(min, zip(*windows, strict=True))
    if all(n * side >= size for n, side, size in zip(narrowest, tile, grid, strict=True)):
        return None
    return sliding_tile(grid, tile, windows)


def _count(name: str, value: object) -> int:
    count = _arguments.integer(name, value)
    if count < 0:
        _arguments.refuse(name, value, "0 or more")
    return count
