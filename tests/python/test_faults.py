"""What the other ranks see when one fails, with ranks as processes on one node or two."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, qkv

# A device, a transport, and the node of each of three ranks.
CPU_SETTINGS = [("cpu", "shm", [0, 0, 0]), ("cpu", "shm", [0, 0, 1])]
GPU_SETTINGS = [
    ("cuda:0", "ipc", [0, 0, 0]),
    ("cuda:0", "staged", [0, 0, 0]),
    ("cuda:0", "nccl", [0, 0, 1]),
    ("cuda:0", "nvshmem", [0, 0, 1]),
]


def name(setting):
    return f"{setting[0]}-{setting[1]}-{max(setting[2]) + 1}"


on_every_transport = pytest.mark.parametrize(
    "setting",
    [*CPU_SETTINGS, *(pytest.param(one, marks=needs_gpu) for one in GPU_SETTINGS)],
    ids=name,
)
on_the_cpu = pytest.mark.parametrize("setting", CPU_SETTINGS, ids=name)


def working_group(setting, timeout=60):
    device, transport, nodes = setting
    node = nodes[dist.get_rank()]
    group = seqweave.Group(device=device, transport=transport, node=node, timeout=timeout)
    whole = qkv(96, device=device)
    own = [x.chunk(3, 1)[group.rank] for x in whole]
    check(gathered(group.attention(*own)), *whole)
    return group, own


def message_of(call, *arguments, **options):
    with pytest.raises(seqweave.Error) as raised:
        call(*arguments, **options)
    return str(raised.value)


def bad_calls(setting):
    messages = []
    for spoil in (lambda x: x[:, :, :2], lambda x: None):
        group, own = working_group(setting)
        with group:
            given = map(spoil, own) if group.rank == 2 else own
            messages += [message_of(group.attention, *given), message_of(group.attention, *own)]
    working_group(setting)[0].close()
    return messages


@on_every_transport
def test_one_bad_call_raises_everywhere_and_a_new_group_works(setting):
    for disagreement, refusal, bad_argument, _ in run_ranks(3, bad_calls, setting):
        assert "heads is 4 on rank 0 but 2 on rank 2" in disagreement
        assert "takes no more calls" in refusal
        assert "q is None" in bad_argument


def lose_a_rank(setting, victim, number, timeout):
    group, own = working_group(setting, timeout)
    if group.rank == victim:
        os.kill(os.getpid(), number)
    return message_of(group.attention, *own)


@on_the_cpu
@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named(setting, victim):
    messages = run_ranks(3, lose_a_rank, setting, victim, signal.SIGKILL, 60, lost=[victim])
    del messages[victim]
    assert all(f"rank {victim} died" in message for message in messages), messages


@on_the_cpu
def test_a_stopped_rank_is_named(setting):
    messages = run_ranks(3, lose_a_rank, setting, 0, signal.SIGSTOP, 3, lost=[0])
    assert all("after 3 s waiting for rank 0 to" in one for one in messages[1:]), messages


def die_in_mid_call(setting):
    group, own = working_group(setting)
    if group.rank == 2:
        torch.cuda._sleep(20_000_000_000)
        group.attention(*own)
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        spoiled = bool(group.attention(*own).isnan().all())
    except seqweave.GroupError:
        spoiled = True
    torch.cuda.synchronize()
    return spoiled, message_of(group.attention, *own)


@needs_gpu
@pytest.mark.parametrize("setting", GPU_SETTINGS, ids=name)
def test_a_rank_killed_in_mid_call_releases_the_streams_and_spoils_the_output(setting):
    for spoiled, message in run_ranks(3, die_in_mid_call, setting, lost=[2], seconds=45)[:2]:
        assert spoiled
        assert "rank 2 died" in message


def interrupt(setting):
    group, own = working_group(setting, timeout=1000)
    if group.rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            group.attention(*own)
    dist.barrier()
    return message_of(group.attention, *own)


@on_the_cpu
def test_ctrl_c_ends_a_wait(setting):
    assert all("rank 0 raised" in message for message in run_ranks(3, interrupt, setting))


def kill_all(setting):
    _group, _ = working_group(setting)
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def shared_memory():
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()
    return {*os.listdir("/dev/shm"), *segments}


def test_killing_every_rank_leaves_nothing_behind(tmp_path):
    before = shared_memory()
    with pytest.raises(AssertionError, match=r"\[-9, -9, -9\]"):
        run_ranks(3, kill_all, CPU_SETTINGS[1], environment={"TMPDIR": str(tmp_path)})
    assert shared_memory() <= before
    assert not list(tmp_path.iterdir())


def open_doors():
    """The modes of this process's shared memory, and the addresses on which it listens."""
    modes, addresses = [], []
    for link in Path("/proc/self/fd").iterdir():
        target = str(link.resolve())
        if "memfd:seqweave" in target:
            modes.append(link.stat().st_mode & 0o777)
        elif "socket:" in target:
            with socket.socket(fileno=os.dup(int(link.name))) as found:
                if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    addresses.append(found.getsockname()[0])
    return modes, addresses


def doors_of_a_group(setting):
    _, before = open_doors()
    group, _ = working_group(setting)
    with group:
        modes, after = open_doors()
    return set(modes), len(after) - len(before), set(after)


def test_a_group_is_closed_to_other_users_and_hosts():
    # The one new listener is gloo's, which CPU ranks need for their tensors.
    assert run_ranks(3, doors_of_a_group, CPU_SETTINGS[1]) == [({0o600}, 1, {"127.0.0.1"})] * 3


def leave_without_closing(setting):
    group, own = working_group(setting)
    if group.rank == 2:
        del group
        time.sleep(0.5)
        return None
    with group:
        return message_of(group.attention, *own)


def test_a_rank_that_drops_its_group_is_named():
    messages = run_ranks(3, leave_without_closing, CPU_SETTINGS[1])
    assert all("rank 2 closed the group" in message for message in messages[:2])
