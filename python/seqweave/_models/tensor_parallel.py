"""Checks that the ranks which split a layer's weights hold the same tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from seqweave._errors import ArgumentError
from seqweave._group import Group


def refuse_within(group: Group, blocks: Sequence[torch.nn.Module]) -> None:
    """Such ranks would add up their parts of different tokens. Collective if weights are split."""
    partners = {rank for block in blocks for rank in _partners(block)}
    if not partners:
        return
    both = sorted(partners.intersection(group._core.all_gather(dist.get_rank())))
    if len(both) > 1:
        raise ArgumentError(
            f"ranks {both} of the world divide both the model's tokens and, by tensor parallelism, "
            "its weights; expected other ranks for each, or FSDP for the weights"
        )


def _partners(block: torch.nn.Module) -> Iterator[int]:
    for module in block.modules():
        weight: Any = module._parameters.get("weight")
        if hasattr(weight, "device_mesh") and _is_split_while_used(module, weight.placements):
            # With both, FSDP takes the mesh's first dimensions.
            mesh = weight.device_mesh
            yield from dist.get_process_group_ranks(mesh.get_group(mesh.ndim - 1))


def _is_split_while_used(module: torch.nn.Module, placements: Sequence[Any]) -> bool:
    """FSDP's weights lie on a mesh too, cut along one of its dimensions, but are used whole."""
    marks = vars(module)
    if "_is_fsdp_managed_module" not in marks or "_distribute_module_applied" in marks:
        return True
    # PyTorch 2.6 lacks the second mark.
    return sum(not placement.is_replicate() for placement in placements) > 1
