"""Inductor's CUDA graphs, in the mode "reduce-overhead", on processes that share a GPU."""

import copy

import pytest
import torch
from torch._dynamo.utils import counters

import seqweave
from conftest import needs_gpu
from processes import gathered, run_ranks
from seqweave import compat
from support import check, qkv
from test_compile import since

pytestmark = [needs_gpu, since("2.10")]


def assert_graphs_were_recorded():
    from torch._inductor.cudagraph_trees import get_manager

    assert get_manager(0, create_if_none_exists=False).new_graph_id().id > 0
    assert not counters["inductor"]["cudagraph_skips"]


def call_directly():
    def layer(q, k, v):
        out = group.attention(2 * q, k, v)
        other = compat.LongContextAttention()(2 * q, k, v)
        return -group.gather(-out, placement), 2 * other

    placement = seqweave.Placement.contiguous(512, 2)
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    with seqweave.Group() as group:
        for _ in range(5):
            q, k, v = qkv(512, device="cuda")
            whole, own = compiled(*(placement.shard(x, group.rank) for x in (q, k, v)))
            check(whole, 2 * q, k, v)
            check(gathered(own / 2), 2 * q, k, v)
    assert_graphs_were_recorded()


def test_group_calls_and_drop_ins():
    run_ranks(2, call_directly)


def call_a_model(family):
    import tiny_models

    model, make_inputs = tiny_models.FAMILIES[family]()
    plain = model.to("cuda", torch.bfloat16)
    exact, model = copy.deepcopy(plain).float(), seqweave.parallelize(copy.deepcopy(plain))
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for _ in range(5):
        # Flux scales its timestep in bfloat16, which a graph does not round.
        inputs = make_inputs(4, 24, 25) | {"timestep": torch.tensor([0.5, 0.25])}
        inputs = tiny_models.moved(inputs, "cuda", torch.bfloat16)
        expected = exact(**tiny_models.moved(inputs, "cuda", torch.float32)).sample
        bound = 2 * tiny_models.error(plain(**inputs).sample, expected)
        with torch.no_grad():
            assert tiny_models.error(compiled(**inputs).sample, expected) < bound
    assert_graphs_were_recorded()


@pytest.mark.parametrize("family", ["wan", "flux"])
def test_a_parallelised_model(family):
    pytest.importorskip("diffusers", reason="needs diffusers, which is not installed")
    run_ranks(2, call_a_model, family, seconds=200)
