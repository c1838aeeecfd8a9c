"""The error of wire="fp8" on a real model's activations, and on keys with offsets. Needs no GPU.

Needs transformers and Pillow. The model is facebook/dinov2-small, from Hugging Face or a folder.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import predictor
import torch
import transformers
from PIL import Image

import seqweave

RANKS = 4
SAMPLED_ROWS = 256


def errors(groups: list[seqweave.Group], tensors: Sequence[torch.Tensor]) -> list[float]:
    """Against fp64, as a share of the output's norm: lossless, the 8-bit wire, and for comparison
    exact attention on tensors rounded to float8 with a scale for each row and no centre."""
    tensors = [x.bfloat16() for x in tensors]
    rows = torch.randperm(tensors[0].shape[1])[:SAMPLED_ROWS]

    def exact(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        heads_first = (x.double().transpose(1, 2) for x in (q[:, rows], k, v))
        return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)

    def sharded(wire: str | None) -> torch.Tensor:
        def call(group: seqweave.Group) -> torch.Tensor:
            own = (x.chunk(RANKS, 1)[group.rank] for x in tensors)
            return group.attention(*own, strategy="ulysses", wire=wire)

        with ThreadPoolExecutor(RANKS) as pool:
            return torch.cat(list(pool.map(call, groups)), 1)[:, rows]

    def uncentred(x: torch.Tensor) -> torch.Tensor:
        scales = x.float().abs().amax(-1, keepdim=True) / 448
        return (x / scales).to(torch.float8_e4m3fn).float() * scales

    wanted = exact(*tensors)
    outs = (sharded(None), sharded("fp8"), exact(*map(uncentred, tensors)))
    return [((out - wanted).norm() / wanted.norm()).item() for out in outs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", default=predictor.MODEL)
    arguments = parser.parse_args()
    model = transformers.AutoModel.from_pretrained(arguments.model)
    layers = predictor.activations(model, Image.open(arguments.photo))
    groups = seqweave.Group.local(["cpu"] * RANKS)
    torch.manual_seed(0)

    def show(label: str, values: Sequence[float]) -> None:
        common.print_row(label, *(f"{value:.2%}" for value in values))

    common.print_head("Tensors", "Lossless", '`wire="fp8"`', "float8 without centres")
    by_layer = torch.tensor([errors(groups, layer) for layer in layers])
    show(f"Activations, mean of {len(layers)} layers", by_layer.mean(0).tolist())
    show("Activations, worst layer", by_layer.amax(0).tolist())
    q, k, v = torch.randn(3, 1, 4096, 4, 128)
    for size in (0, 10, 100):
        offsets = size * torch.randn(1, RANKS, 4, 128).repeat_interleave(4096 // RANKS, 1)
        label = f"Normal, with keys offset by {size} on each rank" if size else "Normal"
        show(label, errors(groups, (q, k + offsets, v)))


if __name__ == "__main__":
    main()
