"""`cmake --install`. scripts/check-packages checks the Python packages."""

import re
import subprocess
from pathlib import Path

import pytest

from seqweave import _core

BUILD = Path(_core.__file__).parent.parent.parent
PAGE = Path(__file__).parent.parent.parent / "docs" / "install.md"


def run(*command):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="needs a CMake build folder")
def test_the_project_in_the_manual_builds_against_an_installation_that_was_moved(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "second")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    headers = "".join(f"#include <seqweave/{x.name}>\n" for x in prefix.glob("include/seqweave/*"))
    (tmp_path / "CMakeLists.txt").write_text(blocks["cmake"])
    (tmp_path / "main.cpp").write_text(blocks["cpp"] + headers)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "mean") == "4 20\n"
    assert "run" in run(prefix / "bin" / "seqweave", "--help")
