"""The torch.library operators that stand for seqweave's calls in a compiled graph.

This module is imported when the first such call is traced, since it loads the compiler.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator

from seqweave import _attention, _compat_call, _handles


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _constant_handle(identity: int) -> int:
    # Only constants get here, so the object comes as its address. The traced frame keeps it alive.
    return _handles.handle(ctypes.cast(identity, ctypes.py_object).value)


def handle(value: object) -> Any:
    """For traced code. Taking the identity also makes the compiler guard the graph with it."""
    return 0 if value is None else _constant_handle(id(value))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def tokens_of(placement: int) -> Any:
    return _handles.find(placement).tokens


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def follow_while_tracing(family: int) -> None:
    """Moves a model's hooks now, since a graph cannot."""
    _handles.find(family).follow_submodules()


def detached(*tensors: Tensor) -> list[Tensor]:
    return [x.detach() for x in tensors]


def results(outs: list[Tensor]) -> Any:
    return outs[0] if len(outs) == 1 else tuple(outs)


def _listed(outs: Any) -> list[Tensor]:
    return list(outs) if isinstance(outs, tuple) else [outs]


def _empty_results(tensors: Sequence[Tensor], return_lse: bool = False) -> list[Tensor]:
    queries = tensors[::3]
    outs = [q.new_empty(q.shape) for q in queries]
    lses = [q.new_empty(q.shape[0], q.shape[2], q.shape[1], dtype=torch.float32) for q in queries]
    return outs + lses if return_lse else outs


def _gathered(x: Tensor, tokens: int, dim: int) -> Tensor:
    shape = list(x.shape)
    shape[dim] = tokens
    return x.new_empty(shape)


def _own_tokens(inputs: list[Tensor]) -> Tensor:
    count = torch.library.get_ctx().new_dynamic_size(min=1)
    return inputs[0].new_empty(count, dtype=torch.int64)


