"""Small models of the real diffusers classes, and what unpatched diffusers makes of a mask."""

import contextlib
import copy
import math

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

import seqweave
from support import local_groups, on_ranks

diffusers = pytest.importorskip("diffusers", reason="needs diffusers, which is not installed")

BATCH = 2
HEADS = 3
LAYERS = 2
TEXT = 7
SIZE = {"num_attention_heads": HEADS, "attention_head_dim": 16}


def randomised(model):
    # Norm weights start as ones, which would hide a norm that is mixed up with another.
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def prompts(tokens=TEXT):
    """Embeddings of 3 tokens and of all but one, and their mask."""
    valid = torch.arange(tokens) < torch.tensor([[3], [tokens - 1]])
    return torch.randn(BATCH, tokens, 12) * valid[..., None], valid.long()


def wan(image=False, per_token=False):
    conditions = {"image_dim": 10, "added_kv_proj_dim": 48} if image else {}
    sizes = {"in_channels": 4, "out_channels": 4, "text_dim": 12, "freq_dim": 16, "ffn_dim": 32}
    model = diffusers.WanTransformer3DModel(**SIZE, **sizes, **conditions, num_layers=LAYERS)

    def inputs(t, h, w):
        return {
            "hidden_states": torch.randn(BATCH, 4, t, 2 * h, 2 * w),
            "timestep": 1000 * torch.rand((BATCH, t * h * w) if per_token else BATCH),
            "encoder_hidden_states": prompts(512 if image else TEXT)[0],
            "encoder_hidden_states_image": torch.randn(BATCH, 5, 10) if image else None,
        }

    return randomised(model), inputs


def hunyuan_video(condition=None):
    model = diffusers.HunyuanVideoTransformer3DModel(
        **SIZE,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        num_single_layers=1,
        num_refiner_layers=1,
        text_embed_dim=12,
        pooled_projection_dim=6,
        rope_axes_dim=(4, 6, 6),
        image_condition_type=condition,
    )

    def inputs(t, h, w):
        text, valid = prompts()
        return {
            "hidden_states": torch.randn(BATCH, 4, t, 2 * h, 2 * w),
            "timestep": 1000 * torch.rand(BATCH),
            "encoder_hidden_states": text,
            "encoder_attention_mask": valid,
            "pooled_projections": torch.randn(BATCH, 6),
            "guidance": 1000 * torch.rand(BATCH),
        }

    return randomised(model), inputs


def cogvideox(rotary=False):
    model = diffusers.CogVideoXTransformer3DModel(
        **SIZE,
        in_channels=4,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=12,
        num_layers=LAYERS,
        sample_width=8,
        sample_height=8,
        max_text_seq_length=TEXT,
        patch_size_t=2 if rotary else None,
        use_rotary_positional_embeddings=rotary,
    )

    def inputs(t, h, w):
        angles = (7 * torch.rand(t * h * w, 8)).repeat_interleave(2, 1)
        return {
            "hidden_states": torch.randn(BATCH, 2 * t if rotary else t, 4, 2 * h, 2 * w),
            "encoder_hidden_states": prompts()[0],
            "timestep": 1000 * torch.rand(BATCH),
            "image_rotary_emb": (angles.cos(), angles.sin()) if rotary else None,
        }

    return randomised(model), inputs


def positions(*grid):
    return torch.cartesian_prod(*map(torch.arange, grid)).float()


def flux(controlled=False):
    model = diffusers.FluxTransformer2DModel(
        **SIZE,
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        joint_attention_dim=12,
        pooled_projection_dim=6,
        axes_dims_rope=(4, 6, 6),
    )

    def inputs(t, h, w):
        residuals = ("controlnet_block_samples", "controlnet_single_block_samples")
        return {
            "hidden_states": torch.randn(BATCH, t * h * w, 4),
            "encoder_hidden_states": prompts()[0],
            "pooled_projections": torch.randn(BATCH, 6),
            "timestep": torch.rand(BATCH),
            "img_ids": positions(t, h, w),
            "txt_ids": torch.rand(TEXT, 3),
            **{name: [torch.randn(BATCH, t * h * w, 48)] for name in residuals if controlled},
        }

    return randomised(model), inputs


