"""The gradient step that an outer gradient passes through."""

import pytest
import torch

from frozen import assert_close, tensor
from metarl.steps.differentiable import descend


def half_square(params):
    return params.square().sum(1) / 2


def slope(output, wrt):
    return torch.autograd.grad(output.sum(), wrt, retain_graph=True)[0]


@pytest.fixture
def theta():
    return tensor([[1.0], [2.0]]).requires_grad_()


@pytest.mark.parametrize(("steps", "expected"), [(1, 0.81), (2, 0.6561)])
def test_worked_meta_gradients_do_not_depend_on_the_number_of_members(theta, steps, expected):
    phi = theta
    for _ in range(steps):
        phi = descend(half_square, phi, 0.1)
    assert_close(slope(half_square(phi), theta), expected * theta)


def test_rates_are_differentiable_too(theta):
    rate = tensor([[0.1], [0.3]]).requires_grad_()
    assert_close(slope(descend(half_square, theta, rate), rate), -theta)


def test_what_the_loss_closes_over_is_constant_inside_and_live_outside(theta):
    phi = descend(lambda params: (params * theta).sum(1), theta, 0.1)
    assert_close(phi, 0.9 * theta)
    assert_close(slope(phi, theta), [[0.9], [0.9]])


def test_an_estimate_gives_the_derivative_and_not_the_value(theta):
    phi = descend(half_square, theta, 0.1, estimate=lambda params: 3 * half_square(params))
    assert_close(phi, 0.9 * theta)
    assert_close(slope(phi, theta), [[0.7], [0.7]])


def test_with_autograd_off_it_still_steps_and_keeps_no_graph(theta):
    with torch.no_grad():
        phi = descend(half_square, theta, 0.1)
    assert_close(phi, 0.9 * theta)
    assert not phi.requires_grad
