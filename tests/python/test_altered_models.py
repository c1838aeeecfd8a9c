"""Models in which some self-attention would pass seqweave by, and see one rank's tokens alone."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import seqweave
from support import local_groups
from test_models import GRID
from tiny_models import FAMILIES, assert_same, block_lists, calling, parallel, wan


class Sealed(torch.nn.Module):
    """Runs a block that no search of the submodules finds, as an engine's compiled block does."""

    def __init__(self, block):
        super().__init__()
        self.hidden = [block]

    def forward(self, *arguments, **named):
        return self.hidden[0](*arguments, **named)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_with_blocks_of_its_own_kind_is_refused(family):
    model, _ = FAMILIES[family]()
    for blocks in block_lists(model):
        for index, block in enumerate(blocks):
            blocks[index] = Sealed(block)
    refused = pytest.raises(seqweave.ArgumentError, match=r"no attention module named .*blocks\.\*")
    with local_groups("cpu", 1) as (group,), refused:
        seqweave.parallelize(model, group)


def test_an_attention_module_without_a_processor_is_refused():
    model, _ = wan()
    model.blocks[1].attn1 = Sealed(model.blocks[1].attn1)
    refused = pytest.raises(seqweave.ArgumentError, match="has a Sealed; expected the attention")
    with local_groups("cpu", 1) as (group,), refused:
        seqweave.parallelize(model, group)


class Controlled(torch.nn.Module):
    """Stands before the output layer, and adds self-attention over the tokens or over others."""

    def __init__(self, layer, attn, others):
        super().__init__()
        self.layer, self.attn1, self.others = layer, attn, others

    def forward(self, x):
        seen = x if self.others is None else self.others
        return self.layer(x + self.attn1(seen).mean(1, keepdim=True))


@pytest.mark.parametrize("other_tokens", [None, 5, 200])
def test_self_attention_that_a_subclass_adds_may_see_anything_but_a_shard(other_tokens):
    model, make_inputs = wan()
    others = None if other_tokens is None else torch.randn(1, other_tokens, 48)
    model.proj_out = Controlled(model.proj_out, copy.deepcopy(model.blocks[0].attn1), others)
    call = calling(make_inputs(*GRID))
    with parallel(model, 1) as run:
        assert_same(run(call), call(model))
    with parallel(model, 2) as run:
        if others is None:
            with pytest.raises(seqweave.Error, match=r"self-attention at proj_out\.attn1"):
                run(call)
        else:
            assert_same(run(call), call(model))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_block_that_comes_after_parallelize_needs_another_parallelize(family):
    def replace_last(own):
        block_lists(own)[-1][-1] = copy.deepcopy(block_lists(model)[-1][-1])
        return own

    model, make_inputs = FAMILIES[family]()
    call = calling(make_inputs(*GRID))
    with parallel(model, 2) as run:
        run(call)
        with pytest.raises(seqweave.Error, match="after parallelize"):
            run(lambda own: call(replace_last(own)))
    with local_groups("cpu", 1) as (group,):
        own = replace_last(seqweave.parallelize(copy.deepcopy(model), group))
        assert_same([call(seqweave.parallelize(own, group))], call(model))


def test_blocks_may_be_wrapped_or_dropped_after_parallelize():
    def alter(own):
        own.blocks[0].attn1 = Sealed(own.blocks[0].attn1)
        own.blocks.append(Sealed(own.blocks[0]))
        del own.blocks[1]
        return own

    model, make_inputs = wan()
    call = calling(make_inputs(*GRID))
    with parallel(model, 2) as run:
        assert_same(run(lambda own: call(alter(own))), call(alter(model)))


def test_a_compiled_attention_module_is_one_layer():
    model, make_inputs = wan()
    call = calling(make_inputs(*GRID))
    expected, asked = call(model), []
    for block in model.blocks:
        block.attn1 = torch.compile(block.attn1, backend="eager")
    schedule = seqweave.Schedule.from_function(lambda _grid, _step, layer: asked.append(layer))
    with local_groups("cpu", 1) as (group,):
        assert_same([call(seqweave.parallelize(model, group, mask=schedule))], expected)
    assert asked == [0, 1]


@pytest.mark.parametrize(("ranks", "mask"), [(2, None), (1, seqweave.masks.TopK(0.5))])
def test_a_forward_that_calls_no_processor_is_refused(ranks, mask):
    def bypassed(own):
        for block, plain in zip(own.blocks, model.blocks, strict=True):
            block.forward = plain.forward
        return own(**inputs)

    model, make_inputs = wan()
    inputs = make_inputs(*GRID)
    refused = pytest.raises(seqweave.Error, match="called none of seqweave's attention processors")
    with parallel(model, ranks, mask=mask) as run, refused:
        run(bypassed)


def test_a_cache_may_skip_every_block_once_they_have_run():
    def skipping(own):
        for block in own.blocks:
            block.forward = lambda hidden_states, *_: hidden_states
        return call(own)

    model, make_inputs = wan()
    call = calling(make_inputs(*GRID))
    with parallel(model, 2) as run:
        run(call)
        assert_same(run(skipping), skipping(model))


def test_two_threads_in_one_model_are_refused():
    model, make_inputs = wan()
    call = calling(make_inputs(*GRID))
    first_is_inside, second_is_inside, first_has_ended = (threading.Event() for _ in range(3))

    def hold(*_):
        if not first_is_inside.is_set():
            first_is_inside.set()
            second_is_inside.wait(10)
        elif not second_is_inside.is_set():
            second_is_inside.set()
            first_has_ended.wait(10)

    with local_groups("cpu", 1) as (group,), ThreadPoolExecutor(2) as pool:
        seqweave.parallelize(model, group).blocks[1].register_forward_pre_hook(hold)
        first = pool.submit(call, model)
        first.add_done_callback(lambda _: first_has_ended.set())
        first_is_inside.wait(10)
        second = pool.submit(call, model)
        with pytest.raises(seqweave.Error, match="two threads"):
            first.result()
        assert isinstance(second.exception(), seqweave.Error)
        assert_same([pool.submit(call, model).result()], call(seqweave.unparallelize(model)))
