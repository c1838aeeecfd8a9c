"""The trials that `seqweave doctor` runs between copies of itself."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from conftest import needs_gpu
from test_cli import PROGRAM


def doctor(folder, *flags, program=PROGRAM, **environment):
    """The exit status and the report, once no process of the doctor's is left."""
    scratch = folder / "scratch"
    scratch.mkdir()
    environment |= {"SEQWEAVE_CALIBRATION": str(folder / "rates"), "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [program, "doctor", "--json", *flags],
        env=os.environ | environment,
        cwd=scratch,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        report = json.load(process.stdout)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert not list(scratch.iterdir())
    return process.returncode, report


def between_processes(report, shard_bytes):
    trials = [trial for trial in report["transports"] if trial["processes"]]
    for trial in trials:
        assert trial["passed"]
        assert trial["gb_per_s"] > 0
        # Each of two ranks receives the other's K and V.
        assert trial["bytes_moved"] == 4 * shard_bytes
    return [trial["transport"] for trial in trials]


def test_doctor_moves_data_between_processes(tmp_path):
    status, report = doctor(tmp_path, "--device", "cpu")
    assert (status, between_processes(report, 2048 * 2 * 128 * 2)) == (0, ["shm"])


def test_doctor_gives_up_on_processes_that_take_too_long(tmp_path):
    status, report = doctor(tmp_path, "--device", "cpu", "--timeout", "0.001")
    assert status == 1
    assert "shm does not work between processes: rank 0" in report["problems"][-1]["what"]
    assert "--timeout" in report["problems"][-1]["advice"]


def install_beside(wheels, prefix):
    """Lays the program out as pip does, with `wheels` as NVIDIA's packages."""
    packages = prefix / "lib/python3.99/site-packages"
    packages.mkdir(parents=True)
    (packages / "nvidia").symlink_to(wheels)
    (prefix / "bin").mkdir()
    return shutil.copy(PROGRAM, prefix / "bin")


@needs_gpu
def test_doctor_moves_data_over_the_nccl_and_nvshmem_that_came_with_pytorch(tmp_path):
    wheels = Path(sysconfig.get_path("purelib"), "nvidia")
    if not all((wheels / name).is_dir() for name in ("nccl", "nvshmem")):
        pytest.skip("needs the wheels of NCCL and NVSHMEM")
    # A cluster's settings must not reach the trial.
    settings = {"NCCL_SOCKET_IFNAME": "absent0", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "absent0"}
    before = set(Path("/dev/shm").glob("mps_shm_*"))
    status, report = doctor(tmp_path, program=install_beside(wheels, tmp_path), **settings)
    used = between_processes(report, 8192 * 2 * 128 * 2)
    assert (status, used) == (0, ["staged", "nccl", "nvshmem"]), report["problems"]
    assert set(Path("/dev/shm").glob("mps_shm_*")) <= before
