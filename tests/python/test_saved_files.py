"""What saving does to the file system. Every file of seqweave's is written as a placement is."""

import os
import resource
import stat
import subprocess
import sys

import pytest

import seqweave
from seqweave import Placement

SAVE_AND_LOAD = """
import os, sys
import seqweave
mask = seqweave.masks.sliding_tile((30, 48, 80), (6, 8, 8), [(3, 3, 3)])
placement = seqweave.Placement.contiguous(115_200, 8, mask)
print(os.getpid(), flush=True)
input()
for _ in range(100):
    placement.save(sys.argv[1])
    assert seqweave.Placement.load(sys.argv[1]).indices(7).equal(placement.indices(7))
"""
REPLACE = """
import os
for turn in range(5000):
    os.link(str(turn % 2), "next")
    os.replace("next", "file")
"""


def test_containers_with_equal_process_ids_save_to_one_path(tmp_path):
    contained = ["unshare", "--pid", "--fork"]
    if subprocess.run([*contained, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs the privilege to make a PID namespace")
    command = [*contained, sys.executable, "-c", SAVE_AND_LOAD, tmp_path / "file"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        assert one.stdout.readline() == other.stdout.readline() == "1\n"
        for process in (one, other):
            print(file=process.stdin, flush=True)
    assert (one.returncode, other.returncode) == (0, 0)
    assert os.listdir(tmp_path) == ["file"]


def test_a_file_loads_while_it_is_replaced_by_one_of_another_length(tmp_path):
    for name, ranks in (("file", 2), ("0", 2), ("1", 20)):
        Placement.contiguous(100, ranks).save(tmp_path / name)
    seen = set()
    with subprocess.Popen([sys.executable, "-c", REPLACE], cwd=tmp_path) as writer:
        while writer.poll() is None:
            seen.add(Placement.load(tmp_path / "file").ranks)
    assert (writer.returncode, seen) == (0, {2, 20})


@pytest.mark.parametrize("exists", [True, False])
def test_saving_through_links_replaces_the_file_at_their_end(tmp_path, exists):
    (tmp_path / "store").mkdir()
    (tmp_path / "link").symlink_to("store/latest")
    (tmp_path / "store/latest").symlink_to("file")
    if exists:
        (tmp_path / "store/file").write_text("an older file")
    Placement.contiguous(10, 3).save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "store/latest").is_symlink()
    assert Placement.load(tmp_path / "store/file").ranks == 3


def test_a_link_to_itself_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("link")
    with pytest.raises(seqweave.ArgumentError, match="cannot be written: Too many levels"):
        Placement.contiguous(10, 3).save(tmp_path / "link")


def access(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_replaced_file_keeps_its_permissions_and_owner(tmp_path, mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = access(path)
    Placement.contiguous(10, 3).save(path)
    assert access(path) == before


def test_a_new_file_is_like_any_other_and_may_have_the_longest_name(tmp_path):
    path = tmp_path / ("n" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    Placement.contiguous(10, 3).save(path)
    (tmp_path / "other").touch()
    assert access(path) == access(tmp_path / "other")
    assert Placement.load(path).ranks == 3


@pytest.mark.parametrize("ranks", [20, 1000])
def test_a_failed_write_names_the_cause_and_leaves_the_old_file(tmp_path, ranks):
    path = tmp_path / "file"
    path.write_text("an older file")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(seqweave.ArgumentError, match="cannot be written: File too large"):
            Placement.contiguous(100_000, ranks).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["file"]
    assert path.read_text() == "an older file"
