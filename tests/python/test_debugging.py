"""A rank's own kernel fails, and the blocking launches with which users then look for the cause."""

import os
import re
import signal
import threading

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import run_ranks
from test_faults import (
    GPU_SETTINGS,
    block_the_stream,
    message_of,
    on,
    spoils_or_raises,
    working_group,
)
from test_nodes import every_strategy

BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}


@needs_gpu
@pytest.mark.parametrize("transport", ["staged+nccl", "ipc+nvshmem"])
def test_every_strategy_while_launches_block(transport):
    results = run_ranks(4, every_strategy, "cuda:0", transport, [0, 0, 1, 1], environment=BLOCKING)
    assert [used for used, _ in results] == [transport] * 4


def block_and_die(seconds):
    word = block_the_stream()
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
    return word


def die_while_launches_block(setting):
    group, own = working_group(setting)
    if group.rank == 2:
        _word = block_and_die(1)
    return spoils_or_raises(group, own), message_of(group.attention, *own)


@on(*GPU_SETTINGS)
def test_a_killed_rank_ends_blocking_launches(setting):
    results = run_ranks(
        3, die_while_launches_block, setting, lost=[2], environment=BLOCKING, seconds=50
    )
    for spoiled, message in results[:2]:
        assert spoiled
        assert "rank 2 died" in message


def first_error_after_a_death(seconds):
    group, own = working_group(("cuda:0", "nccl", [0, 0, 1]))
    try:
        # Once this returns, no rank is still in a collective of torch.distributed.
        group.attention(*own)
        if group.rank == 2:
            _word = block_and_die(seconds)
        for _ in range(2):
            group.attention(*own)
    except seqweave.GroupError as error:
        return str(error)
    return "no error"


@needs_gpu
@pytest.mark.parametrize("seconds", [0.002, 0.003, 0.005, 1])
def test_the_first_error_over_nccl_names_the_dead_rank(seconds):
    """NCCL may notice an early death before the watchdog does; a late one finds it aborted."""
    messages = run_ranks(
        3, first_error_after_a_death, seconds, lost=[2], environment=BLOCKING, seconds=50
    )
    assert all("rank 2 died" in message for message in messages[:2]), messages


def fail_in_a_kernel(setting, then):
    """Rank 2 lives on, as a server that catches errors does. The time-out never comes."""
    group, own = working_group(setting, 600)
    outcome = None
    if group.rank == 2:
        # A kernel's first launch would wait for the sleep.
        rows, index = own[0][0], torch.zeros(1, dtype=torch.int64, device="cuda")
        rows[index + 0]
        torch.cuda._sleep(2_000_000_000)
        rows[index + 1000]
        group.attention(*own)
        with pytest.raises(RuntimeError, match="device-side assert"):
            torch.cuda.synchronize()
        if then == "closes":
            group.close()
        else:
            with pytest.raises((RuntimeError, seqweave.Error), match="device-side assert"):
                group.attention(*own)
    else:
        outcome = spoils_or_raises(group, own), message_of(group.attention, *own)
    dist.barrier()
    group.close()
    return outcome


@on(*GPU_SETTINGS)
@pytest.mark.parametrize("then", ["closes", "calls again"])
def test_a_rank_whose_own_kernel_fails_releases_the_others(setting, then):
    for spoiled, message in run_ranks(3, fail_in_a_kernel, setting, then, seconds=40)[:2]:
        assert spoiled
        assert re.search("rank 2 raised: .*device-side assert", message), message
