"""Seeded runs of unlike calls on one group, enqueued back to back and checked afterwards.

SEQWEAVE_CASES sets how many runs there are, and SEQWEAVE_FIRST_SEED the first.
"""

import os
import random

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import run_ranks
from random_calls import Call, FramedCall
from random_masks import RaggedCall
from random_strides import StridedCall
from support import local_groups, on_ranks

FIRST_SEED = int(os.environ.get("SEQWEAVE_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEQWEAVE_CASES", "6")))

pytestmark = pytest.mark.filterwarnings("ignore:fewer ranks would be faster")


def draw_calls(seed, ranks, device, kind=Call):
    draw = random.Random(f"calls {seed}")
    torch.manual_seed(seed)
    calls = [kind(draw, ranks, device) for _ in range(3)]
    # The first plan runs again, in a workspace that the others have changed and may have moved.
    return [*calls, calls[0].variant(draw), calls[0]]


def check(calls, results_by_rank):
    for call, results in zip(calls, zip(*results_by_rank, strict=True), strict=True):
        call.check(results)
    # PyTorch would keep tens of gigabytes of the references from the other tests' processes.
    torch.cuda.empty_cache()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Call, StridedCall, FramedCall, RaggedCall])
def test_on_threads(device, seed, kind):
    draw = random.Random(seed)
    ranks = draw.choice([1, 2, 3, 4, 4, 6, 8])
    options = {"nodes": [rank // 2 for rank in range(ranks)] if draw.random() < 0.25 else None}
    if device.type == "cuda":
        options["transport"] = draw.choice(["staged", "ipc"])
        options["kernel"] = draw.choice(["auto", "auto", "sm80"])
    calls = draw_calls(seed, ranks, device, kind)
    with local_groups(device, ranks, **options) as groups:
        bound = [[call.bind(group) for call in calls] for group in groups]
        check(calls, on_ranks(groups, lambda group: [make() for make in bound[group.rank]]))


@needs_gpu
def test_a_batch_of_many_small_downloads_again_and_again():
    """With those of this call as plain copies, the GPU fails within 120 calls (Xid 32)."""
    device = torch.device("cuda:0")
    call = draw_calls(152, 8, device)[2]
    assert (call.qkv[0].shape, call.options["strategy"]) == ((1, 1893, 24, 24), "torus")
    for _ in range(50):
        with local_groups(device, 8, transport="staged") as groups:
            bound = [call.bind(group) for group in groups]
            for _ in range(4):
                results = on_ranks(groups, lambda group, bound=bound: bound[group.rank]())
                torch.cuda.synchronize()
        call.check(results)


def run_all_seeds(device, transport, node_size, seeds):
    node = dist.get_rank() // node_size
    with seqweave.Group(device=device, transport=transport, node=node) as group:
        for seed in seeds:
            calls = draw_calls(
                seed, group.size, group.device, FramedCall if seed % 3 == 2 else Call
            )
            bound = [call.bind(group) for call in calls]
            results = [make() for make in bound]
            by_rank = [None] * group.size if group.rank == 0 else None
            dist.gather_object(results, by_rank)
            if group.rank == 0:
                check(calls, by_rank)


@pytest.mark.parametrize(
    ("device", "transport", "node_size"),
    [
        ("cpu", "auto", 2),
        pytest.param("cuda:0", "staged", 4, marks=needs_gpu),
        pytest.param("cuda:0", "ipc", 4, marks=needs_gpu),
        pytest.param("cuda:0", "staged+nccl", 2, marks=needs_gpu),
        pytest.param("cuda:0", "ipc+nvshmem", 2, marks=needs_gpu),
    ],
)
def test_on_processes(device, transport, node_size):
    run_ranks(4, run_all_seeds, device, transport, node_size, SEEDS, seconds=120 + 5 * len(SEEDS))
