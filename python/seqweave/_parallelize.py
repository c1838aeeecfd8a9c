"""Runs a diffusers model over the ranks of a group."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.distributed as dist

from seqweave import _arguments, _bootstrap, _models
from seqweave._errors import ArgumentError
from seqweave._group import Group
from seqweave._models.family import Family
from seqweave._models.runner import Runner, Settings
from seqweave._schedule import Grid, LayerMask, Schedule

Model = TypeVar("Model")

_ATTRIBUTE = "_seqweave_family"


def parallelize(
    pipeline_or_transformer: Model,
    group: "Group | dist.ProcessGroup | None" = None,
    *,
    mask: LayerMask | Callable[[Grid], LayerMask] | Schedule = None,
    strategy: str = "auto",
    wire: str | None = None,
) -> Model:
    """Shards a diffusers transformer's tokens over the ranks, in place, and returns its argument.

    Every rank then calls the model with the same inputs and gets the whole output. A second call
    replaces the settings of the first. No gradient flows through the model.

    Args:
        pipeline_or_transformer: of Wan, HunyuanVideo, CogVideoX, Flux or LTX-Video.
        group: a Group, or a torch.distributed group; the world by default.
        mask: None for dense attention, a BlockMask, a predictor such as `masks.TopK`, a function
            that makes one of those from the (t, h, w) grid of tokens, or a Schedule.
        strategy: as in `Group.attention`.
        wire: likewise.
    """
    transformers = _transformers(pipeline_or_transformer)
    settings = Settings(
        group if isinstance(group, Group) else _bootstrap.resolve(group),
        mask if isinstance(mask, Schedule) else Schedule(mask),
        {
            "strategy": _arguments.instance("strategy", strategy, str),
            "wire": None if wire is None else _arguments.instance("wire", wire, str),
        },
        None if isinstance(pipeline_or_transformer, torch.nn.Module) else pipeline_or_transformer,
    )
    runner = Runner(settings)
    families = [kind(model, runner) for model, kind in transformers]
    for family in families:
        family.check()
    if (earlier := _earlier_runner(families)) is not None:
        # New hooks would make a compiled model compile again.
        earlier.restart(settings)
        return pipeline_or_transformer
    unparallelize(pipeline_or_transformer)
    for family in families:
        family.install()
        setattr(family.model, _ATTRIBUTE, family)
    return pipeline_or_transformer


def unparallelize(pipeline_or_transformer: Model) -> Model:
    """Undoes `parallelize`, and returns its argument. A Group that was passed in stays open."""
    for model, _ in _transformers(pipeline_or_transformer):
        family = vars(model).pop(_ATTRIBUTE, None)
        if family is not None:
            family.remove()
    return pipeline_or_transformer


def _earlier_runner(families: list[Family]) -> Runner | None:
    """The one that already serves just these transformers, if their layers have not changed."""
    runners = set()
    for family in families:
        earlier = vars(family.model).get(_ATTRIBUTE)
        if earlier is None or not earlier.layers.are_still(family.layers):
            return None
        runners.add(earlier.runner)
    runner: Runner = runners.pop()
    return runner if not runners and len(runner.preparations) == len(families) else None


def _transformers(target: object) -> list[tuple[torch.nn.Module, type[Family]]]:
    parts = {"": target}
    if not isinstance(target, torch.nn.Module):
        parts = getattr(target, "components", parts)
    found = {}
    for part in parts.values():
        # torch.compile wraps a module.
        model = getattr(part, "_orig_mod", part)
        names = [kind.__name__ for kind in type(model).__mro__]
        for family in _models.FAMILIES:
            if family.model_class in names and isinstance(model, torch.nn.Module):
                found[model] = family
    if not found:
        shown = type(target).__name__
        if parts.get("transformer") is not None:
            shown += f" with a {type(parts['transformer']).__name__}"
        known = ", ".join(family.model_class for family in _models.FAMILIES)
        raise ArgumentError(
            f"pipeline_or_transformer is a {shown}; expected one of {known}, or a pipeline with one"
        )
    return list(found.items())
