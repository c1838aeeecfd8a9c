"""Many calls, large tensors, and little memory."""

import os
import random
import resource
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, expand, local_groups, on_ranks, plain_attention, qkv

STRATEGIES = ("ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus")


def own_bytes(field):
    pages = Path("/proc/self/statm").read_text().split()
    return int(pages[["mapped", "resident"].index(field)]) * resource.getpagesize()


def random_layer(tokens, device):
    """Tensors, a mask, the exact answer, and the tolerance."""
    tensors = qkv(tokens, 5, device=device)
    keep = torch.rand(1, 5, -(-tokens // 32), -(-tokens // 32)) < 0.6
    exact, plain = (
        plain_attention(*tensors, expand(keep, 32, tokens), None, None, dtype)[0]
        for dtype in (torch.float64, torch.bfloat16)
    )
    return tensors, seqweave.BlockMask.from_dense(keep, 32), exact, 2 * (plain - exact).abs().max()


def test_back_to_back_calls_with_more_plans_than_the_cache_holds(device):
    calls = 10_000 if device.type == "cuda" else 400
    layers = [random_layer(64 + 7 * index, device) for index in range(20)]
    plans = [(layer, strategy) for layer in layers for strategy in STRATEGIES]
    later = random.Random(0).choices(plans, k=calls)

    def run(group, sequence):
        worst = torch.zeros((), dtype=torch.float64, device=device)
        for (tensors, mask, exact, tolerance), strategy in sequence:
            *own, expected = (x.tensor_split(4, 1)[group.rank] for x in (*tensors, exact))
            out = group.attention(*own, mask=mask, strategy=strategy)
            worst = worst.maximum((out - expected).abs().max() / tolerance)
        return worst.item(), group.stats().workspace_bytes

    def memory():
        on_device = -torch.cuda.mem_get_info()[0] if device.type == "cuda" else 0
        return torch.tensor([own_bytes("resident"), on_device])

    with local_groups(device, 4) as groups:
        first = on_ranks(groups, lambda group: run(group, plans))
        before = memory()
        second = on_ranks(groups, lambda group: run(group, later))
        assert (memory() - before).max() < 32 << 20
    assert all(worst <= 1 for worst, _ in first + second)
    assert [size for _, size in first] == [size for _, size in second]


@needs_gpu
def test_tensors_of_more_than_two_to_the_31_elements():
    blocks, heads = 1056, 128
    tensors = [
        torch.randn(1, 128 * blocks, heads, 128, dtype=torch.bfloat16, device="cuda") for _ in "qkv"
    ]
    assert tensors[0][:, :-256].numel() > 2**31
    # The last four blocks attend to each other, and every other one to itself.
    keep = torch.eye(blocks, dtype=torch.bool)
    keep[-4:, -4:] = True
    mask = seqweave.BlockMask.from_dense(keep[None, None])
    last = [x[:, -512:] for x in tensors]
    check(seqweave.attention(*tensors, mask=mask)[:, -512:], *last)

    def call(group):
        own = [x.tensor_split([128 * blocks - 256], 1)[group.rank] for x in tensors]
        return group.attention(*own, mask=mask, strategy="demand")[:, -256:]

    with local_groups("cuda:0", 2) as groups:
        check(torch.cat(on_ranks(groups, call), 1), *last)


def run_out_of_memory():
    shard = torch.empty(1, 32768, 8, 128, dtype=torch.bfloat16)
    with seqweave.Group(device="cpu") as group:
        _, most = limits = resource.getrlimit(resource.RLIMIT_AS)
        if group.rank == 1:
            # There is room for the output, and none for the workspace.
            resource.setrlimit(resource.RLIMIT_AS, (own_bytes("mapped") + 2 * shard.nbytes, most))
        with pytest.raises(seqweave.Error) as raised:
            group.attention(shard, shard, shard, strategy="ulysses", overlap=False)
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return str(raised.value)


def test_a_rank_that_runs_out_of_memory_is_named():
    other, own = run_ranks(2, run_out_of_memory)
    assert "Cannot allocate memory" in own
    assert f"rank 1 raised: {own}" in other


def name_the_gpu_differently(rank):
    if rank == 1 and os.environ["DEVICE"] != "cpu":
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        os.environ["CUDA_VISIBLE_DEVICES"] = subprocess.check_output(query, text=True).split()[0]


def attend_in_a_container():
    tensors = qkv(128, device=os.environ["DEVICE"])
    with seqweave.Group(device=os.environ["DEVICE"]) as group:
        check(
            gathered(group.attention(*(x.chunk(2, 1)[dist.get_rank()] for x in tensors))), *tensors
        )
        return Path("/proc/self/maps").read_text()


def test_neither_dev_shm_nor_the_visible_devices_matter(device):
    environment = {"DEVICE": str(device)}
    for maps in run_ranks(
        2, attend_in_a_container, environment=environment, prepare=name_the_gpu_differently
    ):
        # multiprocessing keeps its semaphores there.
        assert "/dev/shm/" not in maps.replace("/dev/shm/sem.", "")
        assert "memfd:seqweave" in maps
