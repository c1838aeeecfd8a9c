"""The parts from which each family builds its self-attention."""

from typing import Any

import torch

from seqweave import _arguments
from seqweave._dynamic import Rows
from seqweave._models.rotary import rotate
from seqweave._models.runner import Runner

Rotary = tuple[torch.Tensor, torch.Tensor]
Projections = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

# A diffusers attention module names the layers for its own tokens, then those added for the text.
_OWN = ("to_q", "to_k", "to_v", "to_qkv", "norm_q", "norm_k")
_ADDED = ("add_q_proj", "add_k_proj", "add_v_proj", "to_added_qkv", "norm_added_q", "norm_added_k")


class Processor:
    """Stands in for a diffusers attention processor. A subclass adds `__call__`."""

    norms_across_heads = False
    """Whether Q and K are normalised before they are cut into heads."""

    def __init__(self, family: Any, layer: int, replaced: object) -> None:
        self.family = family
        self.replaced = replaced
        self._runner: Runner = family.runner
        self._layer = layer
        self._address = self._runner.address(layer)

    def is_fused(self, attn: Any) -> bool:
        """Whether the replaced processor would use the module's joined Q, K and V weights."""
        return False

    def heads(self, attn: Any, x: torch.Tensor) -> int:
        """How many heads a projection, [batch, tokens, channels], has."""
        return attn.heads  # type: ignore[no-any-return]

    def self_attention(
        self,
        attn: Any,
        x: torch.Tensor,
        rotary: Rotary | None,
        text: Projections | None = None,
        text_valid: torch.Tensor | None = None,
    ) -> list[torch.Tensor]:
        """Projects `x` and attends. A predictor works beside the V projection."""
        q, k, v = self._queries_and_keys(attn, x, rotary, _OWN)
        rows = None
        if not torch.compiler.is_dynamo_compiling():
            rows = self._runner.predict(self._layer, q, k)
        if v is None:
            v = attn.to_v(x)
        return self.attend((q, k, v.unflatten(2, (q.shape[2], -1))), text, text_valid, rows)

    def project(
        self, attn: Any, x: torch.Tensor, rotary: Rotary | None = None, *, added: bool = False
    ) -> Projections:
        """Q, K and V as [batch, tokens, heads, head_dim]; from the text's layers if `added`."""
        names = _ADDED if added else _OWN
        q, k, v = self._queries_and_keys(attn, x, rotary, names)
        if v is None:
            v = getattr(attn, names[2])(x)
        return q, k, v.unflatten(2, (q.shape[2], -1))

    def attend(
        self,
        video: Projections,
        text: Projections | None = None,
        text_valid: torch.Tensor | None = None,
        rows: Rows | None = None,
    ) -> list[torch.Tensor]:
        """The video's output, then the text's if there is text: [batch, tokens, channels]."""
        # The text's layers may have another type.
        tensors = [x.to(video[2].dtype) for x in (*video, *(text or ()))]
        if torch.compiler.is_dynamo_compiling():
            from seqweave import _ops

            outs = _ops.in_turn(
                _ops.model_attention, self._address, [x.detach() for x in tensors], text_valid
            )
        else:
            outs = self._runner.attend(self._layer, tensors, text_valid, rows)
        return [out.flatten(2) for out in outs]

    def _queries_and_keys(
        self, attn: Any, x: torch.Tensor, rotary: Rotary | None, names: tuple[str, ...]
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """With the values, if fused weights give those too."""
        to_q, to_k, _, to_qkv, norm_q, norm_k = names
        if self.is_fused(attn):
            q, k, v = getattr(attn, to_qkv)(x).chunk(3, dim=2)
        else:
            q, k, v = getattr(attn, to_q)(x), getattr(attn, to_k)(x), None
        heads, dtype = self.heads(attn, q), q.dtype
        q = self._normalised_heads(q, getattr(attn, norm_q), heads)
        k = self._normalised_heads(k, getattr(attn, norm_k), heads)
        if rotary is not None:
            q, k = rotate(q, k, rotary)
        # Under autocast a norm returns float32.
        return q.to(dtype), k.to(dtype), v

    def _normalised_heads(self, x: torch.Tensor, norm: Any, heads: int) -> torch.Tensor:
        if norm is not None and self.norms_across_heads:
            x, norm = norm(x), None
        x = torch.unflatten(x, 2, (heads, -1))
        return x if norm is None else norm(x)


def project_out(attn: Any, x: torch.Tensor) -> torch.Tensor:
    for layer in attn.to_out:
        x = layer(x)
    return x


def refuse_mask(attention_mask: object) -> None:
    if attention_mask is not None:
        _arguments.refuse("attention_mask", attention_mask, "None: parallelize takes the mask")
