"""An off-policy outer step differentiates its actor loss through the adaptation."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_map_only

from frozen import assert_close, cast, differences, next_problem, rng
from metarl.algorithms.actor_critic import ActorCritic
from metarl.core.transitions import Transitions
from off_policy.trials import METHODS, Named, Trial, Walk, stored

ONE_UPDATE = {
    "policy.hidden": [3],
    "inner.lr": 0.2,
    "replay.updates": 1,
    "off_policy.actor_interval": 1,
}


def first_gradient(method, options):
    """Return the first gradient that Adam gets, and the loss as a function of theta, and theta."""
    learner = Trial("outer", method, Walk, ONE_UPDATE, options).learner
    accept, sample, step = learner.accept, learner.replay.sample, learner.step
    learner.params = theta = learner.params.double()
    learner.state = tree_map_only(torch.Tensor, torch.Tensor.double, learner.state)
    learner.accept = lambda raw: accept(cast(raw, torch.float64))
    learner.replay.sample = lambda *args: Transitions(*(x.double() for x in sample(*args)))
    problem, climb = next_problem(learner), ActorCritic.climb
    with patch.object(ActorCritic, "climb", autospec=True, side_effect=climb) as spy:
        state = replace(step, updates=1)(problem, theta, learner.state, rng()).state
    core, agent, _, observations, noise, _ = spy.call_args_list[0].args

    def loss(moved):
        return core.actor_loss(agent, problem.path(moved)[-1], observations, noise)[0].sum()

    return state["actor_state"]["mean"][0] / 0.1, loss, theta


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *[(method, {}) for method in METHODS],
        ("sac", {"inner.steps": 2, "policy.spread": "learned"}),
        ("td3", {"inner": "ppo-penalty", "inner.epochs": 2}),
        ("ddpg", {"inner.learn_lr": True}),
        ("ddpg", {"inner": "none"}),
    ],
    ids=str,
)
def test_the_gradient_matches_finite_differences(method, options):
    gradient, loss, theta = first_gradient(method, options)
    assert gradient.norm() > 0.01
    assert_close(gradient, differences(loss, theta), 1e-6)


def test_first_order_drops_terms_that_matter_and_reweighting_drops_none():
    exact, first_order, reweighted = (
        first_gradient("sac", options)[0]
        for options in ({}, {"inner.first_order": True}, {"replay.updates": 5})
    )
    assert (exact - first_order).norm() > 0.02 * exact.norm()
    assert_close(reweighted, exact)


def test_each_task_keeps_its_own_replay_and_critics_across_iterations():
    trial = Trial("outer", "ddpg", Named, {"replay.updates": 40, "advantage.discount": 0}).train(3)
    tasks, steps = torch.tensor(trial.learner.pool), stored(trial.learner.replay)
    assert_close(steps.rewards[..., 0], tasks[:, None].expand(3, 3 * 2 * 4 * 7), 1e-6)
    values = trial.learner.step.core.critics(trial.agent.critic, steps.observations, steps.actions)
    assert_close(values.mean((1, 2, 3)), tasks, 0.03)
    assert trial.agent.critic_state["count"] == 120
