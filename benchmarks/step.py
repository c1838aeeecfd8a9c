"""Checks and times one denoising step of Wan2.1 1.3B, with random weights, on one GPU.

`accuracy` compares 1, 2 and 4 ranks with unpatched diffusers. `dense` times one rank against
diffusers' own attention. `radial` and `tiles` time a sparse step on the scale model, against the
same model with unoverlapped Ulysses and FlexAttention. Every answer is checked before it is timed.
"""

import argparse
import copy
import functools
import math
import statistics
from collections.abc import Callable
from typing import Any
from unittest import mock

import common
import torch
from common import spread, time_in_turn
from diffusers.models.transformers import transformer_wan
from scale_model import Link, Threads, compiled_flex
from torch.nn.attention import SDPBackend, sdpa_kernel

import seqweave

DEVICE = "cuda:0"
CONFIG = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30}
GRID_480P = (21, 30, 52)  # 480x832x81
GRID_TILED = (18, 48, 80)  # 768x1280x69, the size that sliding-tile attention publishes for Wan
WINDOWS = [(3, 1, 10), (1, 5, 7), (3, 3, 3), (1, 6, 5), (1, 3, 10), (3, 6, 1)] * 2

Inputs = dict[str, torch.Tensor]
Job = Callable[[], torch.Tensor]


def make_model() -> Any:
    """In bfloat16, except for the parts that `from_pretrained` keeps in float32."""
    with torch.device(DEVICE):
        model = transformer_wan.WanTransformer3DModel(**CONFIG).requires_grad_(False).eval()
    for name, weight in model.named_parameters():
        # At first attention is nearly uniform and its gate nearly shut, which would hide errors.
        if "attn1.norm_q" in name:
            weight *= 3
        if name.startswith("blocks") and name.endswith("scale_shift_table"):
            weight[:, 2] += 1
        if not set(name.split(".")) & set(model._keep_in_fp32_modules):
            weight.data = weight.bfloat16()
    return model


def make_inputs(grid: tuple[int, int, int]) -> Inputs:
    like = {"device": DEVICE, "dtype": torch.bfloat16}
    return {
        "hidden_states": torch.randn(1, 16, grid[0], 2 * grid[1], 2 * grid[2], **like),
        "timestep": torch.full((1,), 500.0, device=DEVICE),
        "encoder_hidden_states": torch.randn(1, 512, 4096, **like),
    }


def twin(model: Any) -> Any:
    """A copy that shares the weights."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def error(out: torch.Tensor, exact: torch.Tensor) -> float:
    """The largest error of any element, over the root mean square of the output."""
    return ((out.float() - exact.float()).abs().max() / exact.float().square().mean().sqrt()).item()


class ModelRanks:
    """The parallelised model on the scale model: a thread and a stream for each rank."""

    def __init__(self, model: Any, count: int, mask: seqweave.BlockMask | None = None) -> None:
        self.groups = seqweave.Group.local([DEVICE] * count, transport="staged")
        self.models = [seqweave.parallelize(twin(model), one, mask=mask) for one in self.groups]
        self.streams = [torch.cuda.Stream() for _ in range(count)]
        self.threads = Threads(self.groups)

    def step(self, inputs: Inputs) -> torch.Tensor:
        def run(group: seqweave.Group) -> torch.Tensor:
            with torch.cuda.stream(self.streams[group.rank]):
                return self.models[group.rank](**inputs).sample

        torch.cuda.synchronize()
        outs = self.threads.run(run)
        torch.cuda.synchronize()
        return outs[-1]

    def close(self) -> None:
        for group in self.groups:
            group.close()


class UlyssesFlex:
    """Ulysses' bytes on the link, FlexAttention on the whole GPU, and the bytes back, in turn.

    It pays for no permutes, and for none of the work that every rank repeats.
    """

    def __init__(self, mask: seqweave.BlockMask, tokens: int, ranks: int) -> None:
        self.order = seqweave.Placement.contiguous(tokens, 1, mask).indices(0).to(DEVICE)
        keep = common.kept_blocks(mask, tokens, CONFIG["num_attention_heads"])
        self.mask = common.flex_mask(keep, tokens=tokens)
        tensor_bytes = tokens * CONFIG["num_attention_heads"] * common.HEAD_DIM * 2
        self.link = Link(tensor_bytes, common.HEADS, ranks)

    def attention(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **_: object) -> Any:
        self.link.up.wait_stream(torch.cuda.current_stream())
        self.link.send(range(3 * common.HEADS)).wait()
        out = compiled_flex(*(x.transpose(1, 2) for x in (q, k, v)), block_mask=self.mask)
        self.link.up.wait_stream(torch.cuda.current_stream())
        self.link.send(range(3 * common.HEADS, 4 * common.HEADS)).wait()
        return out.transpose(1, 2)

    def in_diffusers(self, model: Any, inputs: Inputs) -> Job:
        """The model with diffusers' own processors, and its tokens in the mask's order."""
        model, order, back = twin(model), self.order, self.order.argsort()
        model.rope.register_forward_hook(lambda _, __, tables: tuple(x[:, order] for x in tables))
        model.blocks[0].register_forward_pre_hook(lambda _, x: (x[0][:, order], *x[1:]))
        model.proj_out.register_forward_hook(lambda _, __, out: out[:, back])
        stock = transformer_wan.dispatch_attention_fn

        def dispatch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> Any:
            return (self.attention if k.shape == q.shape else stock)(q, k, v, **options)

        def step() -> torch.Tensor:
            with mock.patch.object(transformer_wan, "dispatch_attention_fn", dispatch):
                return model(**inputs).sample

        return step

    def in_seqweave(self, model: Any, inputs: Inputs, mask: seqweave.BlockMask) -> Job:
        """The model with seqweave's processors, so that only attention and sharding differ."""
        (group,) = seqweave.Group.local([DEVICE])
        group.attention = self.attention
        model = seqweave.parallelize(twin(model), group, mask=mask)
        return lambda: model(**inputs).sample


