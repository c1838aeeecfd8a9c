"""The rotary embedding of the models' processors, against the same turn in float64."""

import pytest
import torch

from conftest import needs_gpu
from seqweave._models.rotary import rotate

BATCH, TOKENS, HEADS = 2, 37, 5

TABLE_AXES = {
    "each token": (TOKENS,),
    "each token, as in Wan": (1, TOKENS, 1),
    "each sample and head": (BATCH, TOKENS, HEADS),
}

LAYOUTS = {
    "packed": lambda x: x,
    "part of a fused projection": lambda x: torch.cat([x, x, x], 2)[:, :, HEADS : 2 * HEADS],
    "heads first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "misaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    "channels apart": lambda x: torch.stack([x, x], 4)[..., 0],
}


def make_inputs(device, dtype=torch.bfloat16, head_dim=128, axes=(TOKENS,)):
    """No two entries of the tables are related, so reading a wrong one shows."""
    q, k = torch.randn(2, BATCH, TOKENS, HEADS, head_dim, device=device).to(dtype)
    cos, sin = torch.rand(2, *axes, head_dim, device=device) * 2 - 1
    return q, k, (cos, sin)


def assert_turned(outs, q, k, rotary):
    cos, sin = (table.to(q.device, torch.float64) for table in rotary)
    if cos.ndim == 2:
        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    cos, sin = cos[..., 0::2], sin[..., 1::2]
    for out, x in zip(outs, (q, k), strict=True):
        even, odd = x[..., 0::2].double(), x[..., 1::2].double()
        exact = torch.empty(x.shape, dtype=torch.float64, device=x.device)
        exact[..., 0::2] = even * cos - odd * sin
        exact[..., 1::2] = odd * cos + even * sin
        assert (out.dtype, out.device) == (x.dtype, x.device)
        # One rounding to the type, after sums of products under 8 in float32.
        rtol, atol = torch.finfo(x.dtype).eps / 2, 16 * torch.finfo(torch.float32).eps
        torch.testing.assert_close(out.double(), exact, rtol=rtol, atol=atol)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("head_dim", [8, 12, 72, 128])
@pytest.mark.parametrize("tables", TABLE_AXES)
def test_types_and_shapes(device, dtype, head_dim, tables):
    inputs = make_inputs(device, dtype, head_dim, TABLE_AXES[tables])
    assert_turned(rotate(*inputs), *inputs)


@needs_gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("changed", [0, 1], ids=["q", "k"])
def test_any_strides_are_read_and_left_alone(layout, changed):
    *tensors, rotary = make_inputs("cuda")
    views = [LAYOUTS[layout](x) if at == changed else x for at, x in enumerate(tensors)]
    tensors = [x.clone() for x in tensors]
    assert_turned(rotate(*views, rotary), *tensors, rotary)
    assert all(map(torch.equal, views, tensors))


def test_tables_in_float64_on_the_cpu(device):
    q, k, rotary = make_inputs(device)
    rotary = tuple(table.cpu().double() for table in rotary)
    assert_turned(rotate(q, k, rotary), q, k, rotary)


@needs_gpu
def test_no_tokens():
    q, k, (cos, sin) = make_inputs("cuda")
    outs = rotate(q[:, :0], k[:, :0], (cos[:0], sin[:0]))
    assert [out.shape for out in outs] == [(BATCH, 0, HEADS, 128)] * 2


def test_tables_of_another_length_are_refused(device):
    q, k, (cos, sin) = make_inputs(device)
    with pytest.raises(RuntimeError, match=rf"\({TOKENS}\) must match .*\({TOKENS - 1}\)"):
        rotate(q, k, (cos[1:], sin[1:]))


def test_gradients_are_kept(device):
    q, k, rotary = make_inputs(device)
    outs = rotate(q.requires_grad_(), k, rotary)
    assert outs[0].requires_grad
    assert_turned(outs, q, k, rotary)


@needs_gpu
def test_it_is_one_kernel():
    inputs = make_inputs("cuda")
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        rotate(*inputs)
        torch.cuda.synchronize()
    on_gpu = torch.autograd.DeviceType.CUDA
    (name,) = (event.name for event in profile.events() if event.device_type == on_gpu)
    assert "seqweave" in name


@needs_gpu
def test_it_follows_the_current_stream():
    q, k, rotary = make_inputs("cuda")
    late = torch.zeros_like(q)
    rotate(late, k, rotary)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        outs = rotate(late.copy_(q), k, rotary)
        assert_turned(outs, q, k, rotary)
