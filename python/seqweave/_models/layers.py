"""Finds a model's self-attention. Any that is missed would see one rank's tokens alone."""

import fnmatch
from collections.abc import Sequence
from typing import Any

from seqweave._errors import ArgumentError, Error
from seqweave._models.processor import Processor


class Layers:
    """The attention modules whose names match `patterns`, each of the form `list.*.attribute`."""

    def __init__(self, model: Any, patterns: Sequence[str], stock: Sequence[str]) -> None:
        self._model = model
        self._patterns = patterns
        self._stock = stock
        self._lists = [pattern.split(".*.") for pattern in patterns]
        # torch.compile wraps a module, and the wrapper stands for it.
        modules = {
            name: module for name, module in model.named_modules() if not name.endswith("_orig_mod")
        }
        names = [
            name
            for pattern in patterns
            for name in modules
            if fnmatch.fnmatchcase(name.replace("._orig_mod", ""), pattern)
        ]
        self.modules = [modules.pop(name) for name in names]
        self.blocks = [model.get_submodule(name.rpartition(".")[0]) for name in names]
        self.others = {
            name: module
            for name, module in modules.items()
            if any(name.endswith(f".{attribute}") for _, attribute in self._lists)
            and type(stock_processor(module)).__name__ in stock
        }
        """Further self-attention, such as that of a subclass's control branch."""

    def check(self) -> None:
        kind = type(self._model).__name__
        if not self.modules:
            raise ArgumentError(
                f"the {kind} has no attention module named {' or '.join(self._patterns)}; "
                "expected the blocks of diffusers"
            )
        for attn in self.modules:
            found = type(stock_processor(attn) or attn).__name__
            if found not in self._stock:
                raise ArgumentError(
                    f"the {kind} has a {found}; expected the attention processor "
                    f"{' or '.join(self._stock)} of diffusers 0.35 or later"
                )

    def are_still(self, now: "Layers") -> bool:
        """Whether a later search found the same ones, and all have kept seqweave's processor."""
        same = (self.modules, self.blocks, self.others) == (now.modules, now.blocks, now.others)
        return same and all(isinstance(attn.processor, Processor) for attn in self.modules)

    def refuse_new_processors(self) -> None:
        _refuse_foreign(self.modules)

    def refuse_new_blocks(self) -> None:
        for blocks, attribute in self._lists:
            listed = (getattr(block, attribute, None) for block in getattr(self._model, blocks, ()))
            _refuse_foreign([attn for attn in listed if hasattr(attn, "processor")])


def stock_processor(attn: object) -> object:
    """The one that it has, or had before `parallelize`; None if it takes none."""
    processor = getattr(attn, "processor", None)
    return getattr(processor, "replaced", processor)


def _refuse_foreign(modules: Sequence[Any]) -> None:
    for attn in modules:
        if not isinstance(attn.processor, Processor):
            raise Error(
                f"the model was given a {type(attn.processor).__name__} after parallelize; "
                "expected parallelize to come last"
            )
