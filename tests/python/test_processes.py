"""Ranks as separate processes on one node."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, qkv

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
    assert output == "passed\n" * 3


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


def show_one_gpu(rank):
    """Each rank sees a GPU of its own. If there is only one, they name it differently."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    last = subprocess.check_output(query, text=True).split()[-1]
    os.environ["CUDA_VISIBLE_DEVICES"] = last if rank else "0"


def bytes_in_dev_shm():
    lines = Path("/proc/self/maps").read_text().splitlines()
    # multiprocessing keeps its semaphores there.
    mapped = [line.split() for line in lines if re.search(r"/dev/shm/(?!sem\.)", line)]
    spans = {inode: span.split("-") for span, _, _, _, inode, *_ in mapped}
    return sum(int(end, 16) - int(start, 16) for start, end in spans.values())


def attend_in_a_container(device, transport):
    # Each block attends to its mirror image on the other rank, and all hold the same numbers.
    blocks, tensors = 256, qkv(16, 32, 128, device=device)
    keep = torch.eye(2 * blocks, dtype=torch.bool).flip(1)[None, None]
    with seqweave.Group(device=device, transport=transport) as group:
        out = group.attention(
            *(x.repeat(1, blocks, 1, 1) for x in tensors),
            mask=seqweave.BlockMask.from_dense(keep, 16),
            strategy="ulysses",
            overlap=False,
        )
        assert (out.unflatten(1, (blocks, 16)) == out[:, None, :16]).all()
        check(out[:, :16], *tensors)
        return group.stats().workspace_bytes, bytes_in_dev_shm()


@on_transports("shm", "ipc", "staged", "nccl", "nvshmem")
def test_in_a_container_with_hard_settings(device, transport):
    if transport in ("ipc", "nvshmem") and torch.cuda.device_count() > 1:
        pytest.skip("needs GPUs that see each other")
    results = run_ranks(
        2,
        attend_in_a_container,
        device,
        transport,
        environment=HARD_SETTINGS,
        prepare=None if device == "cpu" else show_one_gpu,
    )
    workspaces, in_dev_shm = zip(*results, strict=True)
    assert sum(workspaces) > 64e6
    # These two have files of their own there, and each of their ranks is a node.
    assert max(in_dev_shm) < 64e6 if transport in ("nccl", "nvshmem") else not any(in_dev_shm)


def test_the_readme_shows_the_example_and_it_runs():
    example = ROOT / "examples" / "sliding_tile.py"
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line] == [
        line for line in example.read_text().splitlines() if line
    ]
    assert torchrun(2, example).count("bytes_received") == 2