def _operator(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function the operator of its name. `fake` gives the compiler the results' shapes.

    `torch.library.custom_op` would infer the schema, but its wrappers in Python add about 40 µs of
    host time to each call of a group.
    """
    # Where torch has the second tag, the compiler keeps the operator out of its CUDA graphs.
    names = ("pt2_compliant_tag", "cudagraph_unsafe")
    tags = [getattr(torch.Tag, name) for name in names if hasattr(torch.Tag, name)]

    def register(function: Callable[..., Any]) -> Any:
        name = f"seqweave::{function.__name__}"
        torch.library.define(name, schema, tags=tags)
        # A frame that falls back to eager calls the operator while Dynamo still traces new frames.
        untraced = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
        torch.library.impl(name, "default", untraced)
        torch.library.register_fake(name, fake)
        return getattr(torch.ops.seqweave, function.__name__).default

    return register


with torch.inference_mode(False):
    TURN = torch.zeros(1, dtype=torch.bool, device="cpu")


@_operator("(Tensor(a!) turn, Tensor result) -> ()", lambda *_: None)
def end_turn(turn: Tensor, result: Tensor) -> None:
    pass


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _can_end_turn() -> bool:
    """In PyTorch 2.11, but not in 2.16, a write inside `nested_compile_region` fails to compile."""
    return torch.__version__ >= "2.16" or InstructionTranslator.current_tx().output.is_root_tracer()


def in_turn(collective: Callable[..., Any], *arguments: Any) -> Any:
    """Ranks compile apart, and none may drop a collective call or change their order.

    So each call reads one tensor, into which its result then seems to be written. PyTorch's ordered
    effects would not do: Inductor puts such operators into CUDA graphs whatever their tags, and in
    2.11 it reorders them.
    """
    result = collective(TURN, *arguments)
    if _can_end_turn():
        end_turn(TURN, result if isinstance(result, Tensor) else result[0])
    return result


@_operator(
    "(Tensor[] tensors, Tensor? key_valid, SymInt mask, float? scale, bool return_lse, str kernel)"
    " -> Tensor[]",
    lambda tensors, *options: _empty_results(tensors, options[-2]),
)
def attention(
    tensors: list[Tensor],
    key_valid: Tensor | None,
    mask: int,
    scale: float | None,
    return_lse: bool,
    kernel: str,
) -> list[Tensor]:
    return _listed(
        _attention.attention(
            *tensors,
            mask=_handles.find(mask),
            key_valid=key_valid,
            scale=scale,
            return_lse=return_lse,
            kernel=kernel,
        )
    )


@_operator(
    "(Tensor turn, SymInt group, Tensor[] tensors, Tensor? key_valid, Tensor? text_valid,"
    " SymInt mask, SymInt placement, float? scale, str strategy, bool overlap,"
    " SymInt? ulysses_degree, SymInt? ring_degree, str? wire, bool return_lse) -> Tensor[]",
    lambda _turn, _, tensors, *options: _empty_results(tensors, options[-1]),
)
def group_attention(
    turn: Tensor,
    group: int,
    tensors: list[Tensor],
    key_valid: Tensor | None,
    text_valid: Tensor | None,
    mask: int,
    placement: int,
    scale: float | None,
    strategy: str,
    overlap: bool,
    ulysses_degree: int | None,
    ring_degree: int | None,
    wire: str | None,
    return_lse: bool,
) -> list[Tensor]:
    """`tensors` are q, k and v, followed by the text's if there is any."""
    options = {
        "mask": _handles.find(mask),
        "placement": _handles.find(placement),
        "key_valid": key_valid,
        "scale": scale,
        "strategy": strategy,
        "return_lse": return_lse,
        "overlap": overlap,
        "ulysses_degree": ulysses_degree,
        "ring_degree": ring_degree,
        "wire": wire,
    }
    if len(tensors) == 3:
        return _listed(_handles.find(group).attention(*tensors, **options))
    return _listed(_handles.find(group).joint_attention(*tensors, text_valid=text_valid, **options))


@_operator(
    "(Tensor turn, SymInt group, Tensor x, SymInt placement, SymInt tokens, SymInt dim) -> Tensor",
    lambda _turn, _, x, _placement, tokens, dim: _gathered(x, tokens, dim),
)
def gather(turn: Tensor, group: int, x: Tensor, placement: int, tokens: int, dim: int) -> Tensor:
    """`tokens` is the placement's: a cached graph outlives the meaning of its handles."""
    whole: Tensor = _handles.find(group).gather(x, _handles.find(placement), dim)
    return whole.contiguous()


@_operator(
    "(Tensor turn, Tensor[] tensors, Tensor? seq_lens, float? scale) -> Tensor[]",
    lambda _turn, tensors, *_: _empty_results(tensors),
)
def compat_attention(
    turn: Tensor, tensors: list[Tensor], seq_lens: Tensor | None, scale: float | None
) -> list[Tensor]:
    return _compat_call.attend(tensors, seq_lens, scale)


@_operator(
    "(Tensor turn, Tensor address, SymInt[] shape, Tensor? coordinates, SymInt leading,"
    " SymInt layers, Tensor timestep, Tensor[] inputs) -> Tensor",
    lambda *request: _own_tokens(request[-1]),
)
def model_enter(
    turn: Tensor,
    address: Tensor,
    shape: list[int],
    coordinates: Tensor | None,
    leading: int,
    layers: int,
    timestep: Tensor,
    inputs: list[Tensor],
) -> Tensor:
    runner = _handles.find(int(address[0]))
    indices: Tensor = runner.enter(shape, coordinates, leading, layers, timestep, inputs)
    # The graph may reuse the memory of its operators' results.
    return indices.clone()


@_operator(
    "(Tensor turn, Tensor address, Tensor[] tensors, Tensor? text_valid) -> Tensor[]",
    lambda _turn, _, tensors, _valid: _empty_results(tensors),
)
def model_attention(
    turn: Tensor, address: Tensor, tensors: list[Tensor], text_valid: Tensor | None
) -> list[Tensor]:
    runner, layer = address.tolist()
    outs: list[Tensor] = _handles.find(runner).attend(layer, tensors, text_valid)
    return outs


@_operator(
    "(Tensor turn, Tensor address, Tensor x, SymInt tokens) -> Tensor",
    lambda _turn, _, x, tokens: _gathered(x, tokens, 1),
)
def model_leave(turn: Tensor, address: Tensor, x: Tensor, tokens: int) -> Tensor:
    whole: Tensor = _handles.find(int(address[0])).leave(x)
    return whole.contiguous()


@_operator("(Tensor(a!) turn, Tensor address) -> ()", lambda *_: None)
def model_give_up(turn: Tensor, address: Tensor) -> None:
    _handles.find(int(address[0])).give_up()
