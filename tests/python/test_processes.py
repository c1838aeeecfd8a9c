"""Ranks as separate processes on one machine."""

import ctypes
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, qkv
from test_faults import block_the_stream
from test_nodes import every_strategy

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
# One hardware queue and expandable segments are the hardest settings for a GPU transport.
HARD_SETTINGS = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}


def on_transports(*names):
    cases = [
        ("cpu", name) if name == "shm" else pytest.param("cuda:0", name, marks=needs_gpu)
        for name in names
    ]
    return pytest.mark.parametrize(("device", "transport"), cases)


def torchrun(processes, script, *arguments, **environment):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    finished = subprocess.run(
        [*command, script, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert finished.returncode == 0, finished.stderr[-6000:]
    return finished.stdout


@on_transports("shm", "ipc", "staged")
def test_every_strategy(device, transport):
    output = torchrun(3, HERE / "process_ranks.py", device, transport, **HARD_SETTINGS)
    assert output.count("passed\n") == 3
    if "[Gloo]" not in output:  # PyTorch 2.9 reports its connections there.
        assert output == "passed\n" * 3


@needs_gpu
@pytest.mark.parametrize(
    "setting",
    [
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    ],
    ids=["uncached", "pooled"],
)
def test_pytorch_s_other_allocators(setting):
    output = torchrun(3, HERE / "process_ranks.py", "cuda:0", "staged", **setting)
    assert output.count("passed\n") == 3


def interleaved_groups(device, transport):
    parity = dist.get_rank() % 2
    members = [dist.new_group([0, 2]), dist.new_group([1, 3])][parity]
    tensors = qkv(128 + 64 * parity, device=device)
    with seqweave.Group(members, device=device, transport=transport) as group:
        out = group.attention(*(x.chunk(2, 1)[group.rank] for x in tensors))
    check(gathered(out, members), *tensors)


@on_transports("shm", "ipc", "staged", "nccl")
def test_two_groups_of_ranks_that_are_not_consecutive(device, transport):
    run_ranks(4, interleaved_groups, device, transport)


def become_undumpable():
    """What dropping privileges does, but for the loss of access to the tests' files."""
    libc = ctypes.CDLL(None)
    version_3, sys_ptrace, set_dumpable = 0x20080522, 19, 4
    header, capabilities = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    capabilities[0] &= ~(1 << sys_ptrace)
    assert libc.capset(header, capabilities) == libc.prctl(set_dumpable, 0, 0, 0, 0) == 0


def join_undumpable(device, transport):
    tensors = qkv(256, device=device)
    become_undumpable()
    with pytest.raises(seqweave.Error, match="is not dumpable, as after a change of user"):
        seqweave.Group(device=device, transport=transport)
    with seqweave.Group(device=device, node=dist.get_rank()) as group:
        out = group.attention(*(x.chunk(2, 1)[group.rank] for x in tensors))
    check(gathered(out), *tensors)


@on_transports("shm", "staged")
def test_ranks_that_dropped_privileges_are_told_so_and_work_as_nodes(device, transport):
    run_ranks(2, join_undumpable, device, transport)


def show_one_gpu(rank):
    """Each rank sees a GPU of its own. If there is only one, they name it differently."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    last = subprocess.check_output(query, text=True).split()[-1]
    os.environ["CUDA_VISIBLE_DEVICES"] = last if rank else "0"


def enter(container, rank, *, one_gpu_each=False):
    if one_gpu_each:
        show_one_gpu(rank)
    if container is None:
        return
    # A thread may change its mounts only once it has its own root and working directory.
    libc, clone_fs = ctypes.CDLL(None), 0x200
    with open(container) as namespace:
        assert libc.unshare(clone_fs) == libc.setns(namespace.fileno(), 0) == 0
    assert shutil.disk_usage("/dev/shm").total == 64 << 20


def bytes_in_dev_shm():
    lines = Path("/proc/self/maps").read_text().splitlines()
    # multiprocessing keeps its semaphores there, and NCCL its queues.
    mapped = [line.split() for line in lines if re.search(r"/dev/shm/(?!sem\.|nccl-)", line)]
    spans = {inode: span.split("-") for span, _, _, _, inode, *_ in mapped}
    return sum(int(end, 16) - int(start, 16) for start, end in spans.values())


def attend_in_a_container(device, transport):
    node = dist.get_rank() if transport == "auto" else 0
    # Each block attends to its mirror image on the other rank, and all hold the same numbers.
    blocks, tensors = 256, qkv(16, 32, 128, device=device)
    keep = torch.eye(2 * blocks, dtype=torch.bool).flip(1)[None, None]
    with seqweave.Group(device=device, transport=transport, node=node) as group:
        out = group.attention(
            *(x.repeat(1, blocks, 1, 1) for x in tensors),
            mask=seqweave.BlockMask.from_dense(keep, 16),
            strategy="ulysses",
            overlap=False,
        )
        assert (out.unflatten(1, (blocks, 16)) == out[:, None, :16]).all()
        check(out[:, :16], *tensors)
        assert bytes_in_dev_shm() < 64e6 if transport == "nvshmem" else not bytes_in_dev_shm()
        return group.stats().workspace_bytes


@on_transports("shm", "ipc", "staged", "auto", "nccl", "nvshmem")
def test_in_a_container_with_hard_settings(container, device, transport):
    if transport in ("ipc", "nvshmem") and torch.cuda.device_count() > 1:
        pytest.skip("needs GPUs that see each other")
    if transport in ("auto", "nvshmem") and container is None:
        pytest.skip("needs the privilege to make a mount namespace")
    if transport == "nccl":
        container = None  # It is too small for two ranks of NCCL's.
    workspaces = run_ranks(
        2,
        attend_in_a_container,
        device,
        transport,
        environment=HARD_SETTINGS,
        prepare=functools.partial(enter, container, one_gpu_each=device != "cpu"),
    )
    assert sum(workspaces) > 64 << 20


def nccl_in_the_room_it_asks_for():
    with pytest.raises(seqweave.Error, match="NCCL needs") as refusal:
        seqweave.Group(transport="nccl")
    if dist.get_rank() == 0:
        mib = re.search(r"needs (\d+) MiB", str(refusal.value))[1]
        subprocess.run(["mount", "-o", f"remount,size={mib}m", "/dev/shm"], check=True)
    dist.barrier()
    tensors = qkv(96, device="cuda")
    with seqweave.Group(transport="nccl") as group:
        out = group.attention(*(x.chunk(3, 1)[group.rank] for x in tensors), strategy="ring")
        check(gathered(out), *tensors)


@needs_gpu
def test_nccl_starts_once_dev_shm_has_the_size_that_the_refusal_named(container):
    if container is None:
        pytest.skip("needs the privilege to make a mount namespace")
    run_ranks(3, nccl_in_the_room_it_asks_for, prepare=functools.partial(enter, container))


def nodes_in_a_container():
    with pytest.raises(seqweave.Error, match=r"transport is 'nccl', but .* 4 ranks.*--shm-size"):
        seqweave.Group(transport="nccl")
    with tempfile.TemporaryFile("w+") as errors:
        original = os.dup(2)
        os.dup2(errors.fileno(), 2)
        outcome = every_strategy("cuda:0", "auto", [0, 0, 1, 1])
        os.dup2(original, 2)
        errors.seek(0)
        notices = re.findall("rows over gloo.*--shm-size", errors.read())
    assert len(notices) == (dist.get_rank() == 0)
    with seqweave.Group(node=dist.get_rank() // 2) as group:
        own = qkv(64, device="cuda")
        group.attention(*own).cpu()
        dist.barrier()
        if group.rank == 3:
            _word = block_the_stream()
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGKILL)).start()
        with pytest.raises(seqweave.GroupError, match="rank 3 died"):
            [group.attention(*own).cpu() for _ in range(2)]
    return outcome


@needs_gpu
def test_nodes_whose_dev_shm_is_too_small_for_nccl_use_gloo_and_say_so(container):
    if container is None:
        pytest.skip("needs the privilege to make a mount namespace")
    prepare = functools.partial(enter, container)
    results = run_ranks(
        4, nodes_in_a_container, lost=[3], environment=HARD_SETTINGS, prepare=prepare
    )
    shard = 64 * 4 * 64 * 2
    moved = {"ring": (6 * shard,) * 2, "ulysses": (3 * shard,) * 2}
    assert results[:3] == [("staged+gloo", moved)] * 3


def test_the_readme_shows_the_example_and_it_runs():
    example = ROOT / "examples" / "sliding_tile.py"
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line] == [
        line for line in example.read_text().splitlines() if line
    ]
    assert torchrun(2, example).count("bytes_received") == 2
