"""Drop-ins for the attention of xDiT, yunchang and Wan2.2, with their names and layouts.

An option that would change the answer and that seqweave lacks raises ArgumentError. Those that only
tune the original's transfers, such as `use_pack_qkv` and `head_balance_layer`, take any value.
"""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from seqweave import _arguments, _bootstrap, _call, _compat_call, _xdit
from seqweave._errors import ArgumentError
from seqweave._group import Group

__all__ = [
    "USP",
    "LongContextAttention",
    "distributed_attention",
    "set_group",
    "set_seq_parallel_pg",
    "xFuserLongContextAttention",
]

# The values of yunchang's AttnType and xDiT's AttentionBackendType that compute exact attention.
_EXACT_KERNELS = ("FA", "FA3", "FLASH", "FLASH_3", "FLASH_4", "FLASHINFER", "CUDNN", "AITER")
_EXACT_FAMILIES = ("TORCH", "SDPA")


def set_group(group: "Group | dist.ProcessGroup | None") -> None:
    """Names the ranks that share a sequence; None goes back to xDiT's group, or else the world.

    The choice holds for this thread, and for threads that have made none.
    """
    is_ready = group is None or isinstance(group, Group)
    _compat_call.choose(group if is_ready else _bootstrap.resolve(group))


def set_seq_parallel_pg(
    sp_ulysses_degree: int,
    sp_ring_degree: int,
    rank: int,
    world_size: int,
    use_ulysses_low: bool = True,
) -> None:
    """Each run of `sp_ulysses_degree * sp_ring_degree` ranks shares a sequence. Collective.

    Only that product counts: seqweave chooses its own strategy among those ranks.
    """
    world = _bootstrap.resolve(None)
    _only(rank=(rank, world.rank()), world_size=(world_size, world.size()))
    ulysses = _arguments.integer("sp_ulysses_degree", sp_ulysses_degree)
    ring = _arguments.integer("sp_ring_degree", sp_ring_degree)
    if min(ulysses, ring) < 1 or world_size % (ulysses * ring) != 0:
        raise ArgumentError(
            f"sp_ulysses_degree is {ulysses} and sp_ring_degree is {ring}; expected positive "
            f"numbers whose product divides world_size, {world_size}"
        )
    own, _ = dist.new_subgroups(ulysses * ring)  # type: ignore[no-untyped-call]
    set_group(own)


class LongContextAttention(torch.nn.Module):
    """yunchang's class. Tensors are [batch, tokens of this rank, heads, head_dim]."""

    def __init__(
        self,
        scatter_idx: int = 2,
        gather_idx: int = 1,
        ring_impl_type: str = "basic",
        use_pack_qkv: bool = False,
        use_sync: bool = False,
        attn_type: object = None,
        attn_processor: None = None,
    ) -> None:
        super().__init__()
        _check_layer(scatter_idx, gather_idx, ring_impl_type, attn_type, attn_processor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        softcap: float = 0.0,
        alibi_slopes: None = None,
        deterministic: bool = False,
        return_attn_probs: bool = False,
    ) -> Tensor:
        _check_call(dropout_p, causal, window_size, alibi_slopes, return_attn_probs)
        _only(softcap=(softcap, 0))
        tensors = _checked([query, key, value])
        with _failing_together(query):
            return _attend(tensors, None, softmax_scale)[0]


class xFuserLongContextAttention(torch.nn.Module):  # noqa: N801
    """xDiT's class. Tensors are [batch, tokens of this rank, heads, head_dim]."""

    def __init__(
        self,
        scatter_idx: int = 2,
        gather_idx: int = 1,
        ring_impl_type: str = "basic",
        use_pack_qkv: bool = False,
        use_kv_cache: bool = False,
        use_sync: bool = False,
        attn_type: object = None,
        attn_processor: None = None,
        q_descale: None = None,
        k_descale: None = None,
        v_descale: None = None,
    ) -> None:
        super().__init__()
        _check_layer(scatter_idx, gather_idx, ring_impl_type, attn_type, attn_processor)
        _only(
            use_kv_cache=(use_kv_cache, False),
            q_descale=(q_descale, None),
            k_descale=(k_descale, None),
            v_descale=(v_descale, None),
        )

    def forward(
        self,
        attn: object,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        joint_tensor_query: Tensor | None = None,
        joint_tensor_key: Tensor | None = None,
        joint_tensor_value: Tensor | None = None,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        alibi_slopes: None = None,
        deterministic: bool = False,
        return_attn_probs: bool = False,
        joint_strategy: str = "none",
    ) -> Tensor:
        """The text's rows come back in front of or behind this rank's. `attn` keys only a cache."""
        _check_call(dropout_p, causal, window_size, alibi_slopes, return_attn_probs)
        text = _text(joint_strategy, joint_tensor_query, joint_tensor_key, joint_tensor_value)
        tensors = _checked([query, key, value, *text])
        with _failing_together(query):
            return _joined(_attend(tensors, None, softmax_scale), joint_strategy)