def ltx_video(conditioned=False):
    sizes = {"in_channels": 4, "out_channels": 4, "cross_attention_dim": 48, "caption_channels": 12}
    model = diffusers.LTXVideoTransformer3DModel(**SIZE, **sizes, num_layers=LAYERS)

    def inputs(t, h, w):
        text, valid = prompts()
        where = {"num_frames": t, "height": h, "width": w}
        if conditioned:
            where = {"video_coords": 8 * positions(t, h, w).T.expand(BATCH, -1, -1)}
        return {
            "hidden_states": torch.randn(BATCH, t * h * w, 4),
            "encoder_hidden_states": text,
            "timestep": 1000 * torch.rand((BATCH, t * h * w) if conditioned else BATCH),
            "encoder_attention_mask": valid,
            **where,
        }

    return randomised(model), inputs


FAMILIES = {
    "wan": wan,
    "hunyuan_video": hunyuan_video,
    "cogvideox": cogvideox,
    "flux": flux,
    "ltx_video": ltx_video,
}
VARIANTS = {
    **FAMILIES,
    "wan_image": lambda: wan(image=True),
    "wan_per_token": lambda: wan(per_token=True),
    "hunyuan_video_image": lambda: hunyuan_video("token_replace"),
    "cogvideox_rotary": lambda: cogvideox(rotary=True),
    "flux_controlled": lambda: flux(controlled=True),
    "ltx_video_conditioned": lambda: ltx_video(conditioned=True),
}


def block_lists(model):
    return [part for name, part in model.named_children() if name.endswith("blocks")]


def windows_table(steps, windows_of):
    """What a windows file holds, from `windows_of(step, layer)`: a window for each head."""
    return {
        f"{step}_{layer}_{head}": window
        for step in range(steps)
        for layer in range(LAYERS)
        for head, window in enumerate(windows_of(step, layer))
    }


class DenseMasks(TorchFunctionMode):
    """Gives each self-attention of an unpatched model a mask of tokens, from `allowed(call, q, k)`.

    `call` counts the self-attentions; q and k are the video's, [batch, heads, tokens, head_dim].
    """

    def __init__(self, model, grid, allowed):
        super().__init__()
        self.tokens = math.prod(grid)
        self.text_first = type(model).__name__.startswith(("CogVideoX", "Flux"))
        self.allowed = allowed
        self.calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.nn.functional.scaled_dot_product_attention:
            q, k = args[:2] or (kwargs["query"], kwargs["key"])
            text = q.shape[2] - self.tokens
            if text >= 0 and k.shape[2] == q.shape[2]:
                video = slice(text, None) if self.text_first else slice(self.tokens)
                mask = torch.ones(*q.shape[:3], k.shape[2], dtype=torch.bool, device=q.device)
                mask[..., video, video] = self.allowed(self.calls, q[:, :, video], k[:, :, video])
                given = kwargs.get("attn_mask")
                kwargs["attn_mask"] = mask if given is None else mask & given
                self.calls += 1
        return function(*args, **kwargs)


@contextlib.contextmanager
def parallel(model, ranks, device="cpu", **options):
    """Yields a function that runs `call(copy of the model)` on every rank."""
    with local_groups(device, ranks) as groups:
        copies = [seqweave.parallelize(copy.deepcopy(model), one, **options) for one in groups]
        yield lambda call: on_ranks(groups, lambda group: call(copies[group.rank]))


def steps_seen(pipe, call):
    """The step of each forward pass that `call(pipe)` begins anew, by the schedule's function."""
    steps = []
    schedule = seqweave.Schedule.from_function(lambda _, step, layer: steps.append(step))
    with local_groups("cpu", 1) as (group,):
        call(seqweave.parallelize(pipe, group, mask=schedule))
    return steps[::LAYERS]


class Adapter(torch.nn.Module):
    """Takes a layer's place and adds a branch to it, as PEFT does for a LoRA."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.branch = copy.deepcopy(layer)

    def forward(self, x):
        return self.layer(x) + 0.1 * self.branch(x).sin()


def load_adapters(model):
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear | torch.nn.Conv3d):
            model.set_submodule(name, Adapter(module))


def unload_adapters(model):
    for name, module in list(model.named_modules()):
        if isinstance(module, Adapter):
            model.set_submodule(name, module.layer)


def moved(inputs, device, dtype):
    def move(x):
        return x.to(device, dtype if x.is_floating_point() else None)

    return tree_map_only(torch.Tensor, move, inputs)


def error(out, expected):
    assert out.shape == expected.shape
    return ((out - expected).abs().max() / expected.abs().max()).item()


def calling(inputs):
    return lambda model: model(**inputs).sample


def assert_same(outs, expected):
    assert error(outs[0], expected) < 1e-4
    assert all(torch.equal(out, outs[0]) for out in outs)
