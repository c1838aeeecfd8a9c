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


def doctor(folder, *flags, command=(PROGRAM,), **environment):
    """The exit status and the report, once no process of the doctor's is left."""
    scratch = folder / "scratch"
    scratch.mkdir()
    environment |= {"SEQWEAVE_CALIBRATION": str(folder / "rates"), "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*command, "doctor", "--json", *flags],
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


def install_beside(prefix, *names):
    """Lays the program out as pip does, with those of NVIDIA's packages."""
    packages = prefix / "lib/python3.99/site-packages/nvidia"
    packages.mkdir(parents=True)
    for name in names:
        wheel = Path(sysconfig.get_path("purelib"), "nvidia", name)
        if not wheel.is_dir():
            pytest.skip(f"needs NVIDIA's wheel of {name}")
        (packages / name).symlink_to(wheel)
    (prefix / "bin").mkdir()
    return shutil.copy(PROGRAM, prefix / "bin")


@needs_gpu
def test_doctor_moves_data_over_the_nccl_and_nvshmem_that_came_with_pytorch(tmp_path):
    # A cluster's settings must not reach the trial.
    settings = {"NCCL_SOCKET_IFNAME": "absent0", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "absent0"}
    before = set(Path("/dev/shm").glob("mps_shm_*"))
    status, report = doctor(
        tmp_path, command=[install_beside(tmp_path, "nccl", "nvshmem")], **settings
    )
    used = between_processes(report, 8192 * 2 * 128 * 2)
    assert (status, used) == (0, ["staged", "nccl", "nvshmem"]), report["problems"]
    assert set(Path("/dev/shm").glob("mps_shm_*")) <= before


@needs_gpu
def test_doctor_warns_of_a_dev_shm_that_is_too_small_for_nccl(container, tmp_path):
    if container is None:
        pytest.skip("needs the privilege to make a mount namespace")
    inside = ["nsenter", f"--mount={container}"]
    subprocess.run([*inside, "fallocate", "--length", "40MiB", "/dev/shm/taken"], check=True)
    status, report = doctor(tmp_path, command=[*inside, install_beside(tmp_path, "nccl")])
    (warning,) = (one for one in report["problems"] if one["what"].startswith("NCCL needs"))
    assert "24 MiB are free" in warning["what"]
    assert "--shm-size" in warning["what"]
    assert (status, warning["fatal"]) == (0, False)
