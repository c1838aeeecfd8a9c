"""Puts the hooks and processors of one family of models in place, and takes them out again."""

import abc
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import torch
from torch.utils.hooks import RemovableHandle

from seqweave._errors import ArgumentError, Error
from seqweave._group import Group
from seqweave._models import diffusers_hooks, tensor_parallel
from seqweave._models.hook import NamedHook
from seqweave._models.layers import Layers, stock_processor
from seqweave._models.layout import Layout
from seqweave._models.processor import Processor
from seqweave._models.runner import Runner

Arguments = dict[str, Any]


class Family(abc.ABC):
    """One parallelised transformer. A subclass describes its class of diffusers model."""

    model_class: ClassVar[str]
    attention_modules: ClassVar[tuple[str, ...]]
    """The names of the self-attention modules as `list.*.attribute`, in the layers' order."""
    stock_processors: ClassVar[tuple[str, ...]]
    """The classes that `processor` computes the same as."""
    processor: ClassVar[type[Processor]]
    exit_module: ClassVar[str] = "proj_out"
    """Its output, [batch, tokens, channels], is gathered."""

    def __init__(self, model: Any, runner: Runner) -> None:
        self.model = model
        self.runner = runner
        self.indices: torch.Tensor | None = None
        self._tokens = 0
        self._address = runner.address()
        self._parameters = list(inspect.signature(type(model).forward).parameters)[1:]
        self._hooks: list[RemovableHandle] = []
        self._named_hooks: list[NamedHook] = []
        self.layers = Layers(model, self.attention_modules, self.stock_processors)

    def __reduce__(self) -> NoReturn:
        raise Error(
            f"a parallelised {self.model_class} cannot be copied or pickled; expected "
            "unparallelize first, or its state_dict"
        )

    @abc.abstractmethod
    def grid(self, arguments: Arguments) -> Sequence[int] | torch.Tensor:
        """The (t, h, w) of the tokens in a call, or their coordinates as [tokens, 3]."""

    def leading_tokens(self, arguments: Arguments) -> int:
        """How many of the model's first tokens must come first on whichever rank holds them."""
        return 0

    def shard_arguments(self, arguments: Arguments) -> None:  # noqa: B027
        """Replaces those of the model's arguments that have a value for each token."""

    def add_hooks(self) -> None:  # noqa: B027
        """Shards, with `before` and `after`, what the model makes for each token by itself."""

    def shard(self, x: Any, dim: int, *, after: int = 0) -> Any:
        """This rank's tokens of a tensor or of a list of them, behind its first `after` rows."""
        if isinstance(x, (tuple, list)):  # PyTorch 2.8 cannot trace a union of types.
            return type(x)(self.shard(part, dim, after=after) for part in x)
        if x is None:
            return None
        if self.indices is None:
            raise Error(
                "a parallelised model was entered without its hooks; expected model(...), not "
                "model.forward(...)"
            )
        if x.shape[dim] != after + self._tokens:
            raise ArgumentError(
                f"an input of the model has shape {list(x.shape)}; expected its "
                f"{after + self._tokens} tokens in dimension {dim}"
            )
        indices = self.indices.to(x.device)
        if after > 0:
            indices = torch.cat([torch.arange(after, device=x.device), indices + after])
        return x.index_select(dim, indices)

    def shard_patches(self, video: torch.Tensor, patch: Sequence[int]) -> torch.Tensor:
        """This rank's patches of [batch, channels, t, h, w], as a video one patch high and wide."""
        for axis, side in enumerate(patch, 2):
            video = video.unfold(axis, side, side)
        return self.shard(video.flatten(2, 4), 2).flatten(2, 3)  # type: ignore[no-any-return]

    def before(self, name: str, change: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> None:
        """Changes the positional arguments of a submodule."""
        self._named_hooks.append(NamedHook(self.model, name, change, on_inputs=True))

    def after(self, name: str, change: Callable[[Any], Any]) -> None:
        """Changes the output of a submodule."""
        self._named_hooks.append(NamedHook(self.model, name, change, on_inputs=False))

    def check(self) -> None:
        self.layers.check()
        for attn in self.layers.modules:
            self._refuse_context_parallelism(stock_processor(attn))
        layers = self.runner.schedule._layers
        count = len(self.layers.modules)
        if layers not in (None, count):
            raise ArgumentError(
                f"mask has windows for {layers} layers; expected the model's {count}"
            )

    def install(self) -> None:
        for layer, attn in enumerate(self.layers.modules):
            attn.set_processor(self.processor(self, layer, attn.processor))
        self._hooks.append(self.model.register_forward_pre_hook(self._enter, with_kwargs=True))
        for name, attn in self.layers.others.items():
            refuse = functools.partial(self._refuse_shard, name)
            self._hooks.append(attn.register_forward_pre_hook(refuse, with_kwargs=True))
        self.add_hooks()
        self.after(self.exit_module, self._leave)
        self._hooks.append(self.model.register_forward_hook(self._finish, always_call=True))
        self.runner.preparations.append(self._prepare)

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for named_hook in self._named_hooks:
            named_hook.remove()
        for attn in self.layers.modules:
            if isinstance(attn.processor, Processor):
                attn.set_processor(attn.processor.replaced)
        self.runner.preparations.remove(self._prepare)
        diffusers_hooks.restore_caches(self.layers.blocks)
        self.runner.close()

    def follow_submodules(self) -> None:
        for hook in self._named_hooks:
            hook.follow()

    def _refuse_context_parallelism(self, part: object) -> None:
        config = getattr(part, "_parallel_config", None)
        if getattr(config, "context_parallel_config", None) is not None:
            raise ArgumentError(
                f"the {self.model_class} has diffusers' own context parallelism; expected a "
                "model on which enable_parallelism was not called"
            )

    def _refuse_shard(
        self, name: str, _attn: object, positional: tuple[Any, ...], named: Arguments
    ) -> None:
        """Further self-attention may see all of the video's tokens, or a short stream of others."""
        x = positional[0] if positional else named["hidden_states"]
        if self.indices is not None and len(self.indices) <= x.shape[1] < self._tokens:
            raise ArgumentError(
                f"the {self.model_class} has self-attention at {name}, which would see one rank's "
                f"tokens; expected it only at {' or '.join(self.attention_modules)}"
            )

    def _prepare(self, group: Group, layout: Layout) -> None:
        """Other libraries may change the model between any two calls."""
        self._refuse_context_parallelism(self.model)
        self.layers.refuse_new_blocks()
        # A block of each kind stands for the others, which would take a millisecond to search.
        tensor_parallel.refuse_within(group, self.layers.blocks[:1] + self.layers.blocks[-1:])
        diffusers_hooks.refuse_perturbed_attention(self.layers.modules)
        if not layout.is_whole:
            diffusers_hooks.refuse_smoothed_queries(self.layers.modules)
        diffusers_hooks.widen_caches(self.layers.blocks, self.runner.average)

    def _enter(
        self, _model: object, positional: tuple[Any, ...], named: Arguments
    ) -> tuple[tuple[()], Arguments]:
        self.layers.refuse_new_processors()
        if torch.compiler.is_dynamo_compiling():
            from seqweave import _ops

            _ops.follow_while_tracing(_ops.handle(self))
        # Traced, this finds nothing to move, and makes the compiler guard the submodules.
        self.follow_submodules()
        if len(positional) > len(self._parameters):
            raise ArgumentError(
                f"the model got {len(positional)} positional arguments; "
                f"expected at most {len(self._parameters)}"
            )
        # PyTorch 2.6 traces neither a `zip` of unequal lengths nor `|` of dictionaries.
        arguments = {self._parameters[at]: value for at, value in enumerate(positional)}
        arguments.update(named)
        grid = self.grid(arguments)
        coordinates = grid if isinstance(grid, torch.Tensor) else None
        shape = list(grid) if coordinates is None else [1, 1, coordinates.shape[0]]
        request = (
            shape,
            coordinates,
            self.leading_tokens(arguments),
            len(self.layers.modules),
            torch.as_tensor(arguments["timestep"]),
            [arguments[name].detach() for name in ("hidden_states", "encoder_hidden_states")],
        )
        if torch.compiler.is_dynamo_compiling():
            self.indices = _ops.in_turn(_ops.model_enter, self._address, *request)
        else:
            self.indices = self.runner.enter(*request)
        self._tokens = math.prod(shape)
        self.shard_arguments(arguments)
        return (), arguments

    def _leave(self, x: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_dynamo_compiling():
            from seqweave import _ops

            whole: torch.Tensor = _ops.in_turn(
                _ops.model_leave, self._address, x.detach(), self._tokens
            )
            return whole
        return self.runner.leave(x)

    def _finish(self, _model: object, _inputs: object, output: object) -> None:
        self.indices = None
        if not torch.compiler.is_dynamo_compiling():
            self.runner.give_up()
        elif output is None:
            from seqweave import _ops

            _ops.model_give_up(_ops.TURN, self._address)
