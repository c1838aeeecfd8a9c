"""Wan 2.1 and 2.2. Text and image conditions are in cross-attention, which stays local."""

from typing import Any

import torch

from seqweave._models.family import Arguments, Family
from seqweave._models.processor import Processor, Rotary, project_out, refuse_mask


class WanProcessor(Processor):
    norms_across_heads = True

    def is_fused(self, attn: Any) -> bool:
        return bool(attn.fused_projections)

    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: None = None,
        attention_mask: None = None,
        rotary_emb: Rotary | None = None,
    ) -> torch.Tensor:
        refuse_mask(attention_mask)
        (out,) = self.self_attention(attn, hidden_states, rotary_emb)
        return project_out(attn, out)


class Wan(Family):
    model_class = "WanTransformer3DModel"
    attention_modules = ("blocks.*.attn1",)
    stock_processors = ("WanAttnProcessor",)
    processor = WanProcessor

    def grid(self, arguments: Arguments) -> list[int]:
        sizes = arguments["hidden_states"].shape[2:]
        return [size // side for size, side in zip(sizes, self.patch, strict=True)]

    def shard_arguments(self, arguments: Arguments) -> None:
        timestep = arguments["timestep"]
        if timestep.ndim == 2 and timestep.shape[1] > 1:
            arguments["timestep"] = self.shard(timestep, 1)

    def add_hooks(self) -> None:
        self.patch = tuple(self.model.config.patch_size)
        self.before("patch_embedding", lambda inputs: (self.shard_patches(inputs[0], self.patch),))
        self.after("rope", lambda tables: self.shard(tables, 1))
