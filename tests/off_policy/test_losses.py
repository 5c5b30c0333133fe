"""Targets, losses and their slopes, against worked values and autograd."""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch

from frozen import assert_close, normal, tensor
from metarl.core.transitions import Transitions
from metarl.losses import bellman
from off_policy.trials import core_and_agent

ROOT_2 = math.sqrt(2)
# The actor below has mean 0 and standard deviation 1 in both columns, and the noise is 0.
LOG_PROB = -math.log(math.tau)


def test_only_a_true_ending_drops_the_next_value():
    targets = bellman.td_target(tensor([1, 1]), tensor([0, 1]), tensor([10, 10]), 0.9)
    assert_close(targets, [10, 1])


def test_squared_error_is_a_mean_over_samples_and_a_sum_over_critics():
    values, targets = tensor([[1, 2], [0, 5]]).view(1, 2, 2, 1), tensor([2, 2]).view(1, 2, 1)
    assert_close(bellman.squared_error(values, targets), [(1 + 0) / 2 + (4 + 9) / 2])


@pytest.mark.parametrize(
    ("threshold", "hubers"), [(1.0, [0.125, 2.5, 0.125, 1.5]), (2.0, [0.0625, 2, 0.0625, 1])]
)
def test_quantile_huber(threshold, hubers):
    """Quantiles 0 and 1, at levels 1/4 and 3/4, miss the targets by 0.5, 3, -0.5 and 2."""
    values, targets = tensor([0, 1]).view(1, 1, 1, 2), tensor([0.5, 3]).view(1, 1, 2)
    expected = tensor([0.25, 0.25, 0.25, 0.75]) @ tensor(hubers) / 2
    assert_close(bellman.quantile_huber(values, targets, threshold), [expected])


def test_the_quantile_slope_vanishes_at_the_quantiles_of_the_targets():
    targets = (torch.arange(1000).double().view(1, 1, -1) + 0.5) / 1000
    values = tensor([0.1, 0.3, 0.5, 0.7, 0.9]).view(1, 1, 1, 5)
    slope = bellman.quantile_huber_slope(values, targets, 1e-4)
    assert_close(slope, torch.zeros_like(values))


@pytest.mark.parametrize("threshold", [None, 0.3, 1.0, 5.0])
def test_slopes_are_the_derivatives_of_the_losses(threshold):
    loss, slope, outputs = bellman.squared_error, bellman.squared_error_slope, 1
    if threshold:
        loss = partial(bellman.quantile_huber, threshold=threshold)
        slope, outputs = partial(bellman.quantile_huber_slope, threshold=threshold), 5
    values, targets = normal(3, 2, 4, outputs).requires_grad_(), normal(3, 4, outputs, seed=1)
    (expected,) = torch.autograd.grad(loss(values, targets).sum(), values)
    assert_close(slope(values.detach(), targets), expected)


@pytest.mark.parametrize(
    ("method", "options", "outputs", "believed", "climbed"),
    [
        ("ddpg", {}, [[10]], [10], 10),
        ("td3", {}, [[10], [4]], [4], 10),
        ("td3", {"actor_follows": "min"}, [[10], [4]], [4], 4),
        ("sac", {"temperature": 0.5}, [[10], [4]], [4 - LOG_PROB / 2], 4 - LOG_PROB / 2),
        ("top", {"quantiles": 2, "optimism": 0}, [[1, 8], [3, 4]], [2, 6], 4),
        (
            "top",
            {"quantiles": 2, "optimism": -1},
            [[1, 8], [3, 4]],
            [2 - ROOT_2, 6 - 2 * ROOT_2],
            4 - 1.5 * ROOT_2,
        ),
    ],
    ids=["ddpg", "td3", "td3 on the minimum", "sac", "neutral top", "pessimistic top"],
)
def test_targets_and_actor_loss_on_constant_critics(method, options, outputs, believed, climbed):
    core, agent = core_and_agent(method, **options)
    core = replace(core, discount=0.9)
    constant = torch.zeros_like(agent.critic).view(len(outputs), -1)
    constant[:, -len(believed) :] = tensor(outputs)
    constant, still = constant.view(1, -1), torch.zeros_like(agent.actor)
    agent = agent._replace(actor=still, target_actor=still)
    states, noise = normal(1, 2, 2), torch.zeros(1, 2, 2).double()
    steps = Transitions(states, noise, tensor([[[1], [2]]]), states, tensor([[[0], [1]]]))

    targets = core.targets(agent._replace(target_critic=constant), steps, noise)
    loss, _ = core.actor_loss(agent._replace(critic=constant), still, states, noise)
    assert_close(targets, [[[1 + 0.9 * value for value in believed], [2] * len(believed)]])
    assert_close(loss, [-climbed])
