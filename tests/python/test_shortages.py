"""One rank runs short of memory at any point of a call, or of file descriptors while it waits."""

import itertools
import resource
import time

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import seqweave
from processes import run_ranks
from seqweave import compat
from support import check, local_groups, qkv, start
from test_compat import no_group_is_left_chosen, xdit_class  # noqa: F401
from test_faults import working_group


class OutOfMemory(TorchDispatchMode):
    """Fails one of this thread's PyTorch operations, after letting so many pass."""

    def __init__(self, passing):
        super().__init__()
        self.left = passing

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.left -= 1
        if self.left == -1:
            raise torch.cuda.OutOfMemoryError("no memory is left")
        return operation(*arguments, **(options or {}))


def calls_on(device):
    """None of these runs an operation of its own outside seqweave."""
    own, text = qkv(64, device=device), qkv(5, device=device)
    placement, lengths = seqweave.Placement.contiguous(128, 2), torch.tensor([100])
    wide, shared = [x.float() for x in own], [x[:, :32] for x in own[1:]]
    return {
        "joint_attention": lambda group: group.joint_attention(*own, *text, return_lse=True),
        "gather": lambda group: group.gather(own[0], placement),
        "xDiT's class": lambda _: xdit_class(*own, text, "rear"),
        "USP": lambda _: compat.USP(own[0], *shared, kv_head_repeat=2),
        "Wan's function": lambda _: compat.distributed_attention(*wide, lengths),
    }


@pytest.mark.parametrize("name", calls_on("cpu"))
def test_the_other_rank_is_told_wherever_memory_runs_out(device, name):
    call = calls_on(device)[name]

    def run(group):
        compat.set_group(group)
        call(group)
        if group.rank == 1:
            with shortage:
                call(group)
        else:
            call(group)
        call(group)

    for passing in itertools.count():
        shortage = OutOfMemory(passing)
        with local_groups(device, 2, timeout=20) as groups:
            other, own = (future.exception() for future in start(groups, run))
        if shortage.left >= 0:
            break
        assert isinstance(own, torch.cuda.OutOfMemoryError)
        assert "rank 1 raised: no memory is left" in str(other)
    assert (other, own) == (None, None)
    assert passing > 0


def wait_without_descriptors():
    group, _ = working_group(("cpu", "shm", [0, 0]))
    whole = qkv(96)
    own = [x.chunk(2, 1)[group.rank] for x in whole]
    _, most = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if group.rank == 0:
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, most))
    else:
        time.sleep(0.5)
    try:
        out = group.attention(*own)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    check(out, own[0], *whole[1:])


def test_a_rank_without_file_descriptors_does_not_take_a_late_one_for_dead():
    run_ranks(2, wait_without_descriptors)
