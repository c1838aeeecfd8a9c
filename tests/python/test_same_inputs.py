"""Ranks that were not given the same seed or prompt."""

import copy

import pytest
import torch

import seqweave
from support import local_groups, start
from tiny_models import BATCH, moved, wan

GRID = (5, 16, 40)
TEXT = 512


def outcomes(device, name, first, second):
    """What each of two ranks raises, when one input is `first` on one and `second` on the other."""
    model, make_inputs = wan()
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    model.to(device, dtype)
    inputs = make_inputs(*GRID)
    different = [moved(inputs | {name: x}, device, dtype) for x in (first, second)]
    with local_groups(device, 2) as groups:
        models = [seqweave.parallelize(copy.deepcopy(model), one) for one in groups]
        futures = start(groups, lambda one: models[one.rank](**different[one.rank]))
        return [future.exception() for future in futures]


def latents():
    return torch.randn(BATCH, 4, GRID[0], 2 * GRID[1], 2 * GRID[2])


def beside_an_image():
    """Image-to-video: half of the channels are the same on all ranks, and their mean is not 0."""
    image = 2 + latents()[:, :2]
    return [torch.cat([latents()[:, :2], image], 1) for _ in range(2)]


def in_the_last_columns():
    first = latents()
    return first, torch.cat([first[..., :-8], latents()[..., -8:]], -1)


def in_a_few_words():
    first = 1 + torch.randn(BATCH, TEXT, 12)
    return first, torch.cat([first[:, :-30], 1 + torch.randn(BATCH, 30, 12)], 1)


DIFFERENCES = {
    "noise": ("hidden_states", lambda: (latents(), latents())),
    "noise beside an image": ("hidden_states", beside_an_image),
    "a strip of the frames": ("hidden_states", in_the_last_columns),
    "prompt": ("encoder_hidden_states", lambda: torch.randn(2, BATCH, 7, 12)),
    "a few words": ("encoder_hidden_states", in_a_few_words),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_ranks_with_different_inputs_are_refused(device, difference):
    name, make_pair = DIFFERENCES[difference]
    for error in outcomes(device, name, *make_pair()):
        assert isinstance(error, seqweave.ArgumentError)
        assert str(error).startswith(f"{name} differs between ranks 0 and 1")


@pytest.mark.parametrize("name", ["hidden_states", "encoder_hidden_states"])
def test_what_unlike_cards_round_differently_passes(device, name):
    x = latents() if name == "hidden_states" else torch.randn(BATCH, TEXT, 12)
    assert outcomes(device, name, x, x + 0.02 * torch.randn_like(x) + 0.01) == [None, None]
