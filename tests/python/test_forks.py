"""A process that has used seqweave forks, as a pool of workers or a data loader makes it."""

import multiprocessing
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist

import seqweave
from processes import gathered, run_ranks
from support import check, qkv
from test_faults import CPU_SETTINGS, GPU_SETTINGS, message_of, on, working_group

FORK = multiprocessing.get_context("fork")


def exit_codes(count, body):
    children = [FORK.Process(target=body) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(30)
        child.kill()
    return [child.exitcode for child in children]


def attend_side_by_side(in_a_group):
    attention = seqweave.Group(device="cpu").attention if in_a_group else seqweave.attention
    attention(*qkv(8))

    def attend():
        tensors = qkv(8 + os.getpid() % 3, 2, 8)
        first = attention(*tensors)
        check(first, *tensors)
        assert all(torch.equal(attention(*tensors), first) for _ in range(20_000))

    return exit_codes(3, attend)


@pytest.mark.parametrize("in_a_group", [False, True])
def test_children_attend_side_by_side_on_the_cpu(in_a_group):
    assert run_ranks(1, attend_side_by_side, in_a_group) == [[0, 0, 0]]


def let_a_child_meddle(setting):
    groups = [working_group(setting)[0]]

    def meddle():
        assert "forked" in message_of(groups[0].attention, *qkv(32))
        assert "q is None" in message_of(groups[0].attention, None, None, None)
        assert "forked" in message_of(groups[0].release_memory)
        groups[0].close()
        groups.clear()

    codes = exit_codes(1, meddle)
    with groups[0] as group:
        whole = qkv(96, device=group.device)
        check(gathered(group.attention(*(x.chunk(3, 1)[group.rank] for x in whole))), *whole)
    return codes


@on(CPU_SETTINGS[1], *GPU_SETTINGS)
def test_a_child_can_neither_use_nor_close_its_parent_s_group(setting):
    assert run_ranks(3, let_a_child_meddle, setting) == [[0]] * 3


def test_a_rank_on_the_cpu_that_has_started_its_router_stays_the_parent_s():
    environment = {"SEQWEAVE_ROUTER": "always"}
    assert run_ranks(3, let_a_child_meddle, CPU_SETTINGS[0], environment=environment) == [[0]] * 3


def hand_over_to_a_child():
    group, _ = working_group(CPU_SETTINGS[0], 20)
    whole = qkv(96)
    own = [x.chunk(3, 1)[group.rank] for x in whole]

    def attend():
        check(group.attention(*own), own[0], *whole[1:])

    codes = exit_codes(1, group.close)
    attend()
    codes += exit_codes(1, attend)
    message = message_of(group.attention, *own)
    dist.barrier()
    return codes, message


def test_a_rank_on_the_cpu_goes_to_the_process_that_calls_it_first():
    for rank, (codes, message) in enumerate(run_ranks(3, hand_over_to_a_child)):
        assert codes == [0, 0]
        assert f"another process has used rank {rank} of the group since they forked" in message


def die_before_a_child(setting):
    group, own = working_group(setting, 20)
    child = os.fork() if group.rank == 2 else None
    if child == 0:
        time.sleep(60)
        os._exit(0)
    child = gathered(torch.tensor([[child or 0]])).max().item()
    dist.barrier()
    if group.rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    message = message_of(group.attention, *own)
    if group.rank == 0:
        os.kill(child, signal.SIGKILL)
    return message


@on(*CPU_SETTINGS)
def test_a_killed_rank_is_named_while_its_child_lives(setting):
    messages = run_ranks(3, die_before_a_child, setting, lost=[2])
    assert all("rank 2 died" in message for message in messages[:2]), messages
