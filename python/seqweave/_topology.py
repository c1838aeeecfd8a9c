"""The links between ranks."""

from seqweave import _arguments, _core


class Topology:
    """The links between ranks, which are numbered node by node and socket by socket."""

    def __init__(self, core: _core.Topology) -> None:
        self._core = _arguments.instance("core", core, _core.Topology)

    @staticmethod
    def preset(name: str, *, gpus: int = 8, nodes: int = 1) -> "Topology":
        """`nodes` machines of `gpus` GPUs each: "pcie4", "pcie5", "nvswitch" or "p4de".

        Only "p4de" has a network, and so more than one node.
        """
        return Topology(
            _core.topology_preset(
                _arguments.instance("name", name, str),
                _arguments.integer("gpus", gpus),
                _arguments.integer("nodes", nodes),
            )
        )

    @property
    def ranks(self) -> int:
        return self._core.ranks

    def __repr__(self) -> str:
        return f"Topology(ranks={self.ranks})"