@functools.cache
def yardstick(model: Any) -> tuple[Inputs, torch.Tensor, float]:
    """Inputs, unpatched diffusers' answer in float32, and its own error in bfloat16."""
    inputs = make_inputs(GRID_480P)
    exact = copy.deepcopy(model).float()(**{name: x.float() for name, x in inputs.items()}).sample
    return inputs, exact, error(model(**inputs).sample, exact)


def check_accuracy(model: Any) -> None:
    inputs, exact, unpatched = yardstick(model)

    def error_on(count: int, mask: seqweave.BlockMask | None = None) -> float:
        ranks = ModelRanks(model, count, mask)
        out = ranks.step(inputs)
        ranks.close()
        return error(out, exact)

    errors = {count: error_on(count) for count in (1, 2, 4)}
    print("\n| 480x832x81, bf16 | Error against fp32 |\n|---|---|")
    print(f"| Unpatched diffusers | {unpatched:.4f} |")
    for count, value in errors.items():
        print(f"| seqweave on {count} | {value:.4f} |")
    wrong = error_on(1, seqweave.masks.radial(GRID_480P, 0.2, sink=True))
    print(f"| Control: attention with a mask | {wrong:.4f} |")
    if not all(value <= 2 * unpatched for value in errors.values()):
        raise SystemExit("seqweave is wrong: it has more than twice the unpatched error")
    if not wrong > 2 * unpatched:
        raise SystemExit("the check proves nothing: a wrong attention passes it too")


def compare(title: str, model: Any, peers: dict[str, Job], ours: Job, repeats: int) -> None:
    # Both sides have bfloat16's error.
    tolerance = 2 * yardstick(model)[2]
    answer = ours()
    errors = {name: error(answer, job()) for name, job in peers.items()}
    if not all(value <= tolerance for value in errors.values()):
        raise SystemExit(f"{title}: seqweave differs from its peers by {errors}")
    times = time_in_turn({**peers, "seqweave": ours}, repeats)
    median = statistics.median(times["seqweave"])
    print(f"\n| {title} | ms | seqweave over it | Difference |\n" + "|---" * 4 + "|")
    for name, samples in times.items():
        ratio = statistics.median(samples) / median
        print(f"| {name} | {spread(samples)} | {ratio:.2f}x | {errors.get(name, 0):.4f} |")


def compare_dense(model: Any, repeats: int) -> None:
    inputs = make_inputs(GRID_480P)

    def unpatched(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return model(**inputs).sample

    peers = {
        "diffusers, cuDNN": functools.partial(unpatched, SDPBackend.CUDNN_ATTENTION),
        "diffusers, flash": functools.partial(unpatched, SDPBackend.FLASH_ATTENTION),
    }
    ranks = ModelRanks(model, 1)
    compare("Dense, single GPU", model, peers, lambda: ranks.step(inputs), repeats)
    ranks.close()


def compare_sparse(model: Any, kind: str, count: int, repeats: int) -> None:
    if kind == "radial":
        grid, mask = GRID_480P, seqweave.masks.radial(GRID_480P, 0.2, sink=True)
    else:
        grid, mask = GRID_TILED, seqweave.masks.sliding_tile(GRID_TILED, common.TILE, WINDOWS)
    inputs = make_inputs(grid)
    peer = UlyssesFlex(mask, math.prod(grid), count)
    peers = {
        "Ulysses and FlexAttention": peer.in_diffusers(model, inputs),
        "The same in seqweave's processors": peer.in_seqweave(model, inputs, mask),
    }
    ranks = ModelRanks(model, count, mask)
    title = f"`{kind}`, density {mask.density:.3f}, scale model of {count}"
    compare(title, model, peers, lambda: ranks.step(inputs), repeats)
    stats = [group.stats() for group in ranks.groups]
    moved = sum(one.bytes_received for one in stats) / peer.link.host.nbytes
    print(f"`{stats[0].strategy}` moves {moved:.2f} of Ulysses' bytes")
    ranks.close()


def main() -> None:
    parts = ["accuracy", "dense", "radial", "tiles"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--ranks", type=int, default=4, help="of the sparse parts")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    common.require_gpu()

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}")
    model = make_model()
    for part in arguments.parts:
        if part == "accuracy":
            check_accuracy(model)
        elif part == "dense":
            compare_dense(model, arguments.repeats)
        else:
            compare_sparse(model, part, arguments.ranks, arguments.repeats)


if __name__ == "__main__":
    main()
