"""Where ranks are, and how fast their devices and links are."""

import os
from pathlib import Path

import torch

from seqweave import _arguments, _core


class Topology:
    """Where each rank is, and how fast its device and its links are. Immutable.

    A `card` is "a100", "h100", "h100-pcie", "l40s", "rtx4090" or "rtx5090". Rates that no
    calibration gave are estimates from published measurements.
    """

    def __init__(self, core: _core.Topology) -> None:
        self._core = _arguments.instance("core", core, _core.Topology)

    @staticmethod
    def preset(name: str, *, gpus: int = 8, nodes: int = 1, card: str | None = None) -> "Topology":
        """`nodes` machines of `gpus` GPUs each: "pcie4", "pcie5", "nvswitch" or "p4de".

        The last two have a network, and so may have more than one node.
        """
        return Topology(
            _core.topology_preset(
                _arguments.instance("name", name, str),
                _arguments.integer("gpus", gpus),
                _arguments.integer("nodes", nodes),
                None if card is None else _arguments.instance("card", card, str),
            )
        )

    @staticmethod
    def detect() -> "Topology":
        """A rank for each visible GPU of this machine, or one CPU rank if there is none."""
        return Topology(_core.detect_topology())

    @staticmethod
    def from_nvidia_smi(text: str, *, nodes: int = 1, card: str | None = None) -> "Topology":
        """`nodes` machines like the one that printed `text`.

        That is the output of `nvidia-smi topo -m`, of `nvidia-smi topo -p2p r`, or of both.
        """
        return Topology(
            _core.topology_from_nvidia_smi(
                _encode(text),
                _arguments.integer("nodes", nodes),
                None if card is None else _arguments.instance("card", card, str),
            )
        )

    @staticmethod
    def from_json(text: str) -> "Topology":
        """Reads what `to_json` wrote, edited or not."""
        return Topology(_core.topology_from_json(_encode(text)))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Topology":
        """Reads a file that `save` wrote, edited or not."""
        return Topology(_core.load_topology(_arguments.path(path)))

    def to_json(self) -> str:
        return self._core.to_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a JSON file, which appears whole or not at all."""
        self._core.save(_arguments.path(path))

    @property
    def ranks(self) -> int:
        return self._core.ranks

    @property
    def nodes(self) -> int:
        return self._core.nodes

    @property
    def notes(self) -> list[str]:
        """What had to be assumed, a sentence each."""
        return self._core.notes

    def __getstate__(self) -> str:
        return self.to_json()

    def __setstate__(self, state: str) -> None:
        self._core = _core.topology_from_json(_encode(state))

    def __repr__(self) -> str:
        return f"Topology({self._core.describe()})"


def core_topology(topology: object) -> _core.Topology | None:
    return None if topology is None else _arguments.instance("topology", topology, Topology)._core


def calibrate(device: torch.device | str | int | None = None) -> Path:
    """Times plain copies and the attention kernel on an idle device, for a few seconds.

    Saves the rates for `Topology.detect` and for later groups, and returns the file's path.
    `device` is by default the current CUDA device, or the CPU where there is none.
    """
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return Path(os.fsdecode(_core.calibrate(_arguments.device_ordinal("device", device))))


def _encode(text: object) -> bytes:
    return _arguments.instance("text", text, str).encode(errors="replace")
