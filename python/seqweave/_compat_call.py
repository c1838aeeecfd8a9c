"""Finds the group of a drop-in, whose arguments name none, and attends on it."""

import sys
import threading

import torch
import torch.distributed as dist

from seqweave import _bootstrap, _xdit
from seqweave._errors import ArgumentError
from seqweave._group import Group


class _Choice:
    members: "Group | dist.ProcessGroup | None" = None


class _ThreadChoice(_Choice, threading.local):
    pass


_process_choice = _Choice()
_thread_choice = _ThreadChoice()
_made: dict[tuple["dist.ProcessGroup", torch.device], Group] = {}


def choose(members: "Group | dist.ProcessGroup | None") -> None:
    _process_choice.members = _thread_choice.members = members
    for key in [key for key in _made if key[0] is not members]:
        _made.pop(key).close()


def attend(
    tensors: list[torch.Tensor], seq_lens: torch.Tensor | None, scale: float | None
) -> list[torch.Tensor]:
    """`tensors` are q, k and v, followed by the text's if there is any."""
    group = group_on(tensors[0].device)
    if len(tensors) > 3:
        return list(group.joint_attention(*tensors, scale=scale))
    valid = None if seq_lens is None else _unpadded(group, tensors[1].shape[1], seq_lens)
    return [group.attention(*tensors, key_valid=valid, scale=scale)]


def _unpadded(group: Group, held: int, seq_lens: torch.Tensor) -> torch.Tensor | None:
    """Which of this rank's keys come before `seq_lens`; None if no rank has padding."""
    sizes = group._core.all_gather(held)
    if seq_lens.is_cpu and seq_lens.min() >= sum(sizes):
        return None
    first = sum(sizes[: group.rank])
    positions = torch.arange(first, first + held, device=group.device)
    return positions < seq_lens.to(group.device, non_blocking=True)[:, None]


def group_on(device: torch.device) -> Group:
    members = _thread_choice.members or _process_choice.members or _host_group()
    if isinstance(members, Group):
        return members
    if (members, device) not in _made:
        _made[members, device] = Group(members, device=device)
    return _made[members, device]


def _host_group() -> "dist.ProcessGroup":
    """The sequence-parallel group of the library that the program has set up, or the world."""
    xdit = _xdit.sequence_group()
    if xdit is not None:
        return _bootstrap.resolve(xdit)
    world = _bootstrap.resolve(None)
    yunchang = getattr(sys.modules.get("yunchang.globals"), "PROCESS_GROUP", None)
    if yunchang is not None and yunchang.ULYSSES_PG is not None:
        ranks = yunchang.ULYSSES_PG.size() * yunchang.RING_PG.size()
        if ranks != world.size():
            raise ArgumentError(
                f"yunchang's groups span {ranks} of {world.size()} ranks; expected "
                "set_seq_parallel_pg to be imported from seqweave.compat too"
            )
    return world
