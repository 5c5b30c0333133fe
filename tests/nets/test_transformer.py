"""The transformer against torch's own layers, and its cache against its training pass."""

import math

import pytest
import torch
from torch import nn

import frozen
from frozen import assert_close
from metarl.nets.memory import unroll_from_zero
from metarl.nets.transformer import Transformer

INPUTS = frozen.normal(2, 3, 9, 5)
NO_STARTS = torch.zeros(2, 3, 9, dtype=torch.bool)


def made(window):
    cell = Transformer(inputs=5, units=8, layers=2, heads=4, window=window)
    return cell, 0.4 * frozen.normal(2, cell.size, seed=1)


def stepped(cell, params, inputs, state, starts):
    """Return the outputs of one step at a time, and the state after each."""
    outputs, states = [], []
    for t in range(inputs.size(2)):
        output, state = cell(params, inputs[:, :, t], state * ~starts[:, :, t, None])
        outputs.append(output), states.append(state)
    return torch.stack(outputs, 2), torch.stack(states, 2)


def blank(cell):
    return torch.zeros(2, 3, cell.width, dtype=torch.float64)


def test_it_is_torch_s_pre_norm_encoder_under_a_causal_mask():
    cell, params = made(window=9)
    sizes = [math.prod(shape) for shape in cell.layout.values()]
    own = {
        k: x.view(cell.layout[k]) for k, x in zip(cell.layout, params[1].split(sizes), strict=True)
    }
    angles = torch.arange(9.0).double()[:, None] * 1000 ** (-torch.arange(4.0).double() / 4)
    clock = 0.3 * torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    x = INPUTS[1] @ own["embedding.weight"] + own["embedding.bias"] + clock

    distance = (torch.arange(9)[:, None] - torch.arange(9)).double()
    slopes = frozen.tensor([0, 1 / 64, 1 / 16, 1 / 4])[:, None, None]
    mask = (-slopes * distance).masked_fill(distance < 0, -math.inf).repeat(3, 1, 1)
    for k in range(2):
        layer = nn.TransformerEncoderLayer(
            8, 4, 16, 0.0, batch_first=True, norm_first=True
        ).double()
        names = {"qkv": "self_attn.in_proj_", "merge": "self_attn.out_proj."}
        names |= {"expand": "linear1.", "reduce": "linear2."}
        for ours, theirs in names.items():
            layer.get_parameter(f"{theirs}weight").data = own[f"{k}.{ours}.weight"].T
            layer.get_parameter(f"{theirs}bias").data = own[f"{k}.{ours}.bias"]
        x = layer(x, mask)
    assert_close(unroll_from_zero(cell, params, INPUTS)[1], nn.functional.layer_norm(x, (8,)))


@pytest.mark.parametrize("window", [1, 4, 20])
@pytest.mark.parametrize("starts", [NO_STARTS, frozen.normal(2, 3, 9, seed=2) > 0.8])
@pytest.mark.parametrize("earlier", [0, 2, 7])
def test_acting_with_the_cache_equals_the_training_pass(window, starts, earlier):
    (cell, params), following = made(window), frozen.normal(2, 3, 9, 5, seed=3)
    state = blank(cell)
    if earlier:
        state = stepped(cell, params, following[:, :, :earlier], state, NO_STARTS)[1][:, :, -1]
    outputs, states = stepped(cell, params, INPUTS, state, starts)
    assert_close(cell.unroll(params, INPUTS, state, starts), outputs)
    ahead = cell(params, following, states)[0]
    assert_close(cell.unroll(params, INPUTS, state, starts, following), ahead)


def test_a_step_depends_on_the_first_of_its_trial_and_on_no_later_one():
    cell, params = made(window=9)
    slopes = torch.autograd.functional.jacobian(
        lambda inputs: unroll_from_zero(cell, params, inputs)[0, 0, :, 0], INPUTS
    )
    assert (slopes[:, 0, 0].abs().sum(-1) > 0).equal(torch.ones(9, 9).tril().bool())
    assert not slopes[:, 1:].any()
    assert not slopes[:, :, 1:].any()


def test_one_layer_sees_exactly_the_steps_of_its_window():
    cell = Transformer(inputs=5, units=8, layers=1, heads=4, window=3)
    params, inputs = 0.4 * frozen.normal(2, cell.size), INPUTS.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(unroll_from_zero(cell, params, inputs)[0, 0, 6, 0], inputs)
    assert slopes[0, 0].abs().sum(1).nonzero().flatten().tolist() == [4, 5, 6]


def test_it_has_second_derivatives():
    cell = Transformer(inputs=5, units=4, layers=1, heads=2, window=3)
    params = (0.4 * frozen.normal(1, cell.size)).requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda row: unroll_from_zero(cell, row, INPUTS[:1, :1, :4]), params, fast_mode=True
    )
