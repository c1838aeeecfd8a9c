"""Ranks as separate processes on one node."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, qkv

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
ON_GPU = [pytest.param("cuda:0", transport, marks=needs_gpu) for transport in ("ipc", "staged")]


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


@pytest.mark.parametrize(("device", "transport"), [("cpu", "shm"), *ON_GPU])
def test_every_strategy(device, transport):
    # One hardware queue and expandable segments are the hardest settings for a GPU transport.
    settings = {
        "CUDA_DEVICE_MAX_CONNECTIONS": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    assert torchrun(3, HERE / "process_ranks.py", device, transport, **settings) == "passed\n" * 3


def interleaved_groups(device):
    parity = dist.get_rank() % 2
    members = [dist.new_group([0, 2]), dist.new_group([1, 3])][parity]
    tensors = qkv(128 + 64 * parity, device=device)
    with seqweave.Group(members, device=device) as group:
        out = group.attention(*(x.chunk(2, 1)[group.rank] for x in tensors))
    check(gathered(out, members), *tensors)


def test_two_groups_of_ranks_that_are_not_consecutive(device):
    run_ranks(4, interleaved_groups, device)


def test_the_readme_shows_the_example_and_it_runs():
    example = ROOT / "examples" / "sliding_tile.py"
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line] == [
        line for line in example.read_text().splitlines() if line
    ]
    assert torchrun(2, example).count("bytes_received") == 2
