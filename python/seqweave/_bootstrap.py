"""Lets the ranks of a torch.distributed group meet."""

import contextlib
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from seqweave import _arguments, _core
from seqweave._errors import ArgumentError


def resolve(process_group: object) -> dist.ProcessGroup:
    if process_group is not None:
        if not isinstance(process_group, dist.ProcessGroup):
            _arguments.refuse("process_group", process_group, "a group that this process is in")
        return process_group
    if dist.group.WORLD is None:
        raise ArgumentError(
            "process_group is None and torch.distributed is not initialised; expected a call of "
            "torch.distributed.init_process_group first, or Group.local for ranks in one process"
        )
    return dist.group.WORLD


def byte_gatherer(process_group: dist.ProcessGroup, ordinal: int) -> Callable[[bytes], bytes]:
    def all_gather(mine: bytes) -> bytes:
        parts = [b""] * process_group.size()
        # NCCL carries objects through the current device.
        usable = 0 <= ordinal < torch.cuda.device_count()
        with torch.cuda.device(ordinal) if usable else contextlib.nullcontext():
            dist.all_gather_object(parts, mine, group=process_group)
        return b"".join(parts)

    return all_gather


@contextlib.contextmanager
def refusing_together(process_group: dist.ProcessGroup) -> Iterator[None]:
    """If the body raises, so do the other ranks, who are waiting for this one to join."""
    try:
        yield
    except Exception as error:
        gather = byte_gatherer(process_group, -1)
        _core.decline_group(process_group.rank(), process_group.size(), gather, str(error))
        raise