def USP(  # noqa: N802
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    joint_query: Tensor | None = None,
    joint_key: Tensor | None = None,
    joint_value: Tensor | None = None,
    joint_strategy: str | None = None,
    attn_layer: object = None,
    combine_qkv_a2a: bool | None = None,
    backend: object = None,
    attention_kwargs: dict[str, Any] | None = None,
    head_balance_layer: object = None,
    kv_head_repeat: int = 1,
) -> Tensor:
    """xDiT's function. Tensors are [batch, heads, tokens of this rank, head_dim]."""
    _only(dropout_p=(dropout_p, 0), is_causal=(is_causal, False))
    _check_kernel("backend", backend)
    if attention_kwargs:
        _xdit.check_attention_kwargs(attention_kwargs)
        if backend is None:
            _check_kernel("xDiT's attention_backend", _xdit.attention_backend())
    if attn_layer is not None and _xdit.has_kv_cache(attn_layer):
        raise ArgumentError("attn_layer has a cache of keys for PipeFusion; expected none")
    text = _text(joint_strategy, joint_query, joint_key, joint_value)
    tensors = _checked([query, key, value, *text])
    shares_keys = _arguments.integer("kv_head_repeat", kv_head_repeat) != 1
    if shares_keys and (text or key.shape[1] * kv_head_repeat != query.shape[1]):
        expected = "the heads of query over those of key, and 1 with joint tensors"
        _arguments.refuse("kv_head_repeat", kv_head_repeat, expected)
    with _failing_together(query):
        if shares_keys:
            tensors[1:] = [x.repeat_interleave(kv_head_repeat, 1) for x in tensors[1:]]
        outs = _attend([x.transpose(1, 2) for x in tensors], None, None)
        return _joined(outs, joint_strategy).transpose(1, 2)


def distributed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seq_lens: Tensor | None,
    window_size: tuple[int, int] = (-1, -1),
) -> Tensor:
    """Wan2.2's function. Tensors are [batch, tokens of this rank, heads, head_dim].

    A sample's keys from `seq_lens` on, counted over all ranks, are padding. On a GPU, float32 is
    attended in bfloat16, as in the original.
    """
    _only(window_size=(tuple(window_size), (-1, -1)))
    _checked([q, k, v])
    if seq_lens is not None:
        _arguments.tensor("seq_lens", seq_lens, ("batch",), _arguments.INTEGERS)
        if seq_lens.shape[0] != q.shape[0]:
            _arguments.refuse("seq_lens", seq_lens, f"a length for each of {q.shape[0]} samples")
    dtype = torch.bfloat16 if v.is_cuda and v.dtype == torch.float32 else v.dtype
    with _failing_together(q):
        return _attend([x.to(dtype) for x in (q, k, v)], seq_lens, None)[0].to(q.dtype)


def _checked(tensors: list[Tensor]) -> list[Tensor]:
    names = ("query", "key", "value", "the joint query", "the joint key", "the joint value")
    # PyTorch 2.8 cannot trace a `zip` of unequal lengths.
    return [_call.floats(names[at], x) for at, x in enumerate(tensors)]


def _failing_together(query: Tensor) -> contextlib.AbstractContextManager[None]:
    """For after the checks, so that a caller may still try an option and do without it."""
    if torch.compiler.is_dynamo_compiling():
        return contextlib.nullcontext()
    return _compat_call.group_on(query.device)._failing_together()


def _autocast(tensors: list[Tensor]) -> list[Tensor]:
    """Under autocast a norm returns float32, which the originals leave to PyTorch's attention."""
    query = tensors[0]
    is_mixed = any(x.dtype != query.dtype for x in tensors)
    if is_mixed or (query.is_cuda and query.dtype == torch.float32):
        kind = query.device.type
        if torch.is_autocast_enabled(kind):
            return [x.to(torch.get_autocast_dtype(kind)) for x in tensors]
    return tensors


def _attend(tensors: list[Tensor], seq_lens: Tensor | None, scale: float | None) -> list[Tensor]:
    tensors = _autocast(tensors)
    if torch.compiler.is_dynamo_compiling():
        from seqweave import _ops

        return list(_ops.in_turn(_ops.compat_attention, _ops.detached(*tensors), seq_lens, scale))
    return _compat_call.attend(tensors, seq_lens, scale)


def _text(strategy: object, *tensors: Tensor | None) -> list[Tensor]:
    given = [x for x in tensors if x is not None]
    if len(given) not in (0, 3):
        raise ArgumentError(f"{len(given)} joint tensors are given; expected all three or none")
    if given and strategy not in ("front", "rear"):
        _arguments.refuse("joint_strategy", strategy, "'front' or 'rear' with joint tensors")
    if strategy not in (None, "none", "front", "rear"):
        _arguments.refuse("joint_strategy", strategy, "'none', 'front' or 'rear'")
    return given


def _joined(outs: list[Tensor], strategy: object) -> Tensor:
    if len(outs) == 1:
        return outs[0]
    return torch.cat(outs[::-1] if strategy == "front" else outs, 1)


def _only(**options: tuple[Any, object]) -> None:
    """Each option is its value and the one value that is supported."""
    for name, (value, supported) in options.items():
        if isinstance(value, Tensor) or value != supported:
            _arguments.refuse(name, value, f"{supported!r}, as seqweave supports no other")


def _check_kernel(argument: str, kernel: object) -> None:
    name = str(getattr(kernel, "name", kernel)).upper()
    if kernel is not None and name not in _EXACT_KERNELS and not name.startswith(_EXACT_FAMILIES):
        _arguments.refuse(argument, kernel, "None or an exact kernel, for which seqweave's stands")


def _check_layer(
    scatter_idx: int, gather_idx: int, ring_impl_type: str, attn_type: object, attn_processor: None
) -> None:
    _only(
        scatter_idx=(scatter_idx, 2),
        gather_idx=(gather_idx, 1),
        ring_impl_type=(ring_impl_type, "basic"),
        attn_processor=(attn_processor, None),
    )
    _check_kernel("attn_type", attn_type)


def _check_call(
    dropout_p: float,
    causal: bool,
    window_size: tuple[int, int],
    alibi_slopes: None,
    return_attn_probs: bool,
) -> None:
    _only(
        dropout_p=(dropout_p, 0),
        causal=(causal, False),
        window_size=(tuple(window_size), (-1, -1)),
        alibi_slopes=(alibi_slopes, None),
        return_attn_probs=(return_attn_probs, False),
    )
