"""Sequence-parallel block-sparse attention for video diffusion transformers."""

from seqweave import masks
from seqweave._attention import attention, release_memory
from seqweave._block_mask import BlockMask
from seqweave._errors import ArgumentError, DeviceError, Error, GroupError
from seqweave._group import Group, Stats
from seqweave._placement import Placement, place
from seqweave._topology import Topology

__all__ = [
    "ArgumentError",
    "BlockMask",
    "DeviceError",
    "Error",
    "Group",
    "GroupError",
    "Placement",
    "Stats",
    "Topology",
    "attention",
    "masks",
    "place",
    "release_memory",
]
