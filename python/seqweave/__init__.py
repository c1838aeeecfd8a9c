"""Sequence-parallel block-sparse attention for video diffusion transformers."""

from seqweave import compat, masks
from seqweave._attention import attention, release_memory
from seqweave._block_mask import BlockMask
from seqweave._errors import ArgumentError, DeviceError, Error, GroupError
from seqweave._group import Group, Stats
from seqweave._parallelize import parallelize, unparallelize
from seqweave._placement import Placement, place
from seqweave._plan import Candidate, Plan, plan
from seqweave._schedule import Schedule
from seqweave._topology import Topology, calibrate

__all__ = [
    "ArgumentError",
    "BlockMask",
    "Candidate",
    "DeviceError",
    "Error",
    "Group",
    "GroupError",
    "Placement",
    "Plan",
    "Schedule",
    "Stats",
    "Topology",
    "attention",
    "calibrate",
    "compat",
    "masks",
    "parallelize",
    "place",
    "plan",
    "release_memory",
    "unparallelize",
]
