"""Attention on one device."""

import pytest
import torch

import seqweave
from conftest import needs_gpu
from support import check, expand, qkv, tile_windows


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("head_dim", [64, 72, 128])
def test_dense(device, dtype, head_dim):
    tensors = qkv(333, 3, head_dim, batch=2, dtype=dtype, device=device)
    out, lse = seqweave.attention(*tensors, scale=0.2, return_lse=True)
    check(out, *tensors, lse=lse, scale=0.2)


def test_float32_on_the_cpu():
    tensors = qkv(200, dtype=torch.float32)
    check(seqweave.attention(*tensors), *tensors)


@pytest.mark.parametrize("block_size", [128, 64, (64, 128), (100, 17)])
@pytest.mark.parametrize("planes", [(1, 1), (1, 3), (2, 1), (2, 3)])
def test_block_masks_with_padding(device, block_size, planes):
    q, k, v = qkv(450, 3, batch=2, device=device)
    sizes = (block_size, block_size) if isinstance(block_size, int) else block_size
    keep = torch.rand(*planes, *(-(-450 // size) for size in sizes)) < 0.5
    valid = (torch.rand(2, 450) < 0.8).to(device)
    k[~valid] = v[~valid] = torch.nan
    mask = seqweave.BlockMask.from_dense(keep.to(device), block_size)
    out, lse = seqweave.attention(q, k, v, mask=mask, key_valid=valid, return_lse=True)
    check(out, q, k, v, lse=lse, allowed=expand(keep, block_size, 450), valid=valid)


@pytest.mark.parametrize("grid", [(4, 16, 12), (5, 13, 11)])
def test_sliding_tile_takes_tensors_in_raster_order(device, grid):
    windows = [(1, 3, 1), (3, 1, 3), (1, 4, 3)]
    tensors = qkv(grid[0] * grid[1] * grid[2], 3, device=device)
    mask = seqweave.masks.sliding_tile(grid, (2, 4, 4), windows)
    allowed = tile_windows(grid, (2, 4, 4), windows)
    out, lse = seqweave.attention(*tensors, mask=mask, return_lse=True)
    check(out, *tensors, lse=lse, allowed=allowed)
    assert mask.density == pytest.approx(allowed.float().mean().item())


LAYOUTS = {
    "heads first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "channels first": lambda x: x.transpose(1, 3).contiguous().transpose(1, 3),
    "misaligned": lambda x: torch.cat([x[..., :1], x], -1)[..., 1:],
    "broadcast heads": lambda x: x[:, :, :1].expand_as(x),
    "requires grad": lambda x: x.requires_grad_(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, layout):
    tensors = [LAYOUTS[layout](x) for x in qkv(150, batch=2, device=device)]
    valid = (torch.rand(150, 2, device=device) < 0.7).T
    check(seqweave.attention(*tensors, key_valid=valid), *tensors, valid=valid)


def test_no_tokens(device):
    out, lse = seqweave.attention(*qkv(0, device=device), return_lse=True)
    assert (out.shape, lse.shape) == ((1, 0, 4, 64), (1, 4, 0))


def test_more_shapes_than_the_device_keeps_tables_for(device):
    q, k, v = qkv(150, 1, device=device)
    first = seqweave.attention(q, k, v)
    for tokens in range(1, 150):
        seqweave.attention(q[:, :tokens], k[:, :tokens], v[:, :tokens])
    assert torch.equal(seqweave.attention(q, k, v), first)
    seqweave.release_memory()
    assert torch.equal(seqweave.attention(q, k, v), first)


@needs_gpu
def test_follows_the_current_stream():
    q, k, v = qkv(512, device="cuda")
    late = torch.zeros_like(v)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(v)
        check(seqweave.attention(q, k, late), q, k, v)


@needs_gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_graph_capture_is_refused():
    tensors = qkv(128, device="cuda")
    seqweave.attention(*tensors)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="CUDA graph"):
        seqweave.attention(*tensors)
