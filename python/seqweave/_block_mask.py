"""The mask type."""

from typing import TYPE_CHECKING

import torch

from seqweave import _arguments, _core
from seqweave._arguments import Array
from seqweave._errors import ArgumentError

if TYPE_CHECKING:
    from torch.nn.attention import flex_attention

A_MASK = "a BlockMask, masks.TopK, masks.TopP, masks.Rows or None"

_ROWS = ("batch or 1", "heads or 1", "query blocks")


class BlockMask:
    """Which blocks of keys each block of queries attends to.

    A mask covers the whole sequence without its text, is the same on every rank, and is immutable.
    Make one with a `from_*` constructor or a function of `seqweave.masks`.

    In the constructors, `block_size` is in tokens: one size, or (query, key). The last blocks may
    be short. `token_order` is for blocks that lie along another order than the tensors' tokens: an
    integer tensor with the tensors' token at each position of the mask. Every tensor that describes
    a mask may be a NumPy array instead.
    """

    def __init__(self, core: _core.BlockMask) -> None:
        self._core = _arguments.instance("core", core, _core.BlockMask)

    @staticmethod
    def from_dense(
        keep: Array,
        block_size: int | tuple[int, int] = 128,
        *,
        token_order: Array | None = None,
    ) -> "BlockMask":
        """Builds a mask from bool `keep`, [batch or 1, heads or 1, query blocks, key blocks]."""
        keep = _arguments.host_tensor("keep", keep, (*_ROWS, "key blocks"), (torch.bool,))
        flags = _arguments.array("keep", keep.contiguous())
        return BlockMask(_core.mask_from_dense(flags, _layout(block_size, None, token_order)))

    @staticmethod
    def from_bsr(
        indptr: Array,
        indices: Array,
        block_size: int | tuple[int, int] = 128,
        *,
        tokens: int | None = None,
        token_order: Array | None = None,
    ) -> "BlockMask":
        """Builds one pattern for all heads from block-sparse rows, as FlashInfer takes them.

        Query block `i` keeps the key blocks `indices[indptr[i]:indptr[i + 1]]`. `tokens` is the
        length of the sequence; it is needed if the two block sizes differ and do not divide it.
        """
        return BlockMask(
            _core.mask_from_bsr(
                _integers("indptr", indptr, ("query blocks + 1",)),
                _integers("indices", indices, ("kept blocks",)),
                _layout(block_size, tokens, token_order),
            )
        )

    @staticmethod
    def from_indices(
        indices: Array,
        counts: Array,
        block_size: int | tuple[int, int] = 128,
        *,
        key_lengths: Array | None = None,
        tokens: int | None = None,
        token_order: Array | None = None,
    ) -> "BlockMask":
        """Builds a mask from a list of key blocks for each query block, as VSA makes them.

        `indices` is [batch or 1, heads or 1, query blocks, longest list], and a row keeps its first
        `counts` entries. With `key_lengths`, only the first `key_lengths[j]` keys of block `j`
        count. `tokens` is as in `from_bsr`.
        """
        lengths = None
        if key_lengths is not None:
            lengths = _integers("key_lengths", key_lengths, ("key blocks",))
            if len(key_lengths) == 0:
                _arguments.refuse("key_lengths", key_lengths, "a length for each key block")
        lists = _lists("indices", indices, "counts", counts)
        layout = _layout(block_size, tokens, token_order)
        return BlockMask(_core.mask_from_indices(lists, layout, lengths))

    @staticmethod
    def from_flex(
        block_mask: "flex_attention.BlockMask", *, token_order: Array | None = None
    ) -> "BlockMask":
        """Builds the mask that FlexAttention's `block_mask` describes, pair for pair.

        Its `mask_mod` is evaluated on the partial blocks. One that it cuts into more than 8 x 8
        rectangles, such as the diagonal of a causal mask, is refused. If it reads the batch or head
        index, `block_mask` must have the tensors' extent on that axis.
        """
        # These imports take a second, which other callers should not pay.
        from torch.nn.attention import flex_attention

        from seqweave._mask_mod import MaskMod

        if not isinstance(block_mask, flex_attention.BlockMask):
            _arguments.refuse("block_mask", block_mask, "a BlockMask of FlexAttention")
        if not hasattr(block_mask, "seq_lengths"):
            raise ArgumentError("block_mask has no seq_lengths; expected PyTorch 2.6 or later")
        queries, keys = block_mask.seq_lengths
        if queries != keys:
            _arguments.refuse("block_mask.seq_lengths", (queries, keys), "as many keys as queries")
        mask_mod = MaskMod(block_mask)
        core = _core.mask_from_flex(
            _flex_lists(block_mask, "kv"),
            None if block_mask.full_kv_indices is None else _flex_lists(block_mask, "full_kv"),
            None if block_mask.mask_mod is flex_attention.noop_mask else mask_mod.evaluate,
            _layout(block_mask.BLOCK_SIZE, queries, token_order),
        )
        if mask_mod.reads is not None and any(mask_mod.reads):
            core = core.with_mask_mod_reads(*mask_mod.reads)
        return BlockMask(core)

    @property
    def density(self) -> float:
        """The share of query-key pairs kept. Last blocks of unknown length count as whole."""
        return self._core.density

    def __getstate__(self) -> bytes:
        return self._core.to_bytes()

    def __setstate__(self, state: bytes) -> None:
        self._core = _core.mask_from_bytes(state)

    def __repr__(self) -> str:
        return f"BlockMask(density={self.density:.3f})"


def core_mask(mask: object) -> _core.BlockMask | None:
    """For callers that have dealt with dynamic masks."""
    if mask is None:
        return None
    if not isinstance(mask, BlockMask):
        _arguments.refuse("mask", mask, A_MASK)
    return mask._core


def _layout(block_size: object, tokens: object, token_order: Array | None) -> _core.Layout:
    order = _arguments.token_order(token_order)
    if token_order is not None and len(token_order) == 0:
        _arguments.refuse("token_order", token_order, "each token once")
    length = None if tokens is None else _arguments.integer("tokens", tokens)
    return _core.Layout(_arguments.block_sizes(block_size), length, order)


def _integers(name: str, value: object, axes: tuple[str, ...]) -> object:
    values = _arguments.host_tensor(name, value, axes, _arguments.INTEGERS)
    # A value that does not fit must stay out of range, not wrap into it.
    return _arguments.array(name, values.clamp(-(2**31), 2**31 - 1).int().contiguous())


def _lists(indices_name: str, indices: Array, counts_name: str, counts: Array) -> list[object]:
    arrays = [
        _integers(indices_name, indices, (*_ROWS, "longest list")),
        _integers(counts_name, counts, _ROWS),
    ]
    if counts.shape != indices.shape[:3]:
        _arguments.refuse(counts_name, counts, f"shape {list(indices.shape[:3])}")
    return arrays


def _flex_lists(block_mask: "flex_attention.BlockMask", prefix: str) -> list[object]:
    indices_name, counts_name = f"{prefix}_indices", f"{prefix}_num_blocks"
    indices = getattr(block_mask, indices_name)
    missing_axes = (None,) * (4 - indices.ndim)
    counts = getattr(block_mask, counts_name)
    return _lists(indices_name, indices[missing_axes], counts_name, counts[missing_axes])
