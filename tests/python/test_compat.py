"""The drop-ins, against unsharded attention."""

import enum
import sys
import types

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


def yunchang_class(q, k, v):
    return compat.LongContextAttention()(q, k, v)


@pytest.mark.parametrize("call", [xdit_class, xdit_function, yunchang_class])
def test_autocast_makes_up_for_a_norm_s_float32(device, call):
    def autocast(*own):
        with torch.autocast(device.type, torch.float16):
            return call(*own)

    q, k, v = qkv(100, dtype=torch.float16, device=device)
    given = (q.float(), k.float(), v.float() if device.type == "cuda" else v)
    check(torch.cat(on_shards(device, given, autocast), 1), q, k, v)
    with pytest.raises(seqweave.ArgumentError, match="has type float"):
        on_shards(device, given, call)


WAN_SETTINGS = {"thw": (4, 5, 5), "spargeattn_cdfthreshold": 0.9, "use_vsa_first_frame_mask": True}


def test_usp_takes_what_xdit_s_own_models_pass(device):
    def call(*own):
        attn = torch.nn.Identity()
        options = {"attn_layer": attn, "head_balance_layer": attn, "attention_kwargs": WAN_SETTINGS}
        return compat.USP(*(x.transpose(1, 2) for x in own), **options).transpose(1, 2)

    tensors = qkv(100, device=device)
    check(torch.cat(on_shards(device, tensors, call), 1), *tensors)


def test_usp_shares_a_head_of_keys_among_neighbouring_heads_of_queries(device):
    def call(*own):
        return compat.USP(*(x.transpose(1, 2) for x in own), kv_head_repeat=3).transpose(1, 2)

    q, k, v = qkv(100, 6, device=device)
    outs = on_shards(device, [q, k[:, :, :2], v[:, :, :2]], call)
    shared = [0, 0, 0, 1, 1, 1]
    check(torch.cat(outs, 1), q, k[:, :, shared], v[:, :, shared])


def test_usp_refuses_xdit_s_key_cache_and_sparse_kernel(monkeypatch):
    attn = torch.nn.Identity()
    state = types.SimpleNamespace(cache={("attn", attn): None}, attention_backend="sparge")
    xdit = types.SimpleNamespace(
        get_cache_manager=lambda: state,
        runtime_state_is_initialized=lambda: True,
        get_runtime_state=lambda: state,
    )
    for name in ("cache_manager.cache_manager", "distributed.runtime_state"):
        monkeypatch.setitem(sys.modules, f"xfuser.core.{name}", xdit)
    with pytest.raises(seqweave.ArgumentError, match="attn_layer has a cache"):
        compat.USP(X, X, X, attn_layer=attn)
    with pytest.raises(seqweave.ArgumentError, match="attention_backend is 'sparge'"):
        compat.USP(X, X, X, attention_kwargs=WAN_SETTINGS)


def test_yunchang_takes_a_scale(device):
    tensors = qkv(100, device=device)
    layer = compat.LongContextAttention(use_pack_qkv=True, attn_type=AttnType.TORCH_CUDNN)
    outs = on_shards(device, tensors, lambda *own: layer(*own, 0.0, 0.3))
    check(torch.cat(outs, 1), *tensors, scale=0.3)


@pytest.mark.parametrize("tokens", [102, 100], ids=["equal shards", "unequal shards"])
@pytest.mark.parametrize("lengths", [[100, 31], [102, 102], [97, 70]])
def test_wan_leaves_out_the_padding(device, tokens, lengths):
    tensors = qkv(tokens, batch=2, device=device)
    lengths = torch.tensor(lengths)
    outs = on_shards(device, tensors, lambda *own: compat.distributed_attention(*own, lengths))
    check(torch.cat(outs, 1), *tensors, valid=(torch.arange(tokens) < lengths[:, None]).to(device))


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
        ("attn_mask", lambda: compat.USP(X, X, X, attention_kwargs={"attn_mask": X})),
        ("valid_kv_len", lambda: compat.USP(X, X, X, attention_kwargs={"valid_kv_len": 1})),
        ("kv_head_repeat", lambda: compat.USP(X, X, X, kv_head_repeat=2)),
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


def test_a_refused_option_leaves_the_group_usable():
    def call(*own):
        with pytest.raises(seqweave.ArgumentError, match="kv_head_repeat"):
            compat.USP(*own, kv_head_repeat=2)
        return xdit_function(*own)

    tensors = qkv(100)
    check(torch.cat(on_shards("cpu", tensors, call), 1), *tensors)
