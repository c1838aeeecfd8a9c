"""Ranks as separate processes, started by torchrun."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import needs_gpu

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


def passes(processes, scenario, *arguments, **environment):
    output = torchrun(processes, HERE / "process_ranks.py", scenario, *arguments, **environment)
    return output.count(f"{scenario} passed")


@pytest.mark.parametrize(("device", "transport"), [("cpu", "shm"), *ON_GPU])
def test_every_strategy(device, transport):
    # One hardware queue and expandable segments are the hardest settings for a GPU transport.
    settings = {
        "CUDA_DEVICE_MAX_CONNECTIONS": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    assert passes(3, "strategies", device, transport, **settings) == 3


def test_two_groups_of_ranks_that_are_not_consecutive(device):
    assert passes(4, "interleaved_groups", str(device), "auto") == 4


def test_a_rank_that_dies_is_named(device):
    assert passes(2, "a_rank_dies", str(device), "auto") == 1


def test_ctrl_c_ends_a_wait():
    assert passes(2, "an_interrupt", "cpu", "shm") == 2


def test_the_readme_shows_the_example_and_it_runs():
    example = ROOT / "examples" / "sliding_tile.py"
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line] == [
        line for line in example.read_text().splitlines() if line
    ]
    assert torchrun(2, example).count("bytes_received") == 2
