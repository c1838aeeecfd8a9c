"""Bad input and failing ranks give errors that name the cause."""

import re

import pytest
import torch

import seqweave
from conftest import needs_gpu
from seqweave import BlockMask, Group, Placement, attention, masks
from support import check, local_groups, qkv, sharded, start

Q, K, V = qkv(256)


def ones(*shape):
    return torch.ones(*shape, dtype=torch.bool)


def alone(method, *tensors, **options):
    with local_groups("cpu", 1) as (group,):
        getattr(group, method)(*tensors, **options)


BAD_CALLS = {
    "q is None (NoneType); expected a tensor": lambda: attention(None, K, V),
    "k is a torch.bfloat16 tensor of shape [256, 4, 64]": lambda: attention(Q, K[0], V),
    "q is a torch.float64 tensor": lambda: attention(Q.double(), K, V),
    "v has type float16; expected bfloat16": lambda: attention(Q, K, V.half()),
    "on meta; expected a strided tensor": lambda: attention(Q, K.to("meta"), V),
    "k has shape [1, 100, 4, 64]; expected [1, 256, 4, 64]": lambda: attention(Q, K[:, :100], V),
    "q has head_dim 60; expected a multiple of 8": lambda: attention(*qkv(8, head_dim=60)),
    "q has head_dim 256": lambda: attention(*qkv(8, head_dim=256)),
    "q has batch 1 and 0 heads": lambda: attention(*qkv(8, heads=0)),
    "key_valid has shape [1, 9]; expected [1, 256]": lambda: attention(
        Q, K, V, key_valid=ones(1, 9)
    ),
    "expected type torch.bool": lambda: attention(Q, K, V, key_valid=torch.ones(1, 256)),
    "scale is nan": lambda: attention(Q, K, V, scale=float("nan")),
    "scale is 'big' (str); expected a number": lambda: attention(Q, K, V, scale="big"),
    "return_lse is 'no' (str)": lambda: attention(Q, K, V, return_lse="no"),
    "kernel is 'sm90'; on CPU expected auto, cpu": lambda: attention(Q, K, V, kernel="sm90"),
    "expected a BlockMask": lambda: attention(Q, K, V, mask=ones(1, 1, 2, 2)),
    "mask has 3 x 3 blocks of 128 x 128 tokens; expected 2 x 2": lambda: attention(
        Q, K, V, mask=BlockMask.from_dense(ones(1, 1, 3, 3))
    ),
    "mask has 2 heads; expected 1 or the tensors' 4": lambda: attention(
        Q, K, V, mask=BlockMask.from_dense(ones(1, 2, 2, 2))
    ),
    "mask has batch 2": lambda: attention(Q, K, V, mask=BlockMask.from_dense(ones(2, 1, 2, 2))),
    "mask is for 64 tokens; expected the 256": lambda: attention(
        Q, K, V, mask=masks.sliding_tile((4, 4, 4), (2, 2, 2), [(1, 1, 1)])
    ),
    "keep is a torch.bool tensor of shape [2, 2]": lambda: BlockMask.from_dense(ones(2, 2)),
    "keep has shape [1, 1, 0, 2]": lambda: BlockMask.from_dense(ones(1, 1, 0, 2)),
    "block_size is (0, 0)": lambda: BlockMask.from_dense(ones(1, 1, 2, 2), 0),
    "block_size[0] is 1.5": lambda: BlockMask.from_dense(ones(1, 1, 2, 2), 1.5),
    "grid is (4, 4) (tuple)": lambda: masks.sliding_tile((4, 4), (2, 2, 2), [(1, 1, 1)]),
    "tile is (2, 0, 2)": lambda: masks.sliding_tile((4, 4, 4), (2, 0, 2), [(1, 1, 1)]),
    "windows[0] is 1 (int)": lambda: masks.sliding_tile((4, 4, 4), (2, 2, 2), (1, 1, 1)),
    "ranks is 0": lambda: Placement.contiguous(10, 0),
    "rank is 2; expected 0 to 1": lambda: Placement.contiguous(10, 2).indices(2),
    "the placement's 10 tokens in dimension 1": lambda: Placement.contiguous(10, 2).shard(Q, 0),
    "placement is for 2 ranks; expected the group's 1": lambda: alone(
        "attention", Q, K, V, placement=Placement.contiguous(256, 2)
    ),
    "placement gives rank 0 10 tokens, but its q has 256": lambda: alone(
        "attention", Q, K, V, placement=Placement.contiguous(10, 1)
    ),
    "strategy is 'fast'; expected one of auto": lambda: alone(
        "attention", Q, K, V, strategy="fast"
    ),
    "text_q has shape [1, 8, 2, 64]": lambda: alone("joint_attention", Q, K, V, *qkv(8, 2)),
    "text_valid has shape [1, 7]; expected [1, 8]": lambda: alone(
        "joint_attention", Q, K, V, *qkv(8), text_valid=ones(1, 7)
    ),
    "devices has 0 entries": lambda: Group.local([]),
    "devices is 'cpu' (str)": lambda: Group.local("cpu"),
    "devices[1] is 'tpu'": lambda: Group.local(["cpu", "tpu"]),
    "transport is 'pigeon'": lambda: Group.local(["cpu"] * 2, transport="pigeon"),
    "transport is 'ipc'; expected auto or shm": lambda: Group.local(["cpu"] * 2, transport="ipc"),
    "timeout is 0": lambda: Group.local(["cpu"] * 2, timeout=0),
    "torch.distributed is not initialised": Group,
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments(message):
    with pytest.raises(ValueError, match=re.escape(message)) as raised:
        BAD_CALLS[message]()
    assert isinstance(raised.value, seqweave.Error)


def test_a_gpu_that_does_not_exist():
    with pytest.raises(seqweave.Error, match="cuda:99"):
        Group.local(["cpu", "cuda:99"])


@needs_gpu
def test_bad_devices():
    with pytest.raises(ValueError, match="k is on cpu; expected q's device, cuda:0"):
        attention(Q.cuda(), K, V.cuda())
    with pytest.raises(ValueError, match="q has type float32; on cuda:0 expected bfloat16"):
        attention(*qkv(8, dtype=torch.float32, device="cuda"))
    with pytest.raises(ValueError, match="q is on cuda:0; expected the group's device, cpu"):
        alone("attention", *qkv(8, device="cuda"))


DISAGREEMENTS = {
    "heads is 4 on rank 0 but 2 on rank 1": ({"heads": 2}, {}),
    "type is bfloat16 on rank 0 but float16 on rank 1": ({"dtype": torch.float16}, {}),
    "strategy is auto on rank 0 but ring on rank 1": ({}, {"strategy": "ring"}),
    "scale is 0.125 on rank 0 but 0.5 on rank 1": ({}, {"scale": 0.5}),
    "mask is not given on rank 0": ({}, {"mask": BlockMask.from_dense(ones(1, 1, 1, 1))}),
    "placement is not given on rank 0": ({}, {"placement": Placement.contiguous(24, 3)}),
}


@pytest.mark.parametrize("message", DISAGREEMENTS)
def test_every_rank_raises_when_ranks_disagree(device, message):
    def call(group):
        shape, options = DISAGREEMENTS[message] if group.rank == 1 else ({}, {})
        group.attention(*qkv(8, device=device, **shape), **options)

    with local_groups(device, 3) as groups:
        for future in start(groups, call):
            with pytest.raises(ValueError, match=message):
                future.result()


def test_a_bad_argument_on_one_rank_ends_the_group_and_a_new_one_works(device):
    q, k, v = qkv(16, device=device)
    with local_groups(device, 2) as groups:
        good, bad = start(groups, lambda group: group.attention(q, k, None if group.rank else v))
        assert isinstance(bad.exception(), ValueError)
        with pytest.raises(seqweave.GroupError, match="rank 1 raised: v is None"):
            good.result()
        with pytest.raises(seqweave.GroupError, match="takes no more calls"):
            sharded(groups, q, k, v)
    with local_groups(device, 2) as groups:
        check(sharded(groups, q, k, v)[0], q, k, v)


def test_a_rank_that_never_calls(device):
    message = "rank 0 timed out after 0.2 s waiting for rank 1 to make the call"
    with (
        local_groups(device, 2, timeout=0.2) as groups,
        pytest.raises(seqweave.Error, match=message),
    ):
        groups[0].attention(*qkv(8, device=device))


def test_a_closed_group(device):
    first, second = Group.local([device] * 2)
    second.close()
    with pytest.raises(seqweave.GroupError, match="the group is closed"):
        second.attention(*qkv(8, device=device))
    with pytest.raises(seqweave.GroupError, match="rank 1 closed the group"):
        first.attention(*qkv(8, device=device))


@needs_gpu
def test_a_gpu_that_stalls_releases_its_peers_and_spoils_their_output():
    tensors = qkv(256, device="cuda")
    streams = [torch.cuda.Stream() for _ in range(2)]

    def call(group, stall_cycles):
        with torch.cuda.stream(streams[group.rank]):
            torch.cuda._sleep(stall_cycles * group.rank)
            return group.attention(*tensors, strategy="ring")

    torch.cuda.synchronize()
    with local_groups("cuda:0", 2, timeout=1) as groups:
        assert all(future.exception() is None for future in start(groups, lambda g: call(g, 1)))
        out = start(groups, lambda group: call(group, 5_000_000_000))[0].result()
        streams[0].synchronize()
        assert out.isnan().all()
        with pytest.raises(seqweave.GroupError, match="GPU of rank 1 to start call 2"):
            call(groups[0], 0)
