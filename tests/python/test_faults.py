"""What the other ranks see when one fails, with ranks as processes on one node or two."""

import ctypes
import errno
import os
import re
import resource
import signal
import socket
import threading
import time
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, own_bytes, run_ranks
from support import ROUTER_TIMEOUT, check, local_groups, qkv, sharded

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


def on(*settings):
    cases = [pytest.param(one, marks=() if one[0] == "cpu" else needs_gpu) for one in settings]
    return pytest.mark.parametrize("setting", cases, ids=name)


on_every_transport = on(*CPU_SETTINGS, *GPU_SETTINGS)


def short_timeout(setting):
    """It must still be long enough for the group to form."""
    return 3 if setting[0] == "cpu" else 8


def load_network(setting):
    """A process's first start of NCCL can outlast a short timeout on a busy machine."""
    if setting in GPU_SETTINGS[2:]:
        seqweave.Group(device=setting[0], transport=setting[1], node=dist.get_rank()).close()


def working_group(setting, timeout=60):
    device, transport, nodes = setting
    node = nodes[dist.get_rank()]
    if timeout == short_timeout(setting):
        load_network(setting)
    group = seqweave.Group(device=device, transport=transport, node=node, timeout=timeout)
    whole = qkv(96, device=device)
    own = [x.chunk(group.size, 1)[group.rank] for x in whole]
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


