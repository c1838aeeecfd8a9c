"""Which mask each layer of a model has at each denoising step."""

import functools
import os
from collections.abc import Callable, Sequence

from seqweave import _arguments, _windows_file
from seqweave._block_mask import BlockMask
from seqweave._dynamic import Predictor
from seqweave._errors import ArgumentError
from seqweave.masks import sliding_tile

Grid = tuple[int, int, int]
LayerMask = BlockMask | Predictor | None

_A_MASK = "a BlockMask, masks.TopK, masks.TopP or None"


class Schedule:
    """The masks of a model by step and layer, for `parallelize`.

    Args:
        mask: the mask of every sparse layer, or a function that makes it from the (t, h, w) grid of
            tokens, so that it follows the size of each request.
        dense_steps: how many first steps of each request are dense.
        dense_layers: how many first layers are dense at every step.
    """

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
        self._needs_step = self._dense_steps > 0
        self._layers: int | None = None
        self._foreseeable_steps = range(self._dense_steps, self._dense_steps + 1)
        self._choose: Callable[[Grid, int, int], object]
        if callable(mask):
            make = functools.lru_cache(maxsize=8)(mask)
            self._choose = lambda grid, _step, _layer: make(grid)
        elif isinstance(mask, LayerMask):
            self._choose = lambda _grid, _step, _layer: mask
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

        @functools.lru_cache(maxsize=128)
        def make(grid: Grid, windows: tuple[_windows_file.Window, ...]) -> BlockMask | None:
            narrowest = map(min, zip(*windows, strict=True))
            if all(n * side >= size for n, side, size in zip(narrowest, sides, grid, strict=True)):
                return None
            return sliding_tile(grid, sides, windows)

        def choose(grid: Grid, step: int, layer: int) -> BlockMask | None:
            if step >= len(table):
                raise ArgumentError(
                    f"the request has reached step {step}; expected at most the {len(table)} steps "
                    f"of {os.fspath(path)!r}"
                )
            return make(grid, table[step][layer])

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
                masks[layer] = mask
        return masks


def _count(name: str, value: object) -> int:
    count = _arguments.integer(name, value)
    if count < 0:
        _arguments.refuse(name, value, "0 or more")
    return count
