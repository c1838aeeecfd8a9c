"""Static masks, against their definitions token by token."""

import itertools
import math
import pickle
import re
import struct

import numpy as np
import pytest
import torch

import seqweave
from seqweave import BlockMask, masks
from support import as_lists, check_mask, expand, qkv, tile_windows


def radial_by_definition(frames, size, decay, sink, block):
    tokens = frames * size
    blocks = math.ceil(tokens / block)
    keep = torch.zeros(blocks, blocks, dtype=torch.bool)
    apart = (torch.arange(size)[:, None] - torch.arange(size)).abs()
    for i, j in itertools.product(range(frames), repeat=2):
        distance = abs(i - j)
        length = 2 ** (size.bit_length() - distance.bit_length())
        if distance <= 1 or (sink and j == 0):
            pair = apart >= 0
        elif length >= 128 or distance % int(128 / length) == 0:
            pair = apart <= max(decay * length, block)
        else:
            continue
        (row, top), (column, left) = divmod(i * size, block), divmod(j * size, block)
        pads = (left, -(left + size) % block, top, -(top + size) % block)
        padded = torch.nn.functional.pad(pair, pads)
        counts = padded.unflatten(1, (-1, block)).unflatten(0, (-1, block)).sum(1)
        kept = 5 * (counts > block / 3).sum(2) > 3 * (counts > 0).sum(2)
        keep[row : row + kept.shape[0], column : column + kept.shape[1]] |= kept
    if tokens % block:
        keep[-1] = keep[:, -1] = True
    return expand(keep[None, None], block, tokens)


@pytest.mark.parametrize(
    ("grid", "decay", "sink", "block"),
    [((5, 8, 32), 0.2, False, 32), ((7, 9, 15), 0.5, True, 16), ((18, 5, 10), 1, False, 64)],
)
def test_radial(device, grid, decay, sink, block):
    allowed = radial_by_definition(grid[0], grid[1] * grid[2], decay, sink, block)
    assert not allowed.all()
    check_mask(device, masks.radial(grid, decay, sink=sink, block_size=block), allowed)


@pytest.mark.parametrize(
    ("frames", "decay", "sink", "blocks"),
    [(18, 0.2, True, 83_728), (20, 0.8, True, 126_912), (30, 0.95, False, 222_452)],
)
def test_radial_at_the_shapes_of_wan_and_hunyuan(frames, decay, sink, blocks):
    mask = masks.radial((frames, 48, 80), decay, sink=sink)
    assert round(mask.density * (frames * 30) ** 2) == blocks


def test_radial_leaves_no_query_of_tiny_frames_without_keys():
    _, lse = seqweave.attention(*qkv(512), mask=masks.radial((32, 4, 4), 1), return_lse=True)
    assert lse.isfinite().all()


def test_from_dense(device, order):
    keep = torch.rand(2, 2, 5, 10) < 0.5
    mask = BlockMask.from_dense(keep, (64, 32), token_order=order)
    check_mask(device, mask, expand(keep, (64, 32), 300), order)


@pytest.mark.parametrize(("block_size", "tokens"), [((64, 64), None), ((128, 32), 300)])
def test_from_bsr(device, order, block_size, tokens):
    keep = torch.rand(*(math.ceil(300 / size) for size in block_size)) < 0.6
    keep[1] = False
    indptr = torch.nn.functional.pad(keep.sum(1).cumsum(0), (1, 0)).to(device)
    indices = keep.nonzero()[:, 1].int().to(device)
    mask = BlockMask.from_bsr(indptr, indices, block_size, tokens=tokens, token_order=order)
    check_mask(device, mask, expand(keep[None, None], block_size, 300), order)


def test_from_indices_with_valid_lengths(device, order):
    keep = torch.rand(2, 2, 5, 5) < 0.6
    indices, counts = as_lists(keep)
    indices[torch.arange(5) >= counts[..., None]] = -1
    lengths = torch.tensor([64, 17, 0, 48, 30])
    mask = BlockMask.from_indices(indices, counts, 64, key_lengths=lengths, token_order=order)
    valid = (torch.arange(64) < lengths[:, None]).flatten()[:300]
    check_mask(device, mask, expand(keep, 64, 300) & valid, order)


def test_from_bsr_takes_a_matrix_of_scipy():
    sparse = pytest.importorskip("scipy.sparse")
    allowed = expand(torch.rand(1, 1, 5, 10) < 0.5, (60, 30), 300)
    matrix = sparse.bsr_matrix(allowed[0, 0].numpy(), blocksize=(60, 30))
    check_mask("cpu", BlockMask.from_bsr(matrix.indptr, matrix.indices, matrix.blocksize), allowed)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", ["plain", "reversed", "other byte order", "read-only file"])
def test_numpy_arrays(kind, tmp_path):
    paths = (tmp_path / f"{index}.npy" for index in itertools.count())

    def convert(tensor):
        array = tensor.numpy()
        if kind == "reversed":
            return np.flip(np.flip(array).copy())
        if kind == "other byte order":
            return array.astype(array.dtype.newbyteorder())
        if kind == "read-only file":
            np.save(path := next(paths), array)
            return np.load(path, mmap_mode="r")
        return array

    keep, order = torch.rand(2, 2, 5, 5) < 0.6, torch.randperm(300)
    allowed = expand(keep, 64, 300)
    mask = BlockMask.from_dense(convert(keep), 64, token_order=convert(order))
    check_mask("cpu", mask, allowed, order)
    lengths = convert(torch.tensor([64, 64, 64, 64, 30], dtype=torch.int32))
    mask = BlockMask.from_indices(*map(convert, as_lists(keep)), 64, key_lengths=lengths)
    check_mask("cpu", mask, allowed & (torch.arange(300) < 286))
    predictor = masks.TopK(0.5, token_order=convert(order))
    assert torch.equal(seqweave.Placement.contiguous(300, 1, predictor).indices(0), order)