def disagree(setting):
    messages = []
    for field in ("mask", "placement"):
        group, own = working_group(setting)
        keep = torch.eye(3, dtype=torch.bool).roll(group.rank // 2, 1)[None, None]
        tiles = seqweave.masks.sliding_tile(
            (1, 4, 24), (1, 2 + group.rank // 2 * 2, 4), [(1, 1, 1)]
        )
        options = {
            "mask": seqweave.BlockMask.from_dense(keep, 32),
            "placement": seqweave.Placement.contiguous(96, 3, tiles),
        }
        with group:
            messages.append(message_of(group.attention, *own, **{field: options[field]}))
    return messages


def test_masks_and_placements_that_differ_only_in_content_are_refused():
    for about_mask, about_placement in run_ranks(3, disagree, CPU_SETTINGS[1]):
        assert re.search("mask is .* on rank 0 but .* on rank 2", about_mask)
        assert re.search("placement is .* on rank 0 but .* on rank 2", about_placement)


def lose_a_rank(setting, victim, number, timeout):
    group, own = working_group(setting, timeout)
    if group.rank == victim:
        os.kill(os.getpid(), number)
    return message_of(group.attention, *own)


@on_every_transport
@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named(setting, victim):
    messages = run_ranks(3, lose_a_rank, setting, victim, signal.SIGKILL, 60, lost=[victim])
    del messages[victim]
    assert all(f"rank {victim} died" in message for message in messages), messages


@on_every_transport
def test_a_stopped_rank_is_named(setting):
    seconds = short_timeout(setting)
    messages = run_ranks(3, lose_a_rank, setting, 0, signal.SIGSTOP, seconds, lost=[0])
    assert all(f"after {seconds} s waiting for rank 0 to" in one for one in messages[1:]), messages


def miss_a_call(setting):
    group, own = working_group(setting, short_timeout(setting))
    with group:
        message = None if group.rank == 2 else message_of(group.attention, *own)
        dist.barrier()
        assert "takes no more calls" in message_of(group.attention, *own)
    working_group(setting)[0].close()
    return message


@on(CPU_SETTINGS[1], *GPU_SETTINGS)
def test_a_rank_that_never_calls_is_named_and_a_new_group_works(setting):
    messages = run_ranks(3, miss_a_call, setting)
    assert all("waiting for rank 2 to make the call" in one for one in messages[:2]), messages


def block_the_stream(word=None):
    """Makes it wait until the word is 1, which leaves the GPU to the other ranks."""
    if word is None:
        word = torch.zeros(1, dtype=torch.int32, device="cuda")
    stream, address = map(
        ctypes.c_void_p, (torch.cuda.current_stream().cuda_stream, word.data_ptr())
    )
    assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(stream, address, 1, 0) == 0
    return word


def spoils_or_raises(group, own):
    try:
        return bool(group.attention(*own).isnan().all())
    except seqweave.GroupError:
        return True


def lose_a_rank_in_mid_call(setting, number, timeout):
    group, own = working_group(setting, timeout)
    if group.rank == 2:
        _word = block_the_stream()
        group.attention(*own)
        os.kill(os.getpid(), number)
    spoiled = spoils_or_raises(group, own)
    torch.cuda.synchronize()
    return spoiled, message_of(group.attention, *own)


@needs_gpu
@pytest.mark.parametrize(
    ("setting", "router"),
    [*((one, "1") for one in GPU_SETTINGS), *((one, "always") for one in GPU_SETTINGS[:3])],
    ids=lambda value: value if isinstance(value, str) else name(value),
)
@pytest.mark.parametrize("fate", ["killed", "stopped"])
def test_a_rank_lost_in_mid_call_releases_the_streams_and_spoils_the_output(setting, router, fate):
    short = short_timeout(setting) if router == "1" else ROUTER_TIMEOUT
    number, timeout, seconds, words = {
        "killed": (signal.SIGKILL, 60, 50, "rank 2 died"),
        "stopped": (signal.SIGSTOP, short, short + 42, "GPU of rank 2 to start call 2"),
    }[fate]
    options = {"lost": [2], "seconds": seconds, "environment": {"SEQWEAVE_ROUTER": router}}
    results = run_ranks(3, lose_a_rank_in_mid_call, setting, number, timeout, **options)
    for spoiled, message in results[:2]:
        assert spoiled
        assert words in message


def process_ids():
    ids = [None] * dist.get_world_size()
    dist.all_gather_object(ids, os.getpid())
    return ids


def stop_a_node_in_mid_call(setting):
    """Rank 0 packs its rows too late, and the node that is to get them hears nothing of that."""
    group, own = working_group(setting, short_timeout(setting))
    ids = process_ids()
    group.attention(*own, strategy="ring")
    torch.cuda.synchronize()
    dist.barrier()
    gate = torch.zeros(1, dtype=torch.int32, pin_memory=True)
    if group.rank == 0:
        block_the_stream(gate)
    outcome = None
    try:
        out = group.attention(*own, strategy="ring")
        if group.rank == 2:
            os.kill(os.getpid(), signal.SIGSTOP)
        if group.rank > 0:
            outcome = bool(out.isnan().all()), message_of(group.attention, *own)
    finally:
        if group.rank == 1:
            # The stopped node's GPU has time to finish.
            time.sleep(2)
            os.kill(ids[2], signal.SIGCONT)
    dist.barrier()
    gate[0] = 1
    group.close()
    return outcome


@on(*GPU_SETTINGS[2:])
def test_a_stopped_node_takes_no_rows_of_a_failed_call_for_an_answer(setting):
    for spoiled, message in run_ranks(3, stop_a_node_in_mid_call, setting)[1:]:
        assert spoiled
        assert "takes no more calls" in message


def released_word():
    """Before its first call a group shares only its board, whose third line holds this word."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    (board,) = (line for line in lines if "memfd:seqweave" in line)
    return ctypes.c_uint64.from_address(int(board.split("-")[0], 16) + 2 * 128)


def open_files():
    """Each descriptor, a copy of it, and what it refers to. Other threads close some meanwhile."""
    for link in list(Path("/proc/self/fd").iterdir()):
        try:
            copy = os.dup(int(link.name))
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            continue
        yield int(link.name), copy, str(link.with_name(str(copy)).readlink())
        os.close(copy)


def connections():
    found = set()
    for descriptor, copy, target in open_files():
        if "socket:" in target:
            with socket.socket(fileno=os.dup(copy)) as one:
                listens = one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if one.family == socket.AF_INET and not listens:
                    found.add(descriptor)
    return found


def group_and_courier(setting):
    """The courier's connection to the other node is the first that a rank opens as it joins."""
    load_network(setting)
    dist.barrier()
    before, opened, all_gather = connections(), [], dist.all_gather_object

    def note_and_gather(*arguments, **options):
        opened.append(connections() - before)
        all_gather(*arguments, **options)

    with mock.patch.object(dist, "all_gather_object", note_and_gather):
        group = seqweave.Group(
            device=setting[0],
            transport=setting[1],
            node=dist.get_rank(),
            timeout=short_timeout(setting),
        )
    (courier,) = next(filter(None, opened))
    return group, courier


def release_a_node_whose_notices_are_lost(setting):
    group, courier = group_and_courier(setting)
    released, own = released_word(), qkv(64, device="cuda")
    assert not group.attention(*own, strategy="ring").isnan().any()
    gate = torch.zeros(1, dtype=torch.int32, pin_memory=True)
    if group.rank == 0:
        block_the_stream(gate)
    out = group.attention(*own, strategy="ring")
    dist.barrier()
    connection, (unread, _other_end) = os.dup(courier), socket.socketpair()
    if group.rank == 0:
        os.dup2(unread.fileno(), courier)
        released.value = 1
        gate[0] = 1
    spoiled = bool(out.isnan().all())
    dist.barrier()
    os.dup2(connection, courier)
    with group:
        return spoiled, message_of(group.attention, *own) if spoiled else None


@on(*GPU_SETTINGS[2:])
def test_rows_from_a_released_node_spoil_the_call_and_fail_the_group(setting):
    _, (spoiled, message) = run_ranks(2, release_a_node_whose_notices_are_lost, setting)
    assert spoiled
    # The sender's watchdog may abort NCCL before the rows are through.
    cut_off = setting[1] == "nccl" and "timed out" in message
    assert cut_off or "got rows from a node that had given up a call" in message


def run_out_of_memory(setting, what):
    group, _ = working_group(setting)
    on_gpu = group.device.type == "cuda"
    shard = torch.empty(1, 32768, 8, 128, dtype=torch.bfloat16, device=group.device)
    _, most = limits = resource.getrlimit(resource.RLIMIT_AS)
    if group.rank == 1 and on_gpu and what == "output":
        torch.cuda.set_per_process_memory_fraction(1e-6)
    elif group.rank == 1:
        room = shard.nbytes // 2
        if what == "workspace" and on_gpu:
            torch.empty_like(shard)  # PyTorch's cache keeps this block for the output.
        elif what == "workspace":
            room += shard.nbytes
        # A GPU's memory takes address space too, so this needs no filling of the GPU.
        resource.setrlimit(resource.RLIMIT_AS, (own_bytes("mapped") + room, most))
    with group:
        with pytest.raises((seqweave.Error, RuntimeError)) as raised:
            group.attention(shard, shard, shard, strategy="ulysses", overlap=False)
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return isinstance(raised.value, seqweave.Error), str(raised.value)


@on_every_transport
@pytest.mark.parametrize("what", ["output", "workspace"])
def test_a_rank_that_runs_out_of_memory_is_named(setting, what):
    (_, first), (ours, own), (_, last) = run_ranks(3, run_out_of_memory, setting, what)
    assert ours == (what == "workspace"), own
    assert "allocate memory" in own or "out of memory" in own
    assert all(f"rank 1 raised: {own[:200]}" in other for other in (first, last))


def interrupt(setting):
    pressed = []

    def press_ctrl_c():
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    group, own = working_group(setting, timeout=1000)
    if group.rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, press_ctrl_c).start()
        with pytest.raises(KeyboardInterrupt):
            group.attention(*own)
        assert time.monotonic() - pressed[0] < 1
    dist.barrier()
    return message_of(group.attention, *own)


@on_every_transport
def test_ctrl_c_ends_a_wait(setting):
    assert all("rank 0 raised" in message for message in run_ranks(3, interrupt, setting))


def shared_files():
    """The names of all that this process shares, in memory or as a socket in a file system."""
    rows = [line.split(None, 5) for line in Path("/proc/self/maps").read_text().splitlines()]
    names = {row[5] for row in rows if len(row) == 6 and row[1].endswith("s")}
    for _, copy, target in open_files():
        if "socket:" in target:
            with socket.socket(fileno=os.dup(copy)) as found:
                names.add(found.getsockname())
        else:
            names.add(target)
    return {name for name in names if isinstance(name, str)}


def kill_all(setting, folder):
    before = shared_files()
    group, _ = working_group(setting)
    of_the_driver = map(str, Path("/dev/shm").glob(f"cuda.shm.*.{os.getpid():x}.*"))
    (folder / str(group.rank)).write_text("\n".join({*shared_files(), *of_the_driver} - before))
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


@on(CPU_SETTINGS[1], *GPU_SETTINGS)
def test_killing_every_rank_leaves_nothing_behind(setting, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with pytest.raises(AssertionError, match=r"\[-9, -9, -9\]"):
        run_ranks(3, kill_all, setting, tmp_path, environment={"TMPDIR": str(scratch)})
    names = [name for rank in "012" for name in (tmp_path / rank).read_text().splitlines()]
    assert any("memfd:seqweave" in name for name in names)
    assert not [name for name in names if name.startswith("/SYSV")]
    left = {one for one in map(Path, names) if one.is_file() or one.is_socket()}
    assert not left
    assert not list(scratch.iterdir())


def open_doors():
    """The modes of this process's shared memory, and the addresses on which it listens."""
    modes, addresses = [], []
    for _, copy, target in open_files():
        if "memfd:seqweave" in target:
            modes.append(os.fstat(copy).st_mode & 0o777)
        elif "socket:" in target:
            with socket.socket(fileno=os.dup(copy)) as found:
                listens = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                # The CUDA driver listens on a local socket of its own.
                if listens and not (found.family == socket.AF_UNIX and "cuda" in str(found)):
                    addresses.append(found.getsockname()[0])
    return modes, addresses


def doors_of_a_group(setting):
    _, before = open_doors()
    group, _ = working_group(setting)
    with group:
        modes, after = open_doors()
    return set(modes), len(after) - len(before), set(after)


@on_every_transport
def test_a_group_is_closed_to_other_users_and_hosts(setting):
    device, _, nodes = setting
    for modes, new_listeners, addresses in run_ranks(3, doors_of_a_group, setting):
        assert (modes, addresses - {"::1"}) == ({0o600}, {"127.0.0.1"})
        # Between nodes gloo listens once, and NCCL and NVSHMEM as often as they like.
        if device == "cpu" or max(nodes) == 0:
            assert new_listeners == max(nodes)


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


def capture(setting):
    group, own = working_group(setting)
    with group, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            return message_of(group.attention, *own)


@on(GPU_SETTINGS[1])
def test_graph_capture_is_refused_on_every_rank(setting):
    assert all("CUDA graph" in message for message in run_ranks(3, capture, setting))


@pytest.mark.parametrize("switch", ["0", "1"])
def test_one_variable_turns_on_logging(switch, monkeypatch, capfd):
    monkeypatch.setenv("SEQWEAVE_LOG", switch)
    with local_groups("cpu", 2) as groups:
        sharded(groups, *qkv(64), strategy="ring")
    log = capfd.readouterr().err
    for words in ("rank 1: joined 2 ranks", "planned ring for 64 tokens", "the workspace now has"):
        assert (words in log) == (switch == "1")
