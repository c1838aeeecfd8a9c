"""Attention over several ranks."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch

from seqweave import _arguments, _bootstrap, _call, _core, _gather
from seqweave._dynamic import PredictedRows, Predictor, Rows
from seqweave._errors import GroupError
from seqweave._gloo import GlooMessenger
from seqweave._placement import Placement
from seqweave._topology import Topology, core_topology

DeviceLike = torch.device | str | int


@dataclasses.dataclass(frozen=True)
class Stats:
    """One rank's part in a call."""

    strategy: str
    transport: str
    kernel: str
    bytes_sent: int
    bytes_received: int
    workspace_bytes: int
    """The arena on the rank's device."""
    staging_bytes: int
    """Pinned host memory."""
    flops: int
    """Over the query-key pairs that a static mask keeps; 0 with a dynamic one."""


def _settings(
    transport: object, kernel: object, timeout: object, topology: object
) -> tuple[str, str, float, _core.Topology | None]:
    return (
        _arguments.instance("transport", transport, str),
        _arguments.instance("kernel", kernel, str),
        _arguments.real("timeout", timeout),
        core_topology(topology),
    )


class Group:
    """One rank of a group, on one node or several.

    Every rank makes the same calls in the same order. When a call raises on one rank, the others
    raise too, and the group takes no more calls.

    Args:
        process_group: any torch.distributed group, on any backend; the world by default. It is
            used only while the group is being made.
        device: by default the current CUDA device, or the CPU where there is none.
        transport: "auto"; within a node "shm" (CPU), "ipc" (peer copies) or "staged" (through host
            memory); between nodes "nccl" or "nvshmem"; or one of each, as in "staged+nccl".
        timeout: the seconds that a rank waits for another.
        kernel: "auto", "sm90", "sm80" or "cpu".
        topology: what plans are timed on to choose among them; detected by default.
        node: by default a node is a host. Given on every rank, equal labels form one node.
    """

    def __init__(
        self,
        process_group: "torch.distributed.ProcessGroup | None" = None,
        *,
        device: DeviceLike | None = None,
        transport: str = "auto",
        timeout: float = 60.0,
        kernel: str = "auto",
        topology: Topology | None = None,
        node: int | None = None,
    ) -> None:
        members = _bootstrap.resolve(process_group)
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        with _bootstrap.refusing_together(members):
            ordinal = _arguments.device_ordinal("device", device)
            label = None if node is None else _arguments.integer("node", node)
            settings = _settings(transport, kernel, timeout, topology)
        self._core = _core.join_group(
            members.rank(),
            members.size(),
            _bootstrap.byte_gatherer(members, ordinal),
            lambda: GlooMessenger(members, timeout),
            label,
            ordinal,
            *settings,
        )
        # Peers on other nodes take a process that ends without closing for one that has died.
        weakref.finalize(self, self._core.close)

    @classmethod
    def local(
        cls,
        devices: Sequence[DeviceLike],
        *,
        transport: str = "auto",
        timeout: float = 60.0,
        kernel: str = "auto",
        topology: Topology | None = None,
        nodes: Sequence[int] | None = None,
    ) -> list["Group"]:
        """One rank for each device, each to be called from its own thread of this process.

        A GPU that is named several times has its multiprocessors divided between those ranks.
        `nodes`, a label for each rank, gives them the plans of several nodes; their bytes still go
        through memory.
        """
        listed = _arguments.entries("devices", devices, "a list with a device for each rank")
        ordinals = [
            _arguments.device_ordinal(f"devices[{rank}]", one) for rank, one in enumerate(listed)
        ]
        labels = (
            [] if nodes is None else _arguments.entries("nodes", nodes, "a label for each rank")
        )
        labels = [_arguments.integer(f"nodes[{rank}]", one) for rank, one in enumerate(labels)]
        groups = []
        for core in _core.local_groups(
            ordinals, labels, *_settings(transport, kernel, timeout, topology)
        ):
            group = cls.__new__(cls)
            group._core = core
            groups.append(group)
        return groups

    @property
    def rank(self) -> int:
        return self._core.rank

    @property
    def size(self) -> int:
        return self._core.size

    @property
    def device(self) -> torch.device:
        ordinal = self._core.ordinal
        return torch.device("cpu") if ordinal < 0 else torch.device("cuda", ordinal)

    @property
    def topology(self) -> Topology:
        """As detected, unless one was given. The same on every rank."""
        return Topology(self._core.topology())

    def attention(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        *,
        mask: _call.Mask | None = None,
        placement: Placement | None = None,
        key_valid: torch.Tensor | None = None,
        scale: float | None = None,
        strategy: str = "auto",
        return_lse: bool = False,
        overlap: bool = True,
        ulysses_degree: int | None = None,
        ring_degree: int | None = None,
        wire: str | None = None,
    ) -> Any:
        """This rank's rows of `seqweave.attention` over the tokens of all ranks.

        Each rank passes its own tokens. Without a `placement` they are consecutive runs in rank
        order, of any sizes. `key_valid` is for this rank's tokens; `mask` is for all.
        `strategy` is "auto", "ring", "ulysses", "demand", "hybrid", "usp", "topology" or "torus".
        For the last three, `ulysses_degree` or `ring_degree` overrides the mesh; their product is
        the number of ranks. `overlap=False` keeps transfers and kernels apart, to measure what
        their overlap gains. `wire="fp8"` sends Q, K and V at half the size, and loses precision.
        """
        settings = (strategy, overlap, ulysses_degree, ring_degree, wire)
        if _call.is_traced(mask):
            return self._trace(
                (q, k, v), key_valid, None, mask, placement, scale, *settings, return_lse
            )
        try:
            operands = _call.Operands(q, k, v, key_valid, return_lse)
            options = _call.options(q, mask, scale, placement, *settings)
        except BaseException as error:
            self._abort(error)
            raise
        self._core.attention(operands.core, options)
        return operands.results()

    def joint_attention(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        text_q: torch.Tensor,
        text_k: torch.Tensor,
        text_v: torch.Tensor,
        *,
        text_valid: torch.Tensor | None = None,
        mask: _call.Mask | None = None,
        placement: Placement | None = None,
        key_valid: torch.Tensor | None = None,
        scale: float | None = None,
        strategy: str = "auto",
        return_lse: bool = False,
        overlap: bool = True,
        ulysses_degree: int | None = None,
        ring_degree: int | None = None,
        wire: str | None = None,
    ) -> Any:
        """Like `attention`, with text tokens that every rank holds and that are counted once.

        The text is dense both ways and outside the mask. `text_valid` is bool
        [batch, text tokens].

        Returns:
            `(out, text_out)`, or `(out, text_out, lse, text_lse)`. Every rank gets all of the
            text's results, with the same bits.
        """
        settings = (strategy, overlap, ulysses_degree, ring_degree, wire)
        if _call.is_traced(mask):
            tensors = (q, k, v, text_q, text_k, text_v)
            return self._trace(
                tensors, key_valid, text_valid, mask, placement, scale, *settings, return_lse
            )
        try:
            operands = _call.Operands(q, k, v, key_valid, return_lse)
            text = _call.Operands(text_q, text_k, text_v, text_valid, return_lse, "text_")
            options = _call.options(q, mask, scale, placement, *settings)
        except BaseException as error:
            self._abort(error)
            raise
        self._core.joint_attention(operands.core, text.core, options)
        if return_lse:
            return operands.out, text.out, operands.lse, text.lse
        return operands.out, text.out

    def _trace(
        self,
        tensors: tuple[torch.Tensor, ...],
        key_valid: torch.Tensor | None,
        text_valid: torch.Tensor | None,
        mask: object,
        placement: object,
        *settings: object,
    ) -> Any:
        from seqweave import _ops

        operands = (_ops.detached(*tensors), key_valid, text_valid)
        handles = (_ops.handle(mask), _ops.handle(placement))
        return _ops.results(
            _ops.in_turn(_ops.group_attention, _ops.handle(self), *operands, *handles, *settings)
        )

    def gather(self, x: torch.Tensor, placement: Placement, dim: int = 1) -> torch.Tensor:
        """The inverse of `placement.shard`: every rank gets all tokens, in the model's order.

        `x` has any type and arrives bit for bit, on the current stream. This is meant for a model's
        output: it moves four times the bytes of a plain all-gather.
        """
        if torch.compiler.is_dynamo_compiling():
            from seqweave import _ops

            placed = _ops.handle(placement)
            whole = _ops.in_turn(
                _ops.gather, _ops.handle(self), x.detach(), placed, _ops.tokens_of(placed), dim
            )
            return cast(torch.Tensor, whole)
        with self._failing_together():
            shards = _gather.checked_shards(x, placement, dim, self.rank, self.size, self.device)
            return _gather.gather(self._core, x, shards, dim)

    def predict(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        mask: Predictor,
        *,
        placement: Placement | None = None,
        key_valid: torch.Tensor | None = None,
        scale: float | None = None,
    ) -> Rows:
        """Starts choosing blocks as soon as Q and K exist. Pass the result as a call's `mask`.

        That call must have the same `placement`. On a GPU the prediction runs on a side stream,
        beside what the caller enqueues next, such as the V projection; `q`, `k` and `key_valid`
        must not be changed in place meanwhile.
        """
        device = self.device
        kept: list[torch.Tensor] = []

        def allocate(shape: list[int]) -> object:
            batch, rows, heads, blocks = shape
            kept.append(torch.empty(batch, heads, rows, blocks, dtype=torch.bool, device=device))
            return _arguments.to_dlpack(kept[0].transpose(1, 2))

        # A collective is waited for only once, so that must happen on the caller's stream.
        with self._failing_together():
            query, key = _call.elements("q", q), _call.elements("k", k)
            valid = _call.flags("key_valid", key_valid)
        side = self._side_stream if device.type == "cuda" else None
        if side is not None:
            side.wait_stream(torch.cuda.current_stream(device))
        with contextlib.nullcontext() if side is None else torch.cuda.stream(side):
            with self._failing_together():
                _arguments.instance("mask", mask, Predictor)
                options = _call.options(q, mask, scale, placement)
            self._core.predict(query, key, valid, options, allocate)
        if side is None:
            return PredictedRows(kept[0], mask, placement, None)
        for tensor in (q, k) if key_valid is None else (q, k, key_valid):
            tensor.record_stream(side)
        return PredictedRows(kept[0], mask, placement, side.record_event())

    @functools.cached_property
    def _side_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device, priority=-1)  # type: ignore[no-untyped-call]

    def stats(self) -> Stats:
        """Describes the last call of `attention` or `joint_attention`."""
        stats = self._core.stats()
        return Stats(*(getattr(stats, field.name) for field in dataclasses.fields(Stats)))

    def release_memory(self) -> None:
        """Frees the workspace and the cached plans. Every rank must call it."""
        self._core.release_memory()

    def close(self) -> None:
        """Waits for this rank's enqueued work and frees everything."""
        self._core.close()

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _abort(self, error: BaseException) -> None:
        self._core.abort(str(error) or type(error).__name__)

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        """Or else the others would wait for this rank, and take its next call for this one."""
        try:
            yield
        except GroupError:
            # The group knows of it, or belongs to another process.
            raise
        except BaseException as error:
            self._abort(error)
            raise
