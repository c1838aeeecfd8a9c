"""CogVideoX. The text precedes the video in joint attention, and shares its weights."""

from typing import Any

import torch

from seqweave._models.family import Arguments, Family
from seqweave._models.processor import Processor, Rotary, project_out, refuse_mask


class CogVideoXProcessor(Processor):
    def is_fused(self, attn: Any) -> bool:
        return type(self.replaced).__name__.startswith("Fused")

    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        attention_mask: None = None,
        image_rotary_emb: Rotary | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        refuse_mask(attention_mask)
        text = self.project(attn, encoder_hidden_states)
        out, text_out = self.self_attention(attn, hidden_states, image_rotary_emb, text)
        return project_out(attn, out), project_out(attn, text_out)


class CogVideoX(Family):
    model_class = "CogVideoXTransformer3DModel"
    attention_modules = ("transformer_blocks.*.attn1",)
    stock_processors = ("CogVideoXAttnProcessor2_0", "FusedCogVideoXAttnProcessor2_0")
    processor = CogVideoXProcessor

    def grid(self, arguments: Arguments) -> list[int]:
        _, frames, _, height, width = arguments["hidden_states"].shape
        side, depth = self.model.config.patch_size, self.model.config.patch_size_t or 1
        return [frames // depth, height // side, width // side]

    def shard_arguments(self, arguments: Arguments) -> None:
        self.text_tokens = arguments["encoder_hidden_states"].shape[1]
        arguments["image_rotary_emb"] = self.shard(arguments.get("image_rotary_emb"), 0)

    def add_hooks(self) -> None:
        self.text_tokens = 0
        self.after("patch_embed", lambda tokens: self.shard(tokens, 1, after=self.text_tokens))