def test_sliding_tile_masks_on_alternating_grids_stay_apart(device):
    shapes = [((2, 8, 12), (1, 4, 4)), ((2, 8, 12), (2, 2, 4)), ((2, 12, 8), (2, 2, 4))]
    made = [masks.sliding_tile(grid, tile, [(1, 1, 3)]) for grid, tile in shapes]
    for mask, (grid, tile) in zip(made, shapes, strict=True):
        check_mask(device, mask, tile_windows(grid, tile, [(1, 1, 3)]))


def test_masks_pickle(order):
    keep = torch.rand(1, 2, 5, 5) < 0.5
    mask = pickle.loads(pickle.dumps(BlockMask.from_dense(keep, 64, token_order=order)))
    check_mask("cpu", mask, expand(keep, 64, 300), order)


def test_a_mask_pickled_in_the_first_format_opens():
    axis = [3, 0, 64, 128, 64]
    words = [1, 1, 1, *axis, *axis, 1, 0, 0, 1, 2, 0, 64, 1, 0, 64, 64, 128, 1, 0, 128]
    mask = BlockMask.__new__(BlockMask)
    mask.__setstate__(struct.pack(f"{len(words)}q", *words))
    check_mask("cpu", mask, expand(torch.ones(1, 1, 2, 2).tril().bool(), 64, 128))


def bsr(indptr, indices, **options):
    return BlockMask.from_bsr(torch.tensor(indptr), torch.tensor(indices), **options)


def listed(indices, counts, **options):
    return BlockMask.from_indices(torch.tensor([[indices]]), torch.tensor([[counts]]), **options)


def ordered(token_order):
    return BlockMask.from_dense(torch.ones(1, 1, 2, 2).bool(), 2, token_order=token_order)


BAD_MASKS = {
    "grid is (4, 0, 4)": lambda: masks.radial((4, 0, 4), 1),
    "grid has 5000 frames": lambda: masks.radial((5000, 1, 1), 1),
    "decay is 0": lambda: masks.radial((4, 4, 4), 0),
    "decay is nan": lambda: masks.radial((4, 4, 4), math.nan),
    "sink is 'wan' (str)": lambda: masks.radial((4, 4, 4), 1, sink="wan"),
    "block_size is 0": lambda: masks.radial((4, 4, 4), 1, block_size=0),
    "indptr has 1 values": lambda: bsr([0], [0]),
    "indptr runs from 0 to 2; expected 0 to the length of indices, 1": lambda: bsr([0, 2], [0]),
    "indptr[2] is 1; expected at least the 9": lambda: bsr([0, 9, 1], [0]),
    "row 1 of indices names key block 2; expected 0 to 1": lambda: bsr([0, 0, 1], [2]),
    "names key block 2147483647": lambda: bsr([0, 1], [2**32]),
    "row 0 of indices names key block 0 twice": lambda: bsr([0, 2], [0, 0]),
    "indices is a torch.float32 tensor": lambda: bsr([0, 1], [0.0]),
    "tokens is 200; expected 1 to 128": lambda: bsr([0, 1], [0], tokens=200),
    "2 query blocks of 67108864 tokens": lambda: bsr([0, 0, 1], [0], block_size=2**26),
    "counts[0, 0, 1] is 2; expected 0 to 1": lambda: listed([[0], [1]], [1, 2]),
    "indices[0, 0, 0] names key block -1": lambda: listed([[-1]], [1]),
    "expected shape [1, 1, 2]": lambda: listed([[0], [1]], [1]),
    "key_lengths has 2 values": lambda: listed([[0]], [1], key_lengths=torch.tensor([1, 1])),
    "key_lengths[0] is 129": lambda: listed([[0]], [1], key_lengths=torch.tensor([129])),
    "a length for each key block": lambda: listed([[0]], [1], key_lengths=torch.arange(0)),
    "token_order[2] is 1; expected each of 0 to 2 once": lambda: ordered(torch.tensor([0, 1, 1])),
    "token_order has length 5; expected 3 to 4": lambda: ordered(torch.arange(5)),
    "array of float64 with shape [4]; expected int32 or int64": lambda: ordered(np.arange(4.0)),
    "keep is a NumPy array of bool with shape [2, 2]": lambda: BlockMask.from_dense(np.eye(2) > 0),
    "(MaskedArray); expected a tensor": lambda: ordered(np.ma.masked_equal([0, 1, 2], 1)),
    "(ndarray); expected each token once": lambda: ordered(np.arange(0)),
    "expected each token once": lambda: ordered(torch.arange(0)),
    "token_order has 3 tokens; expected the mask's 4": lambda: bsr(
        [0, 1], [0], tokens=4, token_order=torch.arange(3)
    ),
    "mask is for 3 tokens; expected the 4": lambda: seqweave.attention(
        *qkv(4), mask=ordered(torch.arange(3))
    ),
}


@pytest.mark.parametrize("message", BAD_MASKS)
def test_bad_masks(message):
    with pytest.raises(seqweave.ArgumentError, match=re.escape(message)):
        BAD_MASKS[message]()
