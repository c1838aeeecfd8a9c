"""Refuses ranks with different seeds or prompts, which would make a wrong video without a sign."""

import torch

from seqweave._errors import ArgumentError
from seqweave._group import Group
from seqweave._placement import Placement

_SKETCH = 64

# Of an input's norm, since unlike cards round an encoder's output differently. bfloat16 moves
# Flan-T5's by 1 to 2%, and one other word in the prompt by about half or more.
_TOLERANCES = {"hidden_states": 0.05, "encoder_hidden_states": 0.1}


def check_same_inputs(group: Group, one_each: Placement, inputs: list[torch.Tensor]) -> None:
    """Collective. `inputs` are the latents and the prompt's embeddings."""
    own = torch.stack([_sketch_and_norm(x).to(group.device) for x in inputs])
    gathered = group.gather(own[None], one_each, dim=0).cpu()
    sketches, norms = gathered[..., :_SKETCH], gathered[..., _SKETCH]
    distances = (sketches - sketches[0]).norm(dim=2)
    for index, (name, tolerance) in enumerate(_TOLERANCES.items()):
        for (rank,) in (distances[:, index] > tolerance * norms[0, index]).nonzero().tolist():
            raise ArgumentError(
                f"{name} differs between ranks 0 and {rank}; expected the same prompt and the same "
                "seed on every rank of the group"
            )


def _sketch_and_norm(x: torch.Tensor) -> torch.Tensor:
    """Two sketches are about as far apart as their tensors.

    Without the scattered signs, a slight bias would add up and look like a large difference.
    """
    flat = x.detach().flatten().float()
    rows = torch.nn.functional.pad(flat, (0, -len(flat) % _SKETCH)).view(-1, _SKETCH)
    signs = torch.arange(len(rows), dtype=torch.float64, device=x.device).square().cos().sign()
    return torch.cat([(rows * signs.float()[:, None]).sum(0), flat.norm()[None]])
