"""Which rank holds which tokens."""

import torch

from seqweave import _arguments, _core
from seqweave._block_mask import BlockMask, core_mask


class Placement:
    """Which tokens each rank holds, and in what order. The same on every rank, and immutable."""

    def __init__(self, core: _core.Placement) -> None:
        self._core = _arguments.instance("core", core, _core.Placement)

    @staticmethod
    def contiguous(tokens: int, ranks: int, mask: BlockMask | None = None) -> "Placement":
        """Nearly equal consecutive runs of the mask's token order, or else of the model's."""
        return Placement(
            _core.contiguous_placement(
                _arguments.integer("tokens", tokens),
                _arguments.integer("ranks", ranks),
                core_mask(mask),
            )
        )

    @property
    def tokens(self) -> int:
        return self._core.tokens

    @property
    def ranks(self) -> int:
        return self._core.ranks

    def indices(self, rank: int) -> torch.Tensor:
        """The model-order tokens of that rank, as it holds them: int64, on the CPU."""
        return _arguments.indices(self._core.indices(_arguments.integer("rank", rank)))

    def shard(self, x: torch.Tensor, rank: int, dim: int = 1) -> torch.Tensor:
        """That rank's tokens of `x`, whose dimension `dim` has all tokens in the model's order."""
        x = _arguments.instance("x", x, torch.Tensor)
        dim = _arguments.integer("dim", dim)
        if not -x.ndim <= dim < x.ndim or x.shape[dim] != self.tokens:
            _arguments.refuse("x", x, f"the placement's {self.tokens} tokens in dimension {dim}")
        return x.index_select(dim, self.indices(rank).to(x.device))

    def __repr__(self) -> str:
        return f"Placement(tokens={self.tokens}, ranks={self.ranks})"
