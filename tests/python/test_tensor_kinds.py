"""Tensors whose memory does not hold their elements, or not yet, and tracers that miss the call."""

import time

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as collectives
from torch.fx.experimental.proxy_tensor import make_fx

import seqweave
from processes import run_ranks
from seqweave import BlockMask, attention
from seqweave.masks import Rows, TopK
from support import check, expand, local_groups, qkv, start


class Wrapper(torch.Tensor):
    """Keeps its elements in another tensor, as a DTensor or a quantised tensor does."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, **layout, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, _types, arguments, options=None):
        return cls(function(arguments[0].inner, *arguments[1:], **(options or {})))


def use_pending_sums(device):
    members = dist.new_group(backend="gloo" if device.type == "cpu" else "nccl")
    tensors = qkv(300, dtype=torch.float16, device=device)
    keep = (torch.rand(1, 4, 5, 5) < 0.5).to(device)
    valid = (torch.rand(1, 300) < 0.8).to(device)
    allowed = expand(keep, 64, 300)

    def pending(x):
        """Rank 0 holds zeros until the late rank 1 has added `x`."""
        time.sleep(0.1 * dist.get_rank())
        own = x if dist.get_rank() else torch.zeros_like(x)
        raw = own.view(torch.uint8) if x.dtype == torch.bool else own
        result = collectives.all_reduce(raw, "sum", members).view(x.dtype)
        assert isinstance(result, collectives.AsyncCollectiveTensor)
        return result

    check(attention(*pending(torch.stack(tensors))), *tensors)
    for index in range(3):
        given = [pending(x) if at == index else x for at, x in enumerate(tensors)]
        check(attention(*given), *tensors)
    check(attention(*tensors, key_valid=pending(valid)), *tensors, valid=valid)
    for make in (Rows, BlockMask.from_dense):
        check(attention(*tensors, mask=make(pending(keep), 64)), *tensors, allowed=allowed)

    q, k, _ = tensors
    with local_groups(device, 1) as (group,):
        expected = group.predict(q, k, TopK(0.4, 64)).keep
        late = pending(q)
        rows = group.predict(late, k, TopK(0.4, 64))
        # A collective is waited for once, so the side stream must not be the only one to wait.
        assert torch.equal(late.clone(), q)
        assert torch.equal(rows.keep, expected)
    dist.barrier()


def test_calls_wait_for_functional_collectives(device):
    run_ranks(2, use_pending_sums, device)


def test_subclasses_with_memory_work(device):
    tensors = qkv(100, device=device)
    check(attention(*map(torch.nn.Parameter, tensors)), *tensors)


Q, K, V = torch.stack(qkv(128, dtype=torch.float32))
KEEP = torch.ones(2, 1, 1, 1, 1, dtype=torch.bool)[1]
POINTERS = torch.tensor([0, 1], dtype=torch.int32)

WRAPPED = {
    "q": lambda: attention(Wrapper(Q), K, V),
    "v": lambda: attention(Q, K, Wrapper(V)),
    "key_valid": lambda: attention(Q, K, V, key_valid=Wrapper(torch.ones(1, 128, dtype=bool))),
    "mask": lambda: attention(Q, K, V, mask=Rows(Wrapper(KEEP))),
    "keep": lambda: BlockMask.from_dense(Wrapper(KEEP)),
    "indptr": lambda: BlockMask.from_bsr(Wrapper(POINTERS), POINTERS[:1]),
    "token_order": lambda: TopK(0.5, token_order=Wrapper(POINTERS)),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_wrappers_are_refused(name):
    with pytest.raises(seqweave.ArgumentError, match=f"^{name} is a Wrapper with no memory"):
        WRAPPED[name]()


def test_a_wrapper_on_one_rank_reaches_the_others():
    def call(group):
        return group.predict(Q, Wrapper(K) if group.rank else K, TopK(0.5))

    with local_groups("cpu", 2) as groups:
        good, _ = start(groups, call)
    with pytest.raises(seqweave.GroupError, match="rank 1 raised: k is a Wrapper"):
        good.result()


@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
def test_fake_tensors_are_refused():
    with FakeTensorMode() as mode, pytest.raises(seqweave.ArgumentError, match="q is a FakeTensor"):
        attention(*map(mode.from_tensor, (V, V, V)))


def test_a_view_of_freed_memory_is_refused(device):
    q, k, _ = tensors = qkv(64, device=device)
    _, _, v = torch.stack(tensors)
    v.untyped_storage().resize_(0)
    with pytest.raises(seqweave.ArgumentError, match="v is a Tensor with no memory"):
        attention(q, k, v)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.functionalize])
def test_function_transforms_are_refused(device, transform):
    tensors = torch.stack(qkv(64, device=device))[None]
    with pytest.raises(seqweave.ArgumentError, match="q is a Tensor with no memory"):
        transform(lambda x: attention(*[x.view(3, 1, 64, 4, 64)[2]] * 3))(tensors)


def test_a_lazily_negated_view_is_refused():
    numbers = torch.complex(K, V)
    check(attention(Q, K, numbers.imag), Q, K, V)
    with pytest.raises(seqweave.ArgumentError, match="v is a lazily negated view"):
        attention(Q, K, numbers.conj().imag)


class Attend(torch.nn.Module):
    def forward(self, q, k, v):
        return attention(q, k, v)


def jit_trace(module, tensors):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("needs torch.jit.trace, which this PyTorch no longer has")
    torch.jit.trace(module, tensors)


TRACERS = {
    "by torch.jit.trace": jit_trace,
    "or make_fx": lambda module, tensors: make_fx(module)(*tensors),
    "Tensor with no memory": lambda *example: torch.export.export(*example, strict=False),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
@pytest.mark.parametrize("message", TRACERS)
def test_tracers_that_would_miss_the_call_are_refused(device, message):
    with pytest.raises(seqweave.ArgumentError, match=message):
        TRACERS[message](Attend(), tuple(qkv(64, device=device)))
