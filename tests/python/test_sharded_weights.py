"""`parallelize` on models whose weights are divided too, against the whole model on one rank."""

import copy
import itertools

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

import seqweave
from processes import on_forks
from tiny_models import FAMILIES, block_lists, error, flux

fsdp = pytest.importorskip("torch.distributed.fsdp")
styles = pytest.importorskip("torch.distributed.tensor.parallel")

GRID = (3, 4, 6)

needs_fsdp = pytest.mark.skipif(
    not hasattr(torch.cpu.Stream, "record_event"), reason="this PyTorch's FSDP needs a GPU"
)


def with_fsdp(model, mesh):
    for part in itertools.chain(*block_lists(model), [model]):
        fsdp.fully_shard(part, mesh=mesh)
    return model


def with_tensor_parallelism(model, mesh):
    """Divides the heads and the feed-forward channels of Flux's first block."""
    inward = ("to_q", "to_k", "to_v", "add_q_proj", "add_k_proj", "add_v_proj")
    plan = {f"attn.{name}": styles.ColwiseParallel() for name in inward}
    plan |= {f"attn.{name}": styles.RowwiseParallel() for name in ("to_out.0", "to_add_out")}
    plan |= {"ff.net.0.proj": styles.ColwiseParallel(), "ff.net.2": styles.RowwiseParallel()}
    styles.parallelize_module(model.transformer_blocks[0], mesh, plan)
    return model


@needs_fsdp
def test_fsdp_may_divide_the_weights_among_the_same_ranks(tmp_path):
    models = [make() for make in FAMILIES.values()]
    requests = [(model, make_inputs(*GRID)) for model, make_inputs in models]

    @torch.no_grad()
    def scenario(_rank):
        mesh = init_device_mesh("cpu", (2,))
        for model, inputs in requests:
            before = seqweave.parallelize(with_fsdp(copy.deepcopy(model), mesh))
            after = with_fsdp(seqweave.parallelize(copy.deepcopy(model)), mesh)
            for parallel in (before, after, before):
                assert error(parallel(**inputs).sample, model(**inputs).sample) < 1e-4

    on_forks(2, tmp_path, scenario)


@pytest.mark.parametrize("has_fsdp", [False, pytest.param(True, marks=needs_fsdp)])
def test_tensor_parallelism_needs_other_ranks_than_the_tokens(tmp_path, has_fsdp):
    model, make_inputs = flux()
    inputs = make_inputs(*GRID)

    @torch.no_grad()
    def scenario(rank):
        mesh = init_device_mesh("cpu", (2, 3), mesh_dim_names=("tokens", "weights"))
        parallel = seqweave.parallelize(copy.deepcopy(model), mesh.get_group("weights"))
        with_tensor_parallelism(parallel, mesh["weights"])
        if has_fsdp:
            with_fsdp(parallel, mesh["tokens"])
        shared = "0, 1, 2" if rank < 3 else "3, 4, 5"
        with pytest.raises(seqweave.ArgumentError, match=rf"\[{shared}\].*tensor parallelism"):
            parallel(**inputs)
        seqweave.parallelize(parallel, mesh.get_group("tokens"))
        assert error(parallel(**inputs).sample, model(**inputs).sample) < 1e-4

    on_forks(6, tmp_path, scenario)
