"""Calls in which peers wait for each other at a receiver, as on a PCIe server with peer access."""

import pytest
import torch

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from seqweave.masks import Rows
from support import checker, expand, local_groups, on_ranks, qkv

RANKS = 3
BLOCK = 32
BLOCKS = 2 * RANKS
PCIE = seqweave.Topology.preset("pcie5", gpus=RANKS)


class WideLayer:
    """Only writes of a megabyte take turns. Many heads make those with the least arithmetic."""

    def __init__(self, device):
        self.tensors = qkv(BLOCKS * BLOCK, 36, 128, batch=12, device=device)
        self.keep = (torch.rand(1, 36, BLOCKS, BLOCKS) < 0.8).to(device)
        self.check = checker(*self.tensors, allowed=expand(self.keep, BLOCK, BLOCKS * BLOCK))

    def run(self, group):
        own = [x.chunk(RANKS, 1)[group.rank] for x in self.tensors]
        static = seqweave.BlockMask.from_dense(self.keep.cpu(), BLOCK)
        rows = Rows(self.keep.chunk(RANKS, 2)[group.rank], BLOCK)
        return [
            group.attention(*own, mask=mask, strategy=strategy)
            for strategy in ("ulysses", "demand")
            for mask in (static, rows)
        ]


@pytest.mark.parametrize("router", ["0", "1", "always"])
def test_threads_that_take_turns_give_the_answer(device, router, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_ROUTER", router)
    layer = WideLayer(device)
    transport = "shm" if device.type == "cpu" else "ipc"
    with local_groups(device, RANKS, transport=transport, topology=PCIE) as groups:
        for outs in zip(*on_ranks(groups, layer.run), strict=True):
            layer.check(torch.cat(outs, 1))


def take_turns():
    layer = WideLayer("cuda:0")
    with seqweave.Group(device="cuda:0", transport="ipc", topology=PCIE) as group:
        for out in [*layer.run(group), *layer.run(group)]:
            layer.check(gathered(out))


@needs_gpu
def test_processes_that_take_turns_give_the_answer():
    run_ranks(RANKS, take_turns)
