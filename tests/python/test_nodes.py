"""Groups that span nodes. One machine poses as several, by labels or by network namespaces."""

import ctypes
import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import seqweave
from conftest import STRATEGIES, needs_gpu
from processes import gathered, run_ranks
from support import check, checker, cuts, expand, joined, local_groups, qkv, sharded, with_text


def every_strategy(device, transport, nodes):
    moved = {}
    with seqweave.Group(device=device, transport=transport, node=nodes[dist.get_rank()]) as group:
        # The second size makes the workspace grow; the third comes after it is released.
        for sizes in ([100, 0, 57, 9], [300, 200, 211, 128], [64] * 4):
            tokens, span = sum(sizes), cuts(sizes)[group.rank]
            video, text = qkv(tokens, 5, device=device), qkv(9, 5, device=device)
            keep = torch.rand(1, 5, -(-tokens // 128), -(-tokens // 128)) < 0.6
            own = [*(x[:, span] for x in video), *text]
            mask = seqweave.BlockMask.from_dense(keep)
            # Nothing waits between these calls, so that they follow each other closely.
            results = [
                group.joint_attention(*own, mask=mask, strategy=strategy)
                for strategy in (*reversed(STRATEGIES), "auto")
            ]
            results.append(group.joint_attention(*own, mask=mask, strategy="torus", overlap=False))
            blocks = slice(span.start // 128, -(-span.stop // 128) if own[0].numel() else 0)
            rows = seqweave.masks.Rows(keep[:, :, blocks].to(device))
            results.append(group.joint_attention(*own, mask=rows, strategy="demand"))
            compare = checker(*joined(video, text), allowed=with_text(expand(keep, 128, tokens), 9))
            for out, text_out in results:
                compare(torch.cat([gathered(out), text_out], 1))
            if tokens > 500:
                group.release_memory()
        for strategy in ("ring", "ulysses"):
            group.attention(*qkv(64, device=device), strategy=strategy)
            moved[strategy] = (group.stats().bytes_sent, group.stats().bytes_received)
        return group.stats().transport, moved


@pytest.mark.parametrize(
    ("device", "transport", "nodes", "used"),
    [
        ("cpu", "auto", [0, 0, 1, 1], "shm+gloo"),
        ("cpu", "shm", [7, 3, 7, 7], "shm+gloo"),
        pytest.param("cuda:0", "auto", [0, 0, 1, 1], "staged+nccl", marks=needs_gpu),
        pytest.param("cuda:0", "ipc+nccl", [0, 1, 0, 1], "ipc+nccl", marks=needs_gpu),
        pytest.param("cuda:0", "nccl", [0, 0, 0, 0], "nccl", marks=needs_gpu),
        pytest.param("cuda:0", "nvshmem", [0, 0, 1, 1], "staged+nvshmem", marks=needs_gpu),
        pytest.param("cuda:0", "ipc+nvshmem", [0, 1, 0, 1], "ipc+nvshmem", marks=needs_gpu),
        pytest.param("cuda:0", "nvshmem", [0, 0, 0, 0], "nvshmem", marks=needs_gpu),
    ],
)
def test_every_strategy_across_nodes(device, transport, nodes, used):
    environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if "ipc" in transport else {}
    results = run_ranks(4, every_strategy, device, transport, nodes, environment=environment)
    shard = 64 * 4 * 64 * 2
    assert results == [(used, {"ring": (6 * shard,) * 2, "ulysses": (3 * shard,) * 2})] * 4


def nvshmem_twice():
    pair = [dist.new_group([0, 1]), dist.new_group([2])][dist.get_rank() // 2]
    tensors = qkv(96, device="cuda")
    for _ in range(2):
        with seqweave.Group(transport="nvshmem") as group:
            out = group.attention(*(x.chunk(3, 1)[group.rank] for x in tensors))
            check(gathered(out), *tensors)
            with pytest.raises(seqweave.Error, match="another group of this process"):
                seqweave.Group(transport="nvshmem")
    if pair.size() == 2:
        with pytest.raises(seqweave.Error, match=r"already runs in this process as PE \d of 3"):
            seqweave.Group(pair, transport="nvshmem")


@needs_gpu
def test_nvshmem_joins_the_job_that_is_running_or_refuses():
    run_ranks(3, nvshmem_twice)


def refusals():
    rank = dist.get_rank()
    with pytest.raises(ValueError, match="node is given on only one of ranks 0 and 1"):
        seqweave.Group(device="cpu", node=rank or None)
    with pytest.raises(ValueError, match="transport is 'nccl'; expected auto or shm"):
        seqweave.Group(device="cpu", node=rank, transport="nccl")
    with pytest.raises(seqweave.Error, match="node is 'b'"):
        seqweave.Group(device="cpu", node="b" if rank else 0)


def test_bad_nodes():
    run_ranks(2, refusals)
    with pytest.raises(ValueError, match="nodes has 1 entries; expected one for each of 2"):
        seqweave.Group.local(["cpu"] * 2, nodes=[0])


def test_threads_can_pose_as_nodes(device):
    tensors = qkv(256, device=device)
    with local_groups(device, 4, nodes=[0, 0, 1, 1]) as groups:
        check(sharded(groups, *tensors, strategy="usp")[0], *tensors)
        # Ulysses between two ranks moves half of four shards and of the LSE; the ring two shards.
        assert groups[0].stats().bytes_received == tensors[0].nbytes + 64 * 4 * 4 // 2


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Three network namespaces on a bridge in a fourth."""
    switch, *names = (f"seqweave-{os.getpid()}-{name}" for name in ("switch", "a", "b", "c"))
    if not shutil.which("ip"):
        pytest.skip("needs iproute2's ip, which is not installed")
    try:
        try:
            for name in (switch, *names):
                ip("netns", "add", name)
            ip("-n", switch, "link", "add", "bridge", "up", "type", "bridge")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"needs the privilege to make network namespaces: {error.stderr.decode()}")
        for index, name in enumerate(names):
            port = f"port{index}"
            ip("-n", switch, "link", "add", port, "type", "veth", "peer", "eth0", "netns", name)
            ip("-n", switch, "link", "set", port, "master", "bridge", "up")
            ip("-n", name, "address", "add", f"192.0.2.{index + 1}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names
    finally:
        for name in (switch, *names):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def enter_host(names, rank):
    with open(f"/run/netns/{names[rank // 2]}") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def bytes_received_by_host():
    dist.barrier()
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    count = next(int(line.split(":")[1].split()[0]) for line in lines if "eth0:" in line)
    dist.barrier()
    return count


def count_traffic(shape):
    tensors = qkv(*shape)
    traffic = {}
    with seqweave.Group(device="cpu") as group:
        for strategy in ("usp", "topology", "torus"):
            before = bytes_received_by_host()
            out = group.attention(*(x.chunk(6, 1)[group.rank] for x in tensors), strategy=strategy)
            traffic[strategy] = bytes_received_by_host() - before
            check(out, tensors[0].chunk(6, 1)[group.rank], *tensors[1:])
    return traffic


def test_three_hosts_see_the_predicted_saving_on_their_interfaces(hosts):
    tokens, heads, head_dim = shape = (768, 6, 128)
    traffic = run_ranks(
        6,
        count_traffic,
        shape,
        environment={"GLOO_SOCKET_IFNAME": "eth0"},
        prepare=functools.partial(enter_host, hosts),
    )
    tensor_bytes = 2 * tokens * heads * head_dim
    for strategy, tensors in {"usp": 2 * 2, "topology": 4 * 2 / 3, "torus": 4 * 2 / 3}.items():
        counted = sum(host[strategy] for host in traffic[::2])
        # Packet headers, acknowledgements and the barriers come on top.
        assert 1 <= counted / (tensors * tensor_bytes) < 1.08, strategy
