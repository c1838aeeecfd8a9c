"""What a parallelised model does at run time, outside any compiled graph."""

import contextlib
import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from seqweave import _handles
from seqweave._dynamic import Predictor, Rows
from seqweave._errors import ArgumentError, Error, GroupError
from seqweave._group import Group
from seqweave._models.layout import Layout, Layouts, grid_of
from seqweave._models.same_inputs import check_same_inputs
from seqweave._models.steps import StepCounter
from seqweave._placement import Placement
from seqweave._schedule import Grid, LayerMask, Schedule

_DIFFERENT_BLOCKS = (
    "the ranks ran different blocks of the model; expected the same on all, so a cache that skips "
    "blocks must decide from the tokens of all ranks"
)


@dataclasses.dataclass(frozen=True)
class Settings:
    members: "Group | dist.ProcessGroup"
    schedule: Schedule
    options: dict[str, Any]
    pipeline: object


@dataclasses.dataclass(frozen=True)
class _Forward:
    group: Group
    layout: Layout
    masks: list[LayerMask]
    layers_run: list[int] = dataclasses.field(default_factory=list)


class Runner:
    """Holds the group, the step and the placements. The experts of a pipeline share one."""

    def __init__(self, settings: Settings) -> None:
        self.preparations: list[Callable[[Group, Layout], None]] = []
        """Called before each forward pass; one for each transformer."""
        self._own_group: Group | None = None
        self._has_attended = False
        self.restart(settings)

    def restart(self, settings: Settings) -> None:
        self.close()
        self.schedule = settings.schedule
        self._members = settings.members
        self._options = settings.options
        self._steps = StepCounter(settings.pipeline)
        self._layouts = Layouts(settings.schedule)
        self._masks: tuple[tuple[Grid, int, int], list[LayerMask]] | None = None
        self._forward: _Forward | None = None
        self._thread: int | None = None

    def address(self, layer: int = 0) -> torch.Tensor:
        """Names a layer to an operator. As a tensor it lets all layers share one compiled graph."""
        return torch.tensor([_handles.handle(self), layer], device="cpu")

    def enter(
        self,
        shape: Sequence[int],
        coordinates: torch.Tensor | None,
        leading: int,
        layers: int,
        timestep: torch.Tensor,
        inputs: list[torch.Tensor],
    ) -> torch.Tensor:
        """Begins a forward pass, and returns this rank's tokens.

        `shape` is the grid of tokens, or any shape with as many if `coordinates` gives the grid.
        """
        self._thread = threading.get_ident()
        if self._forward is not None:
            # The last pass raised, and no hook ran: on Ctrl-C, or inside a compiled function.
            self._forward = None
            self.close()
        group = self._group(inputs[0].device)
        with self._failing_together(group):
            grid = (shape[0], shape[1], shape[2])
            if coordinates is not None and self.schedule._needs_grid:
                grid = grid_of(coordinates)
            elif coordinates is not None and self.schedule._checks_grid:
                # Tokens that are no grid take any mask of their length.
                with contextlib.suppress(ArgumentError):
                    grid = grid_of(coordinates)
            step = self._steps.step(timestep) if self.schedule._needs_step else 0
            if self._masks is None or self._masks[0] != (grid, step, layers):
                self._masks = (grid, step, layers), self.schedule._masks(grid, step, layers)
            masks = self._masks[1]
            layout = self._layouts.get(group, grid, leading, step, masks)
            if group.size > 1:
                check_same_inputs(group, _one_each(group.size), inputs)
        for prepare in self.preparations:
            prepare(group, layout)
        self._forward = _Forward(group, layout, masks)
        return layout.indices

    def predict(self, layer: int, q: torch.Tensor, k: torch.Tensor) -> Rows | None:
        """Starts the layer's predictor, if it has one."""
        forward = self._current()
        mask = forward.masks[layer]
        if not isinstance(mask, Predictor):
            return None
        with _in_step():
            return forward.group.predict(q, k, mask, placement=forward.layout.placement)

    def attend(
        self,
        layer: int,
        tensors: Sequence[torch.Tensor],
        text_valid: torch.Tensor | None,
        rows: Rows | None = None,
    ) -> list[torch.Tensor]:
        """`tensors` are q, k and v, followed by the text's if there is any."""
        forward = self._current()
        options: dict[str, Any] = {
            "mask": rows or forward.masks[layer],
            "placement": forward.layout.placement,
            **self._options,
        }
        forward.layers_run.append(layer)
        with _in_step():
            if len(tensors) == 3:
                return [forward.group.attention(*tensors, **options)]
            return list(forward.group.joint_attention(*tensors, text_valid=text_valid, **options))

    def average(self, means: torch.Tensor, tokens: int) -> torch.Tensor:
        """The means over all ranks' tokens, from those over this rank's. All get the same bits."""
        group = self._current().group
        own = torch.cat([means, means.new_ones(1)]).double() * tokens
        sums = group.gather(own[None], _one_each(group.size), dim=0).cpu().sum(0)
        return sums[:-1] / sums[-1]

    def leave(self, x: torch.Tensor) -> torch.Tensor:
        """Ends the forward pass by gathering `x`, [batch, tokens, channels]."""
        forward = self._current()
        # Layers have one shape, so ranks that ran equally many would have mixed them unnoticed.
        with _in_step():
            checksums = forward.group._core.all_gather(zlib.crc32(b"%r" % forward.layers_run))
        if len(set(checksums)) > 1:
            raise ArgumentError(_DIFFERENT_BLOCKS)
        # A cache may skip every block, but not before they have run once.
        self._has_attended |= bool(forward.layers_run)
        if not self._has_attended and (forward.group.size > 1 or any(forward.masks)):
            raise ArgumentError(
                "the model's first forward pass called none of seqweave's attention processors; "
                "expected the forward methods of diffusers' blocks, not exported or rewritten ones"
            )
        whole = forward.group.gather(x, forward.layout.placement)
        self._forward = self._thread = None
        return whole

    def give_up(self) -> None:
        """Tells the other ranks that a forward pass under way has raised."""
        if self._forward is not None:
            self._abort(self._forward.group, Error("an exception in the model"))

    def close(self) -> None:
        if self._own_group is not None:
            self._own_group.close()
            self._own_group = None

    def _current(self) -> _Forward:
        forward = self._forward
        if self._thread not in (None, threading.get_ident()):
            raise Error(
                "two threads are in one parallelised model, and the ranks could mix their "
                "requests; expected one call at a time, in the same order on every rank"
            )
        if forward is None:
            raise Error(
                "a part of a parallelised model ran outside a call of the model; expected "
                "model(...), since model.forward(...) skips the hooks that shard the tokens"
            )
        return forward

    def _group(self, device: torch.device) -> Group:
        if isinstance(self._members, Group):
            return self._members
        # Made only now, since a model may be moved or offloaded after it is parallelised.
        if self._own_group is None or self._own_group.device != device:
            self.close()
            self._own_group = Group(self._members, device=device)
        return self._own_group

    @contextlib.contextmanager
    def _failing_together(self, group: Group) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._abort(group, error)
            raise

    def _abort(self, group: Group, error: BaseException) -> None:
        self._forward = None
        group._abort(error)
        # The next request gets a new group, unless this one is the caller's.
        self.close()


@contextlib.contextmanager
def _in_step() -> Iterator[None]:
    """Names the cause when one rank leaves the model while another is still in its blocks."""
    try:
        yield
    except GroupError as error:
        if "in another collective call" not in str(error):
            raise
        raise ArgumentError(_DIFFERENT_BLOCKS) from error


@functools.cache
def _one_each(ranks: int) -> Placement:
    return Placement.contiguous(ranks, ranks)
