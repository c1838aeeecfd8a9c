"""HunyuanVideo. The text follows the video in joint attention, and its padding is masked."""

from typing import Any

import torch

from seqweave._models.family import Arguments, Family
from seqweave._models.processor import Processor, Rotary, project_out


class HunyuanVideoProcessor(Processor):
    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        attention_mask: torch.Tensor,
        image_rotary_emb: Rotary | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        two_streams = attn.add_q_proj is not None
        text = self.project(attn, encoder_hidden_states, added=two_streams)
        valid = attention_mask[:, 0, 0, -encoder_hidden_states.shape[1] :]
        out, text_out = self.self_attention(attn, hidden_states, image_rotary_emb, text, valid)
        if two_streams:
            return project_out(attn, out), attn.to_add_out(text_out)
        return out, text_out


class HunyuanVideo(Family):
    model_class = "HunyuanVideoTransformer3DModel"
    attention_modules = ("transformer_blocks.*.attn", "single_transformer_blocks.*.attn")
    stock_processors = ("HunyuanVideoAttnProcessor2_0",)
    processor = HunyuanVideoProcessor

    def grid(self, arguments: Arguments) -> list[int]:
        sizes = arguments["hidden_states"].shape[2:]
        return [size // side for size, side in zip(sizes, self.patch, strict=True)]

    def leading_tokens(self, arguments: Arguments) -> int:
        _, height, width = self.grid(arguments)
        return height * width if self.replaces_tokens else 0

    def shard_arguments(self, arguments: Arguments) -> None:
        if self.replaces_tokens and self.indices is not None:
            self.first_frame_tokens = (self.indices < self.leading_tokens(arguments)).sum().item()

    def add_hooks(self) -> None:
        config = self.model.config
        self.patch = (config.patch_size_t, config.patch_size, config.patch_size)
        self.before("x_embedder", lambda inputs: (self.shard_patches(inputs[0], self.patch),))
        self.after("rope", lambda tables: self.shard(tables, 0))
        # In image-to-video, a block's last argument says how many first tokens are the image's.
        self.replaces_tokens = config.image_condition_type == "token_replace"
        if self.replaces_tokens:
            for blocks in ("transformer_blocks", "single_transformer_blocks"):
                for index in range(len(getattr(self.model, blocks))):
                    self.before(f"{blocks}.{index}", self._count_own_first_frame)

    def _count_own_first_frame(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*inputs[:-1], self.first_frame_tokens)
