"""LTX-Video. The text is in cross-attention, which stays local."""

from typing import Any

import torch

from seqweave._models.family import Arguments, Family
from seqweave._models.processor import Processor, Rotary, project_out, refuse_mask


class LtxVideoProcessor(Processor):
    norms_across_heads = True

    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: None,
        attention_mask: None,
        image_rotary_emb: Rotary,
    ) -> torch.Tensor:
        refuse_mask(attention_mask)
        # Each head has angles of its own.
        cos, sin = (torch.unflatten(table, 2, (attn.heads, -1)) for table in image_rotary_emb)
        (out,) = self.self_attention(attn, hidden_states, (cos, sin))
        return project_out(attn, out)


class LtxVideo(Family):
    model_class = "LTXVideoTransformer3DModel"
    attention_modules = ("transformer_blocks.*.attn1",)
    stock_processors = ("LTXVideoAttnProcessor",)
    processor = LtxVideoProcessor

    def grid(self, arguments: Arguments) -> list[int] | torch.Tensor:
        coordinates: torch.Tensor | None = arguments.get("video_coords")
        if coordinates is not None:
            return coordinates[0].T
        return [arguments["num_frames"], arguments["height"], arguments["width"]]

    def shard_arguments(self, arguments: Arguments) -> None:
        arguments["hidden_states"] = self.shard(arguments["hidden_states"], 1)
        timestep = arguments["timestep"]
        if timestep.ndim == 2 and timestep.shape[1] > 1:
            arguments["timestep"] = self.shard(timestep, 1)

    def add_hooks(self) -> None:
        self.after("rope", lambda tables: self.shard(tables, 1))
