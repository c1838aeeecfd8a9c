"""A hook on whichever submodule has a given name."""

from collections.abc import Callable
from typing import Any

import torch


class NamedHook:
    """Changes a submodule's positional inputs, or its output.

    Loading or unloading a LoRA puts another module under the name, so the owner calls `follow`
    before each forward pass.
    """

    def __init__(
        self, model: torch.nn.Module, name: str, change: Callable[[Any], Any], *, on_inputs: bool
    ) -> None:
        self._model = model
        self._name = name
        self._change = change
        self._on_inputs = on_inputs
        self._attach()

    def follow(self) -> None:
        """Moves to the module that has the name now."""
        if self._model.get_submodule(self._name) is not self._module:
            self.remove()
            self._attach()

    def remove(self) -> None:
        self._handle.remove()

    def _attach(self) -> None:
        # The last argument is the inputs or the output. A copy of a module keeps its hooks.
        def hook(module: torch.nn.Module, *values: Any) -> Any:
            return self._change(values[-1]) if module is self._module else None

        self._module = self._model.get_submodule(self._name)
        if self._on_inputs:
            self._handle = self._module.register_forward_pre_hook(hook)
        else:
            self._handle = self._module.register_forward_hook(hook)
