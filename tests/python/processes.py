"""Runs a function as the ranks of a torch.distributed group, each in a process of its own."""

import faulthandler
import multiprocessing
import os
import pickle
import resource
import tempfile
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

# Ranks fork from one server that has imported torch, which saves seconds for each of them.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch", "seqweave"])

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_DISABLE_NCCL": "1",
}


def main(rank, size, folder, body, arguments, environment, prepare, seconds):
    faulthandler.dump_traceback_later(seconds - 3)
    # NCCL takes ranks with different host ids for different machines, so they can share a GPU.
    os.environ.update({**LOOPBACK, "NCCL_HOSTID": f"host{rank}", **environment})
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        if prepare:
            prepare(rank)
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        outcome = (body(*arguments), None)
    except BaseException:
        outcome = (None, traceback.format_exc())
    Path(folder, f"{rank}.part").write_bytes(pickle.dumps(outcome))
    Path(folder, f"{rank}.part").rename(Path(folder, str(rank)))


def run_ranks(size, body, *arguments, lost=(), environment=None, prepare=None, seconds=120):
    """Returns what `body` returns on each rank. The ranks in `lost` are not expected to return."""
    with tempfile.TemporaryDirectory() as folder:
        common = (size, folder, body, arguments, environment or {}, prepare, seconds)
        ranks = [CONTEXT.Process(target=main, args=(rank, *common)) for rank in range(size)]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + seconds
        for rank, process in enumerate(ranks):
            if rank not in lost:
                process.join(max(0, deadline - time.monotonic()))
        statuses = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
            process.join()
        files = [Path(folder, str(rank)) for rank in range(size)]
        outcomes = [
            pickle.loads(one.read_bytes()) if one.exists() else (None, None) for one in files
        ]
    errors = [f"rank {rank}: {error}" for rank, (_, error) in enumerate(outcomes) if error]
    assert not errors, "\n".join(errors)
    assert all(status == 0 for rank, status in enumerate(statuses) if rank not in lost), statuses
    return [result for result, _ in outcomes]


def on_forks(count, tmp_path, scenario):
    """Runs `scenario(rank)` on the CPU. A new process would take seconds to import diffusers."""

    def run(rank):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(rank), LOCAL_RANK=str(rank))
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=count, rank=rank)
        scenario(rank)

    torch.multiprocessing.start_processes(run, nprocs=count, start_method="fork")


def own_bytes(field):
    pages = Path("/proc/self/statm").read_text().split()
    return int(pages[["mapped", "resident"].index(field)]) * resource.getpagesize()


def gathered(part, members=None):
    parts = [None] * dist.get_world_size(members)
    dist.all_gather_object(parts, part.cpu(), group=members)
    return torch.cat(parts, 1).to(part.device)
