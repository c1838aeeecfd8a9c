"""What a program has set up in xDiT, if it has imported it."""

import sys
from typing import Any

from seqweave import _arguments


def sequence_group() -> Any:
    """The torch.distributed group of the ranks that share a sequence, or None."""
    state = sys.modules.get("xfuser.core.distributed.parallel_state")
    if state is None or not state.model_parallel_is_initialized():
        return None
    return state.get_sp_group().device_group


def attention_backend() -> object:
    """The kernel for calls that name none, or None."""
    state = sys.modules.get("xfuser.core.distributed.runtime_state")
    if state is None or not state.runtime_state_is_initialized():
        return None
    return state.get_runtime_state().attention_backend


def has_kv_cache(layer: object) -> bool:
    """Whether PipeFusion keeps keys for this attention module."""
    caches = sys.modules.get("xfuser.core.cache_manager.cache_manager")
    return caches is not None and ("attn", layer) in caches.get_cache_manager().cache


def check_attention_kwargs(options: dict[str, Any]) -> None:
    """xDiT's Wan passes the settings of its sparse kernels to whichever kernel is in use."""
    for name, value in _arguments.instance("attention_kwargs", options, dict).items():
        is_for_sparse_kernels = name == "thw" or "spargeattn_" in name or "vsa_" in name
        if value is not None and not is_for_sparse_kernels:
            expected = "None, or only settings that exact kernels do not read"
            _arguments.refuse(f"attention_kwargs[{name!r}]", value, expected)
