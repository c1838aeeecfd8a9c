"""Ranks in processes of their own enqueue without waiting for each other, unless that is unsafe."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from support import check, qkv


def call_from_threads(transport, threads):
    tensors = [qkv(512 + 256 * index, 4, device="cuda") for index in range(threads)]
    groups = [seqweave.Group(transport=transport, timeout=20) for _ in tensors]

    def call_often(group, whole):
        own = [x.chunk(2, 1)[dist.get_rank()] for x in whole]
        return [group.attention(*own, strategy=s) for s in ("ulysses", "ring") * 8]

    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(call_often, groups, tensors))
    for outs, whole in zip(results, tensors, strict=True):
        assert all(torch.equal(out, outs[index % 2]) for index, out in enumerate(outs))
        for out in outs[:2]:
            check(gathered(out), *whole)


@needs_gpu
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("transport", ["staged", "ipc"])
def test_groups_that_share_a_stream_and_a_hardware_queue(transport, threads):
    environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    run_ranks(2, call_from_threads, transport, threads, environment=environment)
