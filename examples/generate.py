"""Makes a video with a diffusers pipeline, over all the GPUs that torchrun starts.

torchrun --nproc-per-node 4 examples/generate.py --model Wan-AI/Wan2.1-T2V-1.3B-Diffusers \\
    --prompt "A red fox crosses a frozen lake at dawn"
"""

import argparse
import os
import string
from pathlib import Path
from typing import Any

import diffusers
import imageio_ffmpeg  # noqa: F401 (if it is missing, say so before the video is made)
import tokenizers
import torch
import torch.distributed as dist
import transformers
from diffusers.utils import export_to_video

import seqweave

SPARSITY = {
    "none": None,
    "radial": lambda grid: seqweave.masks.radial(grid, 0.2, sink=True),
    "top-k": seqweave.masks.TopK(0.3),
}
TINY_SIZE = {"height": 80, "width": 112, "num_frames": 9, "num_inference_steps": 3}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="a text-to-video pipeline: a name on the Hub, or a folder")
    source.add_argument("--tiny", action="store_true", help="a small Wan with random weights")
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--negative-prompt")
    parser.add_argument("--output", type=Path, default=Path("video.mp4"))
    parser.add_argument("--height", type=int, help="sizes default to the pipeline's own")
    parser.add_argument("--width", type=int)
    parser.add_argument("--frames", type=int, dest="num_frames")
    parser.add_argument("--steps", type=int, dest="num_inference_steps")
    parser.add_argument("--fps", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sparsity", choices=SPARSITY, default="none")
    parser.add_argument("--dense-steps", type=int, default=12, help="before --sparsity begins")
    parser.add_argument("--offload", action="store_true", help="keep idle parts on the CPU")
    arguments = parser.parse_args()
    if arguments.output.suffix != ".mp4" or not arguments.output.parent.is_dir():
        parser.error(f"--output is {arguments.output}; expected an .mp4 in a folder that exists")
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, such as: torchrun --nproc-per-node 1 ...")
    return arguments


def tiny_pipeline() -> Any:
    torch.manual_seed(0)
    letters = {letter: index for index, letter in enumerate(["<pad>", *string.printable])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    encoder = transformers.UMT5Config(
        vocab_size=len(letters), d_model=16, d_kv=8, d_ff=16, num_layers=1
    )
    return diffusers.WanPipeline(
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>"),
        transformers.UMT5EncoderModel(encoder).eval(),
        diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        diffusers.WanTransformer3DModel(
            num_attention_heads=3, attention_head_dim=16, text_dim=16, ffn_dim=32, num_layers=2
        ),
    )


def load(arguments: argparse.Namespace, device: torch.device) -> Any:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    if arguments.tiny:
        pipe = tiny_pipeline()
        pipe.transformer.to(dtype)
        return pipe
    # Wan's decoder needs float32, and the others' allow it.
    dtypes = {"vae": torch.float32, "default": dtype}
    return diffusers.DiffusionPipeline.from_pretrained(arguments.model, dtype=dtypes)


def main() -> None:
    arguments = parse_arguments()
    # The process group only lets the ranks meet; seqweave moves the tensors.
    dist.init_process_group("gloo")
    leader = dist.get_rank() == 0
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)

    pipe = load(arguments, device)
    if arguments.offload:
        pipe.enable_model_cpu_offload(device=device)
    else:
        pipe.to(device)
    pipe.set_progress_bar_config(disable=not leader)
    schedule = seqweave.Schedule(SPARSITY[arguments.sparsity], dense_steps=arguments.dense_steps)
    seqweave.parallelize(pipe, mask=schedule)

    options = dict(TINY_SIZE) if arguments.tiny else {}
    for name in (*TINY_SIZE, "negative_prompt"):
        if getattr(arguments, name) is not None:
            options[name] = getattr(arguments, name)
    result = pipe(
        prompt=arguments.prompt,
        generator=torch.Generator().manual_seed(arguments.seed),
        # Every rank ends with the same latents, so one decodes them.
        output_type="np" if leader else "latent",
        **options,
    )
    if leader:
        export_to_video(result.frames[0], str(arguments.output), fps=arguments.fps)
        print(f"Wrote {arguments.output}")
    seqweave.unparallelize(pipe)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
