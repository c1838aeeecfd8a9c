"""A server's request fails on one rank, and the next one comes. seqweave makes its own group."""

import copy

import pytest
import torch
import torch.distributed as dist

import seqweave
from processes import on_forks, run_ranks
from test_compile import since
from tiny_models import error, wan

pending = []


@torch.library.custom_op("seqweave_tests::may_fail", mutates_args=())
def may_fail(x: torch.Tensor) -> torch.Tensor:
    """An operator, so that a compiled graph raises when it runs and not when it is traced."""
    if pending:
        raise pending.pop()
    return x.clone()


may_fail.register_fake(torch.empty_like)


def plain(model):
    return model


def compiled(function):
    return torch.compile(function, backend="eager", fullgraph=True)


def in_a_compiled_function(model):
    return compiled(lambda **inputs: model(**inputs))


def fail_and_go_on(fault, wrap, words):
    model, make_inputs = wan()
    inputs = make_inputs(3, 5, 7)
    expected = model(**inputs).sample
    seqweave.parallelize(model)
    model.blocks[0].ffn.register_forward_hook(lambda _module, _inputs, out: may_fail(out))
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    call, rank = wrap(model), dist.get_rank()
    pending.extend([fault] * rank)
    with pytest.raises(fault) if rank else pytest.raises(seqweave.GroupError, match=words):
        call(**inputs)
    return error(call(**inputs).sample, expected)


@pytest.mark.parametrize(
    ("fault", "wrap", "words"),
    [
        (MemoryError, plain, "rank 1 raised"),
        (MemoryError, compiled, "rank 1 raised"),
        pytest.param(MemoryError, in_a_compiled_function, "rank 1 closed", marks=since("2.11")),
        (KeyboardInterrupt, plain, "rank 1 closed"),
    ],
)
def test_the_request_after_a_fault_in_the_model_works(fault, wrap, words):
    # Not on forks: where there is a GPU the compiler uses CUDA, which a fork cannot.
    assert max(run_ranks(2, fail_and_go_on, fault, wrap, words)) < 1e-4


def test_parallelize_brings_ranks_together_after_a_fault_outside_the_model(tmp_path):
    model, make_inputs = wan()
    inputs = make_inputs(3, 5, 7)
    expected = model(**inputs).sample

    def scenario(rank):
        own = seqweave.parallelize(copy.deepcopy(model))
        own(**inputs)
        # Rank 1 has left the request after its first step.
        if rank == 0:
            with pytest.raises(seqweave.GroupError, match="rank 1 closed the group"):
                own(**inputs)
        seqweave.parallelize(own)
        assert error(own(**inputs).sample, expected) < 1e-4

    on_forks(2, tmp_path, scenario)
