"""An independent reference, and helpers that run ranks on threads."""

import contextlib
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import torch

import seqweave

# Seconds. A router's start on a busy GPU counts against a group's time-out.
ROUTER_TIMEOUT = 25


def qkv(tokens, heads=4, head_dim=64, batch=1, dtype=torch.bfloat16, device="cpu"):
    return [torch.randn(batch, tokens, heads, head_dim).to(device, dtype) for _ in range(3)]


def expand(keep, block_size, tokens):
    """A block mask as a mask of tokens."""
    rows, columns = (block_size, block_size) if isinstance(block_size, int) else block_size
    return keep.repeat_interleave(rows, 2).repeat_interleave(columns, 3)[..., :tokens, :tokens]


def as_lists(keep):
    """Kept blocks first, in random order."""
    return (keep + torch.rand(keep.shape) / 2).argsort(-1, descending=True), keep.sum(-1)


def tile_windows(grid, tile, windows):
    """Sliding-tile attention by its definition: bool [1, heads, tokens, tokens], raster order."""
    positions = torch.cartesian_prod(*map(torch.arange, grid)) // torch.tensor(tile)
    heads = []
    for window in windows:
        kept = torch.ones(len(positions), len(positions), dtype=torch.bool)
        for index, side in zip(positions.T, window, strict=True):
            if side <= index.max():
                centre = index.clamp(side // 2, index.max() - side // 2)
                kept &= (index[None] - centre[:, None]).abs() <= side // 2
        heads.append(kept)
    return torch.stack(heads)[None]


def with_text(allowed, text_tokens):
    return torch.nn.functional.pad(allowed, (0, text_tokens, 0, text_tokens), value=True)


def plain_attention(q, k, v, allowed, valid, scale, dtype):
    """Textbook attention that rounds every stage to `dtype`."""
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    q, k, v = (x.transpose(1, 2).to(wide) for x in (q, k, v))
    if valid is not None:
        k, v = (x.masked_fill(~valid[:, None, :, None], 0) for x in (k, v))
    scores = (q @ k.mT * (scale or q.shape[-1] ** -0.5)).to(dtype).to(wide)
    if allowed is not None:
        scores = scores.masked_fill(~allowed.to(q.device), -torch.inf)
    if valid is not None:
        scores = scores.masked_fill(~valid[:, None, None], -torch.inf)
    probabilities = scores.softmax(-1).nan_to_num(0).to(dtype).to(wide)
    return (probabilities @ v).to(dtype).transpose(1, 2), scores.logsumexp(-1)


def references(q, k, v, allowed, valid, scale):
    """The output and the LSE in fp64, and plain attention's output in the inputs' type."""
    exact, exact_lse = plain_attention(q, k, v, allowed, valid, scale, torch.float64)
    return exact, exact_lse, plain_attention(q, k, v, allowed, valid, scale, q.dtype)[0]


def compare(exact, exact_lse, plain, out, lse=None):
    assert (out.shape, out.dtype, out.device) == (plain.shape, plain.dtype, plain.device)
    assert (out - exact).abs().max() <= 2 * (plain - exact).abs().max()
    if lse is not None:
        assert lse.dtype == torch.float32
        torch.testing.assert_close(lse.double(), exact_lse, rtol=1e-5, atol=1e-4)


def checker(q, k, v, *, allowed=None, valid=None, scale=None):
    """`check` for several results of the same inputs, which computes the reference once."""
    return functools.partial(compare, *references(q, k, v, allowed, valid, scale))


def check(out, q, k, v, *, lse=None, allowed=None, valid=None, scale=None):
    """Every element is within twice plain attention's largest error against fp64."""
    checker(q, k, v, allowed=allowed, valid=valid, scale=scale)(out, lse)


@contextlib.contextmanager
def local_groups(device, ranks, **options):
    with contextlib.ExitStack() as stack:
        groups = seqweave.Group.local([device] * ranks, **options)
        yield [stack.enter_context(group) for group in groups]


def start(groups, call):
    """Runs `call(group)` for all ranks at once, and returns their finished futures."""
    with ThreadPoolExecutor(len(groups)) as pool:
        return [pool.submit(call, group) for group in groups]


def on_ranks(groups, call):
    return [future.result() for future in start(groups, call)]


def cuts(sizes):
    edges = [0, *itertools.accumulate(sizes)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def even_sizes(tokens, ranks):
    return [tokens // ranks + (rank < tokens % ranks) for rank in range(ranks)]


def sharded(groups, q, k, v, *, sizes=None, text=None, key_valid=None, **options):
    """Cuts whole tensors into consecutive shards, and joins the ranks' results again.

    Returns `(out, lse)`, with the text's rows after the others.
    """
    parts = cuts(sizes or even_sizes(q.shape[1], len(groups)))

    def call(group):
        own = parts[group.rank]
        tensors = [x[:, own] for x in (q, k, v)]
        valid = None if key_valid is None else key_valid[:, own]
        if text is None:
            return group.attention(*tensors, key_valid=valid, return_lse=True, **options)
        return group.joint_attention(*tensors, *text, key_valid=valid, return_lse=True, **options)

    results = on_ranks(groups, call)
    if text is None:
        outs, lses = zip(*results, strict=True)
        return torch.cat(outs, 1), torch.cat(lses, 2)
    outs, text_outs, lses, text_lses = zip(*results, strict=True)
    assert all(torch.equal(other, text_outs[0]) for other in text_outs)
    return torch.cat([*outs, text_outs[0]], 1), torch.cat([*lses, text_lses[0]], 2)


def check_mask(device, mask, allowed, token_order=None):
    """`allowed` is bool [batch, heads or 1, tokens, tokens], along the mask's own order."""
    if token_order is not None:
        position = token_order.argsort()
        allowed = allowed[:, :, position][:, :, :, position]
    tensors = qkv(allowed.shape[2], 2, batch=allowed.shape[0], device=device)
    out, lse = seqweave.attention(*tensors, mask=mask, return_lse=True)
    check(out, *tensors, lse=lse, allowed=allowed)
    with local_groups(device, 3) as groups:
        out, lse = sharded(groups, *tensors, mask=mask, strategy="demand")
    check(out, *tensors, lse=lse, allowed=allowed)


def joined(video, text):
    return [torch.cat(pair, 1) for pair in zip(video, text, strict=True)]
