"""Checks that the ranks which split a layer's weights hold the same tokens."""

from collections.abc import Iterator, Sequence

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
        mesh = getattr(module._parameters.get("weight"), "device_mesh", None)
        # FSDP's weights lie on a mesh too, but are whole while they are used.
        marks = vars(module)
        is_split = "_distribute_module_applied" in marks or "_is_fsdp_managed_module" not in marks
        if mesh is not None and is_split:
            # With both, FSDP takes the first dimensions.
            yield from dist.get_process_group_ranks(mesh.get_group(mesh.ndim - 1))
