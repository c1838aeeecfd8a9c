"""wire="fp8", against attention on tensors that PyTorch has rounded to float8."""

import pytest
import torch

import seqweave
from support import (
    check,
    cuts,
    expand,
    joined,
    local_groups,
    on_ranks,
    plain_attention,
    qkv,
    sharded,
    with_text,
)


def relative_error(out, q, k, v):
    exact = plain_attention(q, k, v, None, None, None, torch.float64)[0]
    return ((out - exact).norm() / exact.norm()).item()


def representable(sizes, heads, head_dim, dtype, device):
    """Tensors that the wire carries exactly: every centre and scale is known.

    Each shard of 64 tokens has an offset of its own, plus rows and their negatives. A row is a
    power of two times float8 numbers, of which one is the largest there is.
    """
    tensors = []
    for _ in range(3):
        shards = []
        for size in sizes:
            codes = (200 * torch.randn(2, size // 2, heads, head_dim)).clamp(-448, 448)
            codes = (codes / 16).round().mul(16).to(torch.float8_e4m3fn).float()
            codes[..., 3] = 448
            rows = codes * 2.0 ** torch.randint(-9, -7, (2, size // 2, heads, 1))
            shards.append(
                torch.cat([rows, -rows], 1) + torch.randint(-2, 3, (2, 1, heads, head_dim))
            )
        tensors.append(torch.cat(shards, 1).to(device, dtype))
    return tensors


@pytest.mark.parametrize("head_dim", [40, 128])
def test_what_float8_can_hold_arrives_exactly(device, strategy, head_dim):
    sizes = [64, 0, 64, 64]
    video = representable(sizes, 3, head_dim, torch.bfloat16, device)
    text = qkv(9, 3, head_dim, 2, device=device)
    keep = (torch.rand(2, 3, 4, 4) < 0.5) | torch.eye(4, dtype=torch.bool)
    options = {"sizes": sizes, "text": text, "strategy": strategy, "scale": 0.02}
    options["mask"] = seqweave.BlockMask.from_dense(keep, 48)
    with local_groups(device, 4) as groups:
        out, lse = sharded(groups, *video, wire="fp8", **options)
    allowed = with_text(expand(keep, 48, 192), 9)
    check(out, *joined(video, text), lse=lse, allowed=allowed, scale=0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_values_are_rounded_as_pytorch_rounds_them(device, dtype):
    """Each of rank 0's queries sees one of rank 1's keys, so its output is that decoded value."""
    half = torch.randn(1, 32, 2, 64) * 2.0 ** torch.randint(-12, 3, (1, 32, 2, 64))
    half[0, 0, 0, 0] = 65280
    # In this order the sums for the centres cancel exactly.
    sent = torch.stack([half, -half], 2).flatten(1, 2).to(dtype).float()
    v = torch.cat([torch.zeros_like(sent), sent], 1).to(device, dtype)
    mask = seqweave.BlockMask.from_dense(
        torch.eye(128, dtype=torch.bool).roll(64, 1)[None, None], 1
    )
    with local_groups(device, 2) as groups:
        out, _ = sharded(groups, 0 * v, 0 * v, v, mask=mask, strategy="demand", wire="fp8")
    scales = sent.abs().amax(-1, keepdim=True) / 448
    candidates = [(sent / scales * x).to(torch.float8_e4m3fn).float() for x in (1 - 1e-6, 1 + 1e-6)]
    # A tie may fall either way, and the result is rounded to the type.
    errors = torch.stack([(out[:, :64].cpu() - x * scales).abs() for x in candidates]).amin(0)
    assert (errors <= sent.abs() * torch.finfo(dtype).eps + scales * 2**-16 + 2**-24).all()


def test_offsets_that_differ_by_rank_cost_no_precision(device):
    q, k, v = qkv(768, 3, 128, dtype=torch.float16, device=device)
    offsets = 30 * torch.randn(3, 1, 3, 64).expand(-1, 256, -1, -1).reshape(1, 768, 3, 64)
    # Queries that ignore those channels leave the answer as it was.
    q[..., :64] = 0
    shifted = torch.cat([k[..., :64] + offsets.to(k), k[..., 64:]], 3)
    with local_groups(device, 3) as groups:
        plain, moved = (
            sharded(groups, q, keys, v, strategy="demand", wire="fp8")[0] for keys in (k, shifted)
        )
    # Three bits round a number by 2.7% on average, and two tensors are rounded.
    assert 0.005 < relative_error(plain, q, k, v) < 0.04
    assert relative_error(moved, q, shifted, v) < 0.04


def test_invalid_keys_count_for_nothing(device, strategy):
    q, k, v = (x[..., ::2] for x in qkv(300, 3, 128, 2, device=device))
    valid = (torch.rand(2, 300) < 0.7).to(device)
    outs = []
    with local_groups(device, 3) as groups:
        for garbage in (0, 1e30, torch.nan):
            k[~valid] = v[~valid] = garbage
            outs.append(sharded(groups, q, k, v, key_valid=valid, strategy=strategy, wire="fp8")[0])
    assert torch.equal(outs[0], outs[1])
    assert torch.equal(outs[0], outs[2])
    exact = plain_attention(q, k, v, None, valid, None, torch.float64)[0]
    assert (outs[0] - exact).norm() < 0.06 * exact.norm()


def test_a_dynamic_mask_fetches_only_its_codes(device):
    q, k, v = representable([64] * 3, 2, 64, torch.bfloat16, device)
    keep = torch.eye(6, dtype=torch.bool).roll(1, 1).expand(2, 2, 6, 6).to(device)

    def call(group):
        own = cuts([64] * 3)[group.rank]
        rows = seqweave.masks.Rows(keep[:, :, 2 * group.rank :][:, :, :2], 32)
        options = {"mask": rows, "strategy": "demand", "wire": "fp8", "scale": 0.02}
        return group.attention(q[:, own], k[:, own], v[:, own], **options)

    with local_groups(device, 3) as groups:
        out = torch.cat(on_ranks(groups, call), 1)
        received = groups[0].stats().bytes_received
    check(out, q, k, v, allowed=expand(keep, 32, 192), scale=0.02)
    planes = 4
    assert received == planes * (2 * 32 * (64 + 4) + 2 * 3 * 64 * 2)


def test_bytes_are_as_planned_and_the_default_is_lossless():
    tensors = qkv(1024, 4, 128)
    with local_groups("cpu", 4) as groups:
        moved = {}
        for wire in ("fp8", None):
            out, _ = sharded(groups, *tensors, strategy="ulysses", wire=wire)
            lse_bytes = 1024 * 4 * 4 * 3 // 4
            moved[wire] = sum(group.stats().bytes_received for group in groups) - lse_bytes
        shape = {"tokens": 1024, "heads": 4, "head_dim": 128, "topology": groups[0].topology}
    check(out, *tensors)
    rows, centre_rows = 1024 * 4 * 3 // 4, 4 * 3 * (3 * 4)
    assert moved == {None: rows * 4 * 256, "fp8": rows * (3 * 132 + 256) + centre_rows * 256}
    assert seqweave.plan(**shape, strategy="ulysses", wire="fp8").bytes_moved == moved["fp8"]


@pytest.mark.parametrize(
    ("wires", "message"),
    [
        (("int4", "int4"), "wire is 'int4'; expected fp8"),
        ((8, 8), r"wire is 8 \(int\)"),
        (("fp8", None), "wire is fp8 on rank 0 but not given on rank 1"),
    ],
)
def test_a_wrong_wire_is_refused(wires, message):
    tensors = qkv(16)
    with local_groups("cpu", 2) as groups, pytest.raises(seqweave.Error, match=message):
        on_ranks(groups, lambda group: group.attention(*tensors, wire=wires[group.rank]))
