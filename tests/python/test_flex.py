"""Masks that are imported from FlexAttention."""

import importlib
import pickle
import re

import pytest
import torch

import seqweave
from seqweave import BlockMask
from support import as_lists, check, check_mask, expand, qkv

pytest.importorskip("torch", minversion="2.6")
flex = importlib.import_module("torch.nn.attention.flex_attention")

FRAME = torch.arange(300) // 45
MASK_MODS = {
    "whole blocks and a ragged end": lambda b, h, q, k: (q // 64 + k // 64 + h) % 2 == 0,
    "frames that straddle blocks": lambda b, h, q, k: (FRAME[q] - FRAME[k]).abs() <= h + b,
    "padded keys": lambda b, h, q, k: k < 100 + 77 * b,
}


@pytest.mark.parametrize("name", MASK_MODS)
def test_from_flex(device, order, name):
    block_mask = flex.create_block_mask(MASK_MODS[name], 2, 2, 300, 300, "cpu", BLOCK_SIZE=64)
    assert block_mask.kv_num_blocks.any()
    allowed = flex.create_mask(MASK_MODS[name], 2, 2, 300, 300, "cpu")
    check_mask(device, BlockMask.from_flex(block_mask, token_order=order), allowed, order)


@pytest.mark.parametrize("mask_mod", [None, lambda b, h, q, k: k % 64 < 50])
def test_from_flex_applies_mask_mod_to_partial_blocks_only(device, mask_mod):
    kinds = torch.randint(3, (1, 2, 4, 4))
    lists = [part.int() for kind in (1, 2) for part in reversed(as_lists(kinds == kind))]
    block_mask = flex.BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=64, mask_mod=mask_mod)
    columns = torch.arange(256) % 64 < (50 if mask_mod else 64)
    allowed = expand(kinds == 2, 64, 256) | (expand(kinds == 1, 64, 256) & columns)
    check_mask(device, BlockMask.from_flex(block_mask), allowed)


def from_mask_mod(mask_mod, keys=256):
    return BlockMask.from_flex(flex.create_block_mask(mask_mod, 1, 1, 256, keys, "cpu"))


def from_first_block(**options):
    counts, indices = torch.ones(1, 1, 1).int(), torch.zeros(1, 1, 1, 1).int()
    full = (counts, indices) if options.pop("also_full", False) else ()
    return BlockMask.from_flex(flex.BlockMask.from_kv_blocks(counts, indices, *full, **options))


def padded(b, h, q, k):
    return k < 200


def check_padded(mask, batch, heads):
    tensors = qkv(256, heads, batch=batch)
    allowed = flex.create_mask(padded, batch, 1, 256, 256, "cpu")
    check(seqweave.attention(*tensors, mask=mask), *tensors, allowed=allowed)


LENGTHS = torch.tensor([200])
READERS = [
    (lambda b, h, q, k: k < LENGTHS[b], (2, 1), "batch index; expected one made with B=2"),
    (lambda b, h, q, k: k < 200 + h, (1, 3), "head index; expected one made with H=3"),
]


@pytest.mark.parametrize("wrap", [lambda mask_mod: mask_mod, flex.and_masks])
@pytest.mark.parametrize(("mask_mod", "extents", "message"), READERS)
def test_a_mask_mod_is_not_broadcast_along_an_index_that_it_reads(mask_mod, extents, message, wrap):
    mask = from_mask_mod(wrap(mask_mod))
    # The same pairs are then in the plan cache.
    check_padded(from_mask_mod(padded), *extents)
    for copy in (mask, pickle.loads(pickle.dumps(mask))):
        with pytest.raises(seqweave.ArgumentError, match=message):
            check_padded(copy, *extents)
    check_padded(mask, *reversed(extents))


@pytest.mark.parametrize("join", [flex.and_masks, flex.or_masks])
def test_joined_mask_mods_that_read_neither_index_serve_all(device, join):
    mask_mod = join(padded, lambda b, h, q, k: (q < 100) & (k > 30))
    block_mask = flex.create_block_mask(mask_mod, None, None, 256, 256, device)
    allowed = flex.create_mask(mask_mod, 2, 2, 256, 256, "cpu")
    check_mask(device, BlockMask.from_flex(block_mask), allowed)


BAD_MASKS = {
    "expected a BlockMask of FlexAttention": lambda: BlockMask.from_flex(
        BlockMask.from_dense(torch.ones(1, 1, 1, 1).bool())
    ),
    "mask is a mask of FlexAttention, which seqweave.BlockMask.from_flex converts": lambda: (
        seqweave.Schedule(flex.create_block_mask(flex.noop_mask, 1, 1, 256, 256, "cpu"))
    ),
    "block_mask.seq_lengths is (256, 128)": lambda: from_mask_mod(flex.noop_mask, 128),
    "query block 0, key block 0 into 128 x 128": lambda: from_mask_mod(lambda b, h, q, k: q >= k),
    "query block 0, key block 1 into 1 x 128": lambda: from_mask_mod(
        lambda b, h, q, k: (k < 128) | (k % 2 == 0)
    ),
    "names key block 0, as full_kv_indices does": lambda: from_first_block(also_full=True),
    "mask_mod failed on batch 0, head 0, queries 0 to 127": lambda: from_first_block(
        mask_mod=lambda b, h, q, k: FRAME[:9][q] > 0
    ),
}


@pytest.mark.parametrize("message", BAD_MASKS)
def test_bad_masks(message):
    with pytest.raises(seqweave.ArgumentError, match=re.escape(message)):
        BAD_MASKS[message]()


def test_a_mask_without_lengths_is_refused():
    block_mask = flex.create_block_mask(flex.noop_mask, 1, 1, 256, 256, "cpu")
    del block_mask.seq_lengths
    with pytest.raises(seqweave.ArgumentError, match=r"expected PyTorch 2\.6"):
        BlockMask.from_flex(block_mask)
