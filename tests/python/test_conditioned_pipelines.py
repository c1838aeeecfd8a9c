"""diffusers' pipelines that start from an image or a video, run whole with small VAEs."""

import inspect

import pytest
import torch

import seqweave
import tiny_models
from tiny_models import assert_same, diffusers, parallel, prompts, randomised, steps_seen

HEIGHT, WIDTH, FRAMES = 64, 96, 9
STEPS = 4


def remade(family, **changes):
    model = family()[0]
    settings = {name: value for name, value in model.config.items() if not name.startswith("_")}
    return randomised(type(model)(**settings | changes))


def pipeline(name, scheduler=None, **parts):
    """It has no text encoders."""
    kind = getattr(diffusers, name, None)
    if kind is None:
        pytest.skip(f"this diffusers has no {name}")
    parameters = inspect.signature(kind).parameters.values()
    absent = {one.name: None for one in parameters if one.default is one.empty}
    scheduler = scheduler or diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = kind(**absent | parts | {"scheduler": scheduler})
    pipe.set_progress_bar_config(disable=True)
    return pipe


def picture(channels=3):
    return torch.rand(1, channels, HEIGHT, WIDTH)


def clip():
    return torch.rand(1, FRAMES, 3, HEIGHT, WIDTH)


def prompt():
    return tuple(x[:1] for x in prompts())


def wan(name, inputs, channels=4, **parts):
    statistics = {"latents_mean": [0.0] * 4, "latents_std": [1.0] * 4}
    vae = diffusers.AutoencoderKLWan(4, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1, **statistics)
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True
    )
    model = remade(tiny_models.wan, in_channels=channels)
    text = {"prompt_embeds": prompt()[0], "negative_prompt_embeds": prompt()[0]}
    return pipeline(name, scheduler, transformer=model, vae=vae, **parts), inputs | text


def ltx(name, inputs):
    sizes = {"block_out_channels": (8,) * 4, "layers_per_block": (1,) * 5}
    decoder = {f"decoder_{key}": value for key, value in sizes.items()}
    vae = diffusers.AutoencoderKLLTXVideo(latent_channels=4, patch_size=1, **sizes, **decoder)
    for side in ("", "negative_"):
        inputs[f"{side}prompt_embeds"], inputs[f"{side}prompt_attention_mask"] = prompt()
    pipe = pipeline(name, transformer=tiny_models.ltx_video()[0], vae=vae)
    return pipe, inputs | {"num_frames": 17}


def cogvideox(name, inputs, channels=4):
    vae = diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(4,) * 4, latent_channels=4, layers_per_block=1, norm_num_groups=2
    )
    model = remade(
        tiny_models.cogvideox, in_channels=channels, use_rotary_positional_embeddings=True
    )
    text = {"prompt_embeds": prompt()[0], "negative_prompt_embeds": prompt()[0]}
    scheduler = diffusers.CogVideoXDPMScheduler()
    return pipeline(name, scheduler, transformer=model, vae=vae), inputs | text


def skyreels():
    vae = diffusers.AutoencoderKLHunyuanVideo(
        block_out_channels=(4,) * 4, latent_channels=4, layers_per_block=1, norm_num_groups=2
    )
    model = remade(tiny_models.hunyuan_video, in_channels=8)
    inputs = {"image": picture(), "num_frames": FRAMES}
    for side in ("", "negative_"):
        inputs[f"{side}prompt_embeds"], inputs[f"{side}prompt_attention_mask"] = prompt()
        inputs[f"{side}pooled_prompt_embeds"] = torch.randn(1, 6)
    return pipeline("HunyuanSkyreelsImageToVideoPipeline", transformer=model, vae=vae), inputs


def flux(name, inputs, channels=4, **parts):
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(4, 4),
        latent_channels=1,
        norm_num_groups=2,
        shift_factor=0.1,
    )
    model = remade(tiny_models.flux, in_channels=channels, out_channels=4)
    text = {"prompt_embeds": prompt()[0], "pooled_prompt_embeds": torch.randn(1, 6)}
    return pipeline(name, transformer=model, vae=vae, **parts), inputs | text


def flux_controlnet():
    controlnet = randomised(diffusers.FluxControlNetModel.from_config(tiny_models.flux()[0].config))
    return flux("FluxControlNetPipeline", {"control_image": picture()}, controlnet=controlnet)


def animated():
    return {"image": picture(), "num_frames": FRAMES}


def painted():
    return {"image": picture(), "mask_image": picture(1).round()}


# Half of twice as many steps run.
HALF_WAY = {"strength": 0.5, "num_inference_steps": 2 * STEPS}
KONTEXT = {"max_area": HEIGHT * WIDTH, "_auto_resize": False}

PIPELINES = {
    "wan_image": lambda: wan("WanImageToVideoPipeline", animated(), 12),
    "wan_image_per_token": lambda: wan(
        "WanImageToVideoPipeline", animated(), expand_timesteps=True
    ),
    "wan_video": lambda: wan("WanVideoToVideoPipeline", {"video": clip(), **HALF_WAY}),
    "lucy_edit": lambda: wan("LucyEditPipeline", {"video": clip(), "num_frames": FRAMES}, 8),
    "ltx_image": lambda: ltx("LTXImageToVideoPipeline", animated()),
    "ltx_first_frame": lambda: ltx("LTXConditionPipeline", {"image": picture(), "frame_index": 0}),
    "ltx_later_frame": lambda: ltx("LTXConditionPipeline", {"image": picture(), "frame_index": 8}),
    "cogvideox_image": lambda: cogvideox("CogVideoXImageToVideoPipeline", animated(), 8),
    "cogvideox_video": lambda: cogvideox(
        "CogVideoXVideoToVideoPipeline", {"video": clip(), **HALF_WAY}
    ),
    "skyreels": skyreels,
    "flux_image": lambda: flux("FluxImg2ImgPipeline", {"image": picture(), **HALF_WAY}),
    "flux_inpaint": lambda: flux("FluxInpaintPipeline", painted() | HALF_WAY),
    "flux_fill": lambda: flux("FluxFillPipeline", painted(), 24),
    "flux_control": lambda: flux("FluxControlPipeline", {"control_image": picture()}, 8),
    "flux_controlnet": flux_controlnet,
    "flux_kontext": lambda: flux("FluxKontextPipeline", {"image": picture(), **KONTEXT}),
}


def request(inputs):
    common = {"height": HEIGHT, "width": WIDTH, "num_inference_steps": STEPS}

    def call(pipe):
        seed = torch.Generator().manual_seed(1)
        return pipe(**common | inputs, generator=seed, output_type="latent")[0]

    return call


@pytest.mark.parametrize("name", PIPELINES)
def test_the_single_gpu_answer(name):
    pipe, inputs = PIPELINES[name]()
    call = request(inputs)
    with parallel(pipe, 3) as run:
        assert_same(run(call), call(pipe))


@pytest.mark.parametrize("name", [name for name in PIPELINES if name != "ltx_later_frame"])
def test_steps_count_from_the_first_that_runs(name):
    pipe, inputs = PIPELINES[name]()
    call = request(inputs)
    assert steps_seen(pipe, lambda own: (call(own), call(own))) == [*range(STEPS)] * 2


def test_an_added_frame_leaves_no_grid_for_a_mask():
    pipe, inputs = PIPELINES["ltx_later_frame"]()
    with pytest.raises(seqweave.ArgumentError, match="not one grid"):
        steps_seen(pipe, request(inputs))
