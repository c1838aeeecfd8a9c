"""Attention layers of real models, with random tensors and a reference to check answers by."""

from collections.abc import Callable, Iterator
from pathlib import Path

import common
import torch

import seqweave

Mask = seqweave.BlockMask | seqweave.masks.TopK | seqweave.masks.TopP | None

# Three bits round a number by 2.7% on average, and three tensors are rounded: 4.7% in all.
CODED_TOLERANCE = 0.06


class Layer:
    """Tensors are [1, tokens, heads, head_dim], in the mask's token order, with the text last.

    `keep` is the same mask for the peers and the reference: bool [1, heads or 1, blocks, blocks].
    """

    def __init__(
        self,
        name: str,
        video_tokens: int,
        text_tokens: int,
        heads: int,
        head_dim: int = 128,
        mask: Mask = None,
        keep: torch.Tensor | None = None,
    ) -> None:
        self.name, self.mask, self.heads, self.head_dim = name, mask, heads, head_dim
        self.video_tokens, self.text_tokens = video_tokens, text_tokens
        self.tokens = tokens = video_tokens + text_tokens
        torch.manual_seed(0)
        self.tensors = self._make_tensors()
        self.static_mask = mask if isinstance(mask, seqweave.BlockMask) else None
        if isinstance(mask, seqweave.masks.TopK | seqweave.masks.TopP):
            q, k = (x[:, :video_tokens] for x in self.tensors[:2])
            with seqweave.Group.local(["cuda"])[0] as alone:
                keep = alone.predict(q, k, mask, placement=self.contiguous(1)).keep
        self.keep = None if keep is None else keep.cuda().expand(1, heads, -1, -1)
        self.density = 1.0 if self.keep is None else self.keep.float().mean().item()
        self.flops = 4 * tokens**2 * heads * head_dim * self.density
        self.rows = torch.cat(
            [torch.randperm(tokens)[:252], torch.arange(tokens - 4, tokens)]
        ).cuda()
        self.exact = self._attend_rows(torch.float64)
        self.tolerance = 2 * (self._attend_rows(torch.bfloat16) - self.exact).abs().max().item()

    def _make_tensors(self) -> tuple[torch.Tensor, ...]:
        shape = (3, 1, self.tokens, self.heads, self.head_dim)
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda").unbind()

    def _kept_keys(self, head: int) -> torch.Tensor:
        """Bool [sampled rows, tokens]."""
        kept = self.keep[0, head, self.rows // common.BLOCK]
        return kept.repeat_interleave(common.BLOCK, 1)[:, : self.tokens]

    def _attend_rows(self, dtype: torch.dtype) -> torch.Tensor:
        heads = []
        for head in range(self.heads):
            q, k, v = (x[0, :, head].to(dtype) for x in self.tensors)
            scores = q[self.rows] @ k.T * self.head_dim**-0.5
            if self.mask is not None:
                scores[~self._kept_keys(head)] = -torch.inf
            heads.append(scores.softmax(-1) @ v)
        return torch.stack(heads, 1)

    def error(self, out: torch.Tensor) -> float:
        return (out[0, self.rows] - self.exact).abs().max().item()

    def relative_error(self, out: torch.Tensor) -> float:
        return ((out[0, self.rows] - self.exact).norm() / self.exact.norm()).item()

    def check(self, name: str, out: torch.Tensor, coded: bool = False) -> None:
        """`coded` allows for the 8-bit wire."""
        error, tolerance = self.error(out), self.tolerance
        if coded:
            error, tolerance = self.relative_error(out), CODED_TOLERANCE
        if not (error <= tolerance and out.isfinite().all()):
            raise SystemExit(
                f"{name} is wrong on {self.name}: error {error:.2e}, tolerance {tolerance:.2e}"
            )

    def placed(self, ranks: int) -> seqweave.Placement:
        """For this layer alone."""
        return seqweave.place(self.mask, ranks)

    def contiguous(self, ranks: int) -> seqweave.Placement:
        return seqweave.Placement.contiguous(self.video_tokens, ranks, self.mask)

    def positions(self, placement: seqweave.Placement, rank: int) -> torch.Tensor:
        """Where that rank's tokens lie in the tensors."""
        return self.contiguous(1).indices(0).argsort()[placement.indices(rank)].cuda()


def hunyuan(windows: Path | None, step: int = 30, layer: int = 30, text: bool = True) -> Layer:
    listed = common.flagship_windows(windows, step, layer)
    return _tiled(f"HunyuanVideo, step {step}, layer {layer}", listed, text)


def hunyuan_sparse() -> Layer:
    """Windows of 15 tiles out of 300: a density of 0.05, without the text."""
    return _tiled("HunyuanVideo, narrow windows", [(1, 3, 5), (3, 1, 5), (5, 3, 1)] * 8)


def _tiled(name: str, listed: list[common.Window], text: bool = True) -> Layer:
    mask = seqweave.masks.sliding_tile(common.GRID, common.TILE, listed)
    blocks = None if text else common.VIDEO_TOKENS // common.BLOCK
    shape = (common.VIDEO_TOKENS, common.TEXT_TOKENS if text else 0, common.HEADS)
    return Layer(name, *shape, mask=mask, keep=common.flagship_keep(listed)[..., :blocks, :blocks])


def hunyuan_placement(windows: Path | None, ranks: int) -> seqweave.Placement:
    """One placement for all 60 layers of a step, as a model would have."""
    tables = (common.flagship_windows(windows, 30, layer) for layer in range(60 if windows else 1))
    masks = [seqweave.masks.sliding_tile(common.GRID, common.TILE, one) for one in tables]
    return seqweave.place(masks, ranks)


def wan_radial() -> Layer:
    mask = seqweave.masks.radial((21, 45, 80), 0.2, sink=True)
    return Layer(
        "Wan 14B 720p, radial", 75_600, 0, 40, mask=mask, keep=common.kept_blocks(mask, 75_600, 1)
    )


def others(windows: Path | None) -> Iterator[Callable[[], Layer]]:
    for step, layer in ((16, 5), (22, 15), (35, 25), (42, 45), (49, 58)) if windows else ():
        yield lambda step=step, layer=layer: hunyuan(windows, step, layer)
    yield lambda: Layer("Wan 14B 720p, dense", 75_600, 0, 40)
    yield wan_radial
    yield lambda: Layer("CogVideoX-5B", 17_550, 226, 48, 64)
    yield lambda: Layer("Flux 1024", 4096, 512, 24)
    yield lambda: Layer("Flux 3072", 36_864, 512, 24)
    yield lambda: Layer("LTX-2, top-k 0.2", 6144, 0, 32, mask=seqweave.masks.TopK(0.2))
