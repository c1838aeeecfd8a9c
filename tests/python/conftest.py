import ctypes
import os
import subprocess

import pytest
import torch

# Rank 0 of every group, in this process and in those it starts, proves each plan before it runs.
os.environ["SEQWEAVE_VERIFY"] = "1"
# A calibration that the user has saved must not change what the tests' groups choose.
os.environ["SEQWEAVE_CALIBRATION"] = ""

# Ranks are threads and processes already, and PyTorch's own threads would spin beside them.
torch.set_num_threads(1)

# When two threads make MKL's first call of a function at once, one can get a rough result
# (https://github.com/pytorch/pytorch/issues/188792). A model's timestep embedding magnifies that.
for function in (torch.exp, torch.log, torch.sqrt, torch.sin, torch.cos, torch.tanh, torch.erf):
    function(torch.ones(1))
    function(torch.ones(1, dtype=torch.float64))

# The references make many large temporaries. Unless malloc keeps their memory, a third of a test's
# time goes on page faults. -1 and -3 are glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
for option, variable in ((-1, "MALLOC_TRIM_THRESHOLD_"), (-3, "MALLOC_MMAP_THRESHOLD_")):
    ctypes.CDLL(None).mallopt(option, 1 << 30)
    os.environ[variable] = str(1 << 30)

# All but `auto`, which picks one of them.
STRATEGIES = ("ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU; there is none")


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group: tests that pytest-xdist keeps on one worker")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # A GPU takes one NVSHMEM job at a time, and the doctor starts one.
    for item in items:
        if "nvshmem" in item.name or ("doctor" in item.name and "cuda" in item.name):
            item.add_marker(pytest.mark.xdist_group("nvshmem"))


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=STRATEGIES)
def strategy(request):
    return request.param


@pytest.fixture(params=["model order", "own order"])
def order(request):
    """For 300 tokens."""
    return torch.randperm(300) if request.param == "own order" else None


@pytest.fixture
def container():
    """The path of a mount namespace with a /dev/shm of Docker's size; None without privilege."""
    script = "mount -t tmpfs -o size=64m tmpfs /dev/shm && echo mounted && read line"
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as holder:
        mounted = holder.stdout.readline() == "mounted\n"
        yield f"/proc/{holder.pid}/ns/mnt" if mounted else None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def cache_emptied():
    """PyTorch caches freed memory for each rank's stream, and test workers share one GPU."""
    yield
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 1 << 30:
        torch.cuda.empty_cache()
