"""The drop-ins, against unsharded attention."""

import enum

import pytest
import torch

import seqweave
from seqweave import compat
from support import check, joined, local_groups, on_ranks, qkv

AttnType = enum.Enum("AttnType", ["FA3", "TORCH_CUDNN", "SPARSE_SAGE"])


@pytest.fixture(autouse=True)
def no_group_is_left_chosen():
    yield
    compat.set_group(None)


def on_shards(device, tensors, call):
    def run(group):
        compat.set_group(group)
        return call(*(x.chunk(3, 1)[group.rank] for x in tensors))

    with local_groups(device, 3) as groups:
        return on_ranks(groups, run)


def xdit_class(q, k, v, text=(None,) * 3, side="none"):
    names = ("joint_tensor_query", "joint_tensor_key", "joint_tensor_value")
    layer = compat.xFuserLongContextAttention(attn_type=AttnType.FA3)
    text = dict(zip(names, text, strict=True))
    return layer(None, query=q, key=k, value=v, joint_strategy=side, **text)


def xdit_function(q, k, v, text=(), side=None):
    q, k, v, *text = (x.transpose(1, 2).contiguous() for x in (q, k, v, *text))
    return compat.USP(q, k, v, 0.0, False, *text, joint_strategy=side).transpose(1, 2)


@pytest.mark.parametrize("call", [xdit_class, xdit_function])
def test_xdit_without_text(device, call):
    tensors = qkv(100, 5, batch=2, device=device)
    check(torch.cat(on_shards(device, tensors, call), 1), *tensors)


@pytest.mark.parametrize("side", ["front", "rear"])
@pytest.mark.parametrize("call", [xdit_class, xdit_function])
def test_xdit_returns_the_text_inside_every_rank_s_output(device, call, side):
    video, text = qkv(100, 5, batch=2, device=device), qkv(7, 5, batch=2, device=device)
    outs = on_shards(device, video, lambda *own: call(*own, text, side))
    outs = [out.roll(-7, 1) if side == "front" else out for out in outs]
    for out in outs:
        check(torch.cat([*(one[:, :-7] for one in outs), out[:, -7:]], 1), *joined(video, text))


def test_yunchang_takes_a_scale(device):
    tensors = qkv(100, device=device)
    layer = compat.LongContextAttention(use_pack_qkv=True, attn_type=AttnType.TORCH_CUDNN)
    outs = on_shards(device, tensors, lambda *own: layer(*own, 0.0, 0.3))
    check(torch.cat(outs, 1), *tensors, scale=0.3)


@pytest.mark.parametrize("lengths", [[100, 31], [102, 102]])
def test_wan_leaves_out_the_padding(device, lengths):
    tensors = qkv(102, batch=2, device=device)
    lengths = torch.tensor(lengths)
    outs = on_shards(device, tensors, lambda *own: compat.distributed_attention(*own, lengths))
    check(torch.cat(outs, 1), *tensors, valid=(torch.arange(102) < lengths[:, None]).to(device))


X = torch.zeros(1, 8, 2, 8)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("dropout_p", lambda: compat.LongContextAttention()(X, X, X, dropout_p=0.1)),
        ("causal", lambda: compat.LongContextAttention()(X, X, X, causal=True)),
        ("softcap", lambda: compat.LongContextAttention()(X, X, X, softcap=30.0)),
        ("return_attn_probs", lambda: compat.LongContextAttention()(X, X, X, return_attn_probs=1)),
        ("scatter_idx", lambda: compat.LongContextAttention(scatter_idx=1)),
        ("ring_impl_type", lambda: compat.LongContextAttention(ring_impl_type="zigzag")),
        ("attn_type", lambda: compat.LongContextAttention(attn_type=AttnType.SPARSE_SAGE)),
        ("use_kv_cache", lambda: compat.xFuserLongContextAttention(use_kv_cache=True)),
        ("q_descale", lambda: compat.xFuserLongContextAttention(q_descale=X)),
        ("alibi_slopes", lambda: compat.xFuserLongContextAttention()(0, X, X, X, alibi_slopes=X)),
        ("is_causal", lambda: compat.USP(X, X, X, is_causal=True)),
        ("attn_layer", lambda: compat.USP(X, X, X, attn_layer=object())),
        ("backend", lambda: compat.USP(X, X, X, backend="sage")),
        ("all three", lambda: compat.USP(X, X, X, joint_key=X, joint_strategy="rear")),
        ("joint_strategy", lambda: compat.USP(X, X, X, 0, False, X, X, X)),
        ("window_size", lambda: compat.distributed_attention(X, X, X, None, (4, 4))),
        ("seq_lens", lambda: compat.distributed_attention(X, X, X, torch.tensor([8, 8]))),
        ("init_process_group", lambda: compat.USP(X, X, X)),
    ],
)
def test_what_is_lacking_raises(name, call):
    with pytest.raises(seqweave.ArgumentError, match=name):
        call()
