"""Flux.1. The text precedes the image in joint attention, and the rotary tables cover both."""

from typing import Any

import torch

from seqweave._models.family import Arguments, Family
from seqweave._models.processor import Processor, Rotary, project_out, refuse_mask


class FluxProcessor(Processor):
    def is_fused(self, attn: Any) -> bool:
        return bool(attn.fused_projections)

    def heads(self, attn: Any, x: torch.Tensor) -> int:
        # Diffusers' tensor parallelism leaves a rank fewer heads than `attn.heads` says.
        return x.shape[2] // attn.head_dim  # type: ignore[no-any-return]

    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: torch.Tensor | None,
        attention_mask: None,
        image_rotary_emb: Rotary,
    ) -> Any:
        refuse_mask(attention_mask)
        cut = self.family.text_tokens
        if encoder_hidden_states is None:
            q, k, v = self.project(attn, hidden_states, image_rotary_emb)
            out, text_out = self.attend(
                (q[:, cut:], k[:, cut:], v[:, cut:]), (q[:, :cut], k[:, :cut], v[:, :cut])
            )
            return torch.cat([text_out, out], 1)
        cos, sin = image_rotary_emb
        text = self.project(attn, encoder_hidden_states, (cos[:cut], sin[:cut]), added=True)
        out, text_out = self.self_attention(attn, hidden_states, (cos[cut:], sin[cut:]), text)
        return project_out(attn, out), attn.to_add_out(text_out)


class Flux(Family):
    model_class = "FluxTransformer2DModel"
    attention_modules = ("transformer_blocks.*.attn", "single_transformer_blocks.*.attn")
    stock_processors = ("FluxAttnProcessor",)
    processor = FluxProcessor
    text_tokens = 0

    def grid(self, arguments: Arguments) -> torch.Tensor:
        positions: torch.Tensor = arguments["img_ids"]
        return positions[0] if positions.ndim == 3 else positions

    def shard_arguments(self, arguments: Arguments) -> None:
        self.text_tokens = arguments["encoder_hidden_states"].shape[1]
        residuals = ("controlnet_block_samples", "controlnet_single_block_samples")
        for name in ("hidden_states", "img_ids", *residuals):
            arguments[name] = self.shard(arguments.get(name), -2)
