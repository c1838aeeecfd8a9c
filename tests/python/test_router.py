"""The process that issues a rank's copies when `demand` has a dynamic mask, or in every call."""

import contextlib
import functools
import os
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from seqweave.masks import Rows, TopK
from support import (
    ROUTER_TIMEOUT,
    check,
    checker,
    expand,
    joined,
    local_groups,
    on_ranks,
    qkv,
    sharded,
    start,
    with_text,
)

BLOCK = 32
ON_THE_CPU = {"SEQWEAVE_ROUTER": "1"}
on_every_route = pytest.mark.parametrize(
    ("device", "transport"),
    [("cpu", "shm"), *(pytest.param("cuda:0", x, marks=needs_gpu) for x in ("staged", "ipc"))],
)
in_both_settings = pytest.mark.parametrize("setting", ["1", "always"])


@pytest.fixture(autouse=True)
def routers_on_the_cpu(request, monkeypatch):
    if "cuda" not in request.node.name:
        monkeypatch.setenv("SEQWEAVE_ROUTER", "1")


def live_routers():
    """The parent of each, by its own PID."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, name, state, parent = path.read_text().split()[:4]
            if name == "(seqweave-router)" and state != "Z":
                found[int(pid)] = int(parent)
    return found


def own_routers():
    return [pid for pid, parent in live_routers().items() if parent == os.getpid()]


class Layer:
    """Random tensors and a random mask, which ranks can pass as rows or as a static mask."""

    def __init__(self, device, ranks, blocks_a_rank=4):
        self.ranks, blocks = ranks, ranks * blocks_a_rank
        self.tensors = qkv(blocks * BLOCK, device=device)
        self.keep = torch.rand(1, 4, blocks, blocks, device=device) < 0.15
        self.static = seqweave.BlockMask.from_dense(self.keep.cpu(), BLOCK)

    def own(self, group):
        return [x.chunk(self.ranks, 1)[group.rank] for x in self.tensors]

    def run(self, group, dynamic=True):
        rows = Rows(self.keep.chunk(self.ranks, 2)[group.rank], BLOCK)
        mask = rows if dynamic else self.static
        return group.attention(*self.own(group), mask=mask, strategy="demand")

    def check(self, out):
        check(out, *self.tensors, allowed=expand(self.keep, BLOCK, out.shape[1]))


def counts(group):
    return group.stats().bytes_sent, group.stats().bytes_received


@on_every_route
@in_both_settings
def test_static_and_dynamic_calls_alternate_while_the_workspace_changes(
    device, transport, setting, monkeypatch
):
    monkeypatch.setenv("SEQWEAVE_ROUTER", setting)
    layers = [Layer(device, 3, blocks) for blocks in (2, 2, 6, 6, 3)]

    def call(group):
        outs = []
        for layer in layers:
            if layer is layers[-1]:
                group.release_memory()
            outs += [layer.run(group, dynamic) for dynamic in (True, False, True, True)]
        group.predict(*layers[-1].own(group)[:2], TopK(0.5, BLOCK))
        routed = counts(group)
        layers[-1].run(group, dynamic=False)
        assert routed == counts(group)
        return outs

    with local_groups(device, 3, transport=transport) as groups:
        for index, outs in enumerate(zip(*on_ranks(groups, call), strict=True)):
            layers[index // 4].check(torch.cat(outs, 1))


def test_a_router_lives_from_the_first_call_that_needs_it_until_the_group_closes(device):
    layer = Layer(device, 2)
    with open(__file__) as stray, local_groups(device, 2) as groups:
        os.set_inheritable(stray.fileno(), True)
        on_ranks(groups, lambda group: layer.run(group, dynamic=False))
        on_ranks(groups, lambda group: group.attention(*layer.own(group), mask=TopK(0.5, BLOCK)))
        assert not own_routers()
        on_ranks(groups, layer.run)
        routers = own_routers()
        assert len(routers) == 2
        for pid in routers:
            assert os.getpgid(pid) == pid
            assert __file__ not in map(os.readlink, Path(f"/proc/{pid}/fd").iterdir())
        on_ranks(groups, lambda group: group.release_memory())
        for pid in routers:
            # The board is all that is left.
            maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
            assert len({line.split()[4] for line in maps if "memfd:seqweave" in line}) == 1
    assert not any(Path(f"/proc/{pid}").exists() for pid in routers)


def test_without_a_router_the_caller_routes(device, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_ROUTER", "0")
    layer = Layer(device, 2)
    with local_groups(device, 2) as groups:
        layer.check(torch.cat(on_ranks(groups, layer.run), 1))
        assert not own_routers()


@on_every_route
def test_every_strategy_can_leave_its_copies_to_routers(device, transport, monkeypatch):
    video, text = qkv(700, 6, device=device), qkv(9, 6, device=device)
    keep = torch.rand(1, 6, 22, 22) < 0.3
    valid = torch.rand(1, 700, device=device) < 0.9
    mask = seqweave.BlockMask.from_dense(keep, BLOCK)
    check_one = checker(
        *joined(video, text),
        allowed=with_text(expand(keep, BLOCK, 700), 9),
        valid=torch.nn.functional.pad(valid, (0, 9), value=True),
    )
    moved = {"0": [], "always": []}
    for setting, of_setting in moved.items():
        monkeypatch.setenv("SEQWEAVE_ROUTER", setting)
        with local_groups(device, 3, transport=transport) as groups:
            for strategy in ("ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus"):
                options = {"text": text, "key_valid": valid, "mask": mask, "strategy": strategy}
                check_one(*sharded(groups, *video, **options))
                of_setting.append(list(map(counts, groups)))
            assert len(own_routers()) == (3 if setting == "always" else 0)
    assert moved["always"] == moved["0"]


def join_with_a_setting(settings, **options):
    os.environ["SEQWEAVE_ROUTER"] = settings[dist.get_rank()]
    with pytest.raises(seqweave.ArgumentError) as raised:
        seqweave.Group(**options)
    return str(raised.value)


def test_ranks_must_agree_on_routing_every_call():
    join = functools.partial(join_with_a_setting, device="cpu")
    for message in run_ranks(3, join, ["always", "always", "1"]):
        assert "SEQWEAVE_ROUTER is 'always' on only one of ranks 0 and 2" in message


@needs_gpu
def test_nvshmem_refuses_to_route_every_call():
    join = functools.partial(join_with_a_setting, device="cuda:0", transport="nvshmem")
    for message in run_ranks(2, join, ["always"] * 2):
        assert "no router can open, but SEQWEAVE_ROUTER is 'always'" in message


def test_an_unknown_setting_is_pointed_out(monkeypatch, capfd):
    monkeypatch.setenv("SEQWEAVE_ROUTER", "all")
    with local_groups("cpu", 1):
        assert "is 'all', which counts as 1; expected 0, 1 or always" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGKILL, "was killed by signal 9"), (signal.SIGSTOP, "stands still")],
    ids=["killed", "stopped"],
)
@in_both_settings
def test_a_lost_router_fails_the_group(device, number, words, setting, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_ROUTER", setting)
    run = functools.partial(Layer(device, 2).run, dynamic=setting == "1")

    def call(group):
        assert run(group).isnan().all()
        run(group)

    with local_groups(device, 2, timeout=2 if device.type == "cpu" else ROUTER_TIMEOUT) as groups:
        on_ranks(groups, run)
        if device.type == "cuda":
            torch.cuda.synchronize()
        os.kill(own_routers()[0], number)
        for future in start(groups, call):
            with pytest.raises(seqweave.GroupError, match=f"router process of rank . {words}"):
                future.result()
    assert not own_routers()


def run_on_nodes(device, transport, nodes):
    layers = [Layer(device, len(nodes), blocks) for blocks in (2, 5)]
    node = nodes[dist.get_rank()]
    with seqweave.Group(device=device, transport=transport, node=node) as group:
        for layer in layers:
            for out in [layer.run(group, dynamic) for dynamic in (True, False, True)]:
                layer.check(gathered(out))
        return len(own_routers())


@pytest.mark.parametrize(
    ("device", "transport"),
    [
        ("cpu", "shm"),
        *(pytest.param("cuda:0", x, marks=needs_gpu) for x in ("ipc+nccl", "staged+nccl")),
    ],
)
@in_both_settings
def test_processes_on_two_nodes(device, transport, setting):
    arguments, environment = (device, transport, [0, 0, 1]), {"SEQWEAVE_ROUTER": setting}
    assert run_ranks(3, run_on_nodes, *arguments, environment=environment) == [1, 1, 0]


@needs_gpu
def test_nvshmem_does_without_routers():
    assert run_ranks(3, run_on_nodes, "cuda:0", "staged+nvshmem", [0, 0, 1]) == [0, 0, 0]


def die_with_a_router(folder):
    group = seqweave.Group(device="cpu")
    Layer("cpu", 2).run(group)
    (folder / str(*own_routers())).touch()
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def test_routers_end_when_their_ranks_are_killed(tmp_path):
    with pytest.raises(AssertionError, match=r"\[-9, -9\]"):
        run_ranks(2, die_with_a_router, tmp_path, environment=ON_THE_CPU)
    routers = {int(path.name) for path in tmp_path.iterdir()}
    assert len(routers) == 2
    deadline = time.monotonic() + 20
    while routers & live_routers().keys():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_ahead(transport):
    """In a process of its own, so that no earlier test has loaded the kernels."""
    layers = [Layer("cuda:0", 2) for _ in range(3)]
    placement = seqweave.Placement.contiguous(layers[0].tensors[0].shape[1], 2)

    def call(group):
        out = group.attention(*layers[0].own(group), mask=TopK(0.5, BLOCK), strategy="demand")
        group.gather(out, placement)
        group.predict(*layers[0].own(group)[:2], TopK(0.5, BLOCK))
        return [layer.run(group, dynamic) for layer in layers for dynamic in (True, False)]

    # These free a block, and launch a kernel for the first time.
    stalls = (torch.cuda.empty_cache, lambda: torch.ones(4, device="cuda").cumprod(0))
    with local_groups("cuda:0", 2, transport=transport) as groups:
        on_ranks(groups, call)
        for stall in stalls:
            torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
            torch.cuda.synchronize()
            torch.cuda._sleep(2_000_000_000)
            slept = torch.cuda.current_stream().record_event()
            results = on_ranks(groups, call)
            assert not slept.query()
            stall()
            for index, outs in enumerate(zip(*results, strict=True)):
                layers[index // 2].check(torch.cat(outs, 1))


@needs_gpu
@pytest.mark.parametrize(("transport", "queues"), [("staged", 8), ("staged", 1), ("ipc", 8)])
@in_both_settings
def test_cuda_calls_return_at_once_and_the_caller_may_then_block_the_driver(
    transport, queues, setting
):
    environment = {"CUDA_DEVICE_MAX_CONNECTIONS": str(queues), "SEQWEAVE_ROUTER": setting}
    run_ranks(1, run_ahead, transport, environment=environment)
