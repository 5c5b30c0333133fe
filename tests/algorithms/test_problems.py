"""The problem of improving a policy on one batch."""

import pytest
import torch

import frozen
from frozen import assert_close
from metarl.algorithms.problems import PolicyProblem
from metarl.losses.surrogates import ratio_surrogate
from metarl.nets.heads import CategoricalHead, GaussianHead


def test_loss_and_kl_equal_each_task_s_own_modules():
    policy, params, rollouts = frozen.on_policy()
    moved = params + 0.3 * frozen.normal(*params.shape)
    result = PolicyProblem(rollouts, policy, ratio_surrogate).evaluate(moved)
    for task in range(2):
        states, actions, weights = frozen.steps_of(
            rollouts, task, "observations", "actions", "advantages"
        )
        old, new = frozen.Module(params[task])(states), frozen.Module(moved[task])(states)
        ratio = (new.log_prob(actions) - old.log_prob(actions)).exp()
        assert_close(result.loss[task], -(ratio * weights).mean())
        assert_close(result.kl[task], torch.distributions.kl_divergence(old, new).mean())


@pytest.mark.parametrize(
    "head",
    [GaussianHead(2), GaussianHead(2, "state"), GaussianHead(2, "fixed", 0.5), CategoricalHead(3)],
    ids=["learned", "state", "fixed", "categorical"],
)
def test_curvature_is_each_member_s_fisher_matrix_at_the_given_parameters(head):
    policy, params, rollouts = frozen.on_policy(policy=frozen.network(head))
    moved = params + 0.3
    product = PolicyProblem(rollouts, policy, ratio_surrogate).curvature(moved, 1.0, frozen.rng())
    for task, actual in zip(torch.arange(2).split(1), frozen.matrix(product, moved), strict=True):
        assert_close(actual, frozen.fisher(policy, moved[task], rollouts.tasks(task)), 1e-7)


@pytest.mark.parametrize("algorithm", ["vpg", "trpo", "npo", "ppo", "ppo-penalty"])
@pytest.mark.parametrize("memory", [0, 2])
def test_a_base_algorithm_starts_from_the_plain_policy_gradient(algorithm, memory):
    settings = {"batch.segment": 7, "batch.envs": 2, "policy.memory": memory}
    learner = frozen.learner(algorithm, settings | {"baseline.kind": "linear"})
    learner.iterate()
    problem, params = frozen.next_problem(learner), learner.params
    rollouts = problem.rollouts

    def gain(params):
        log_prob = learner.policy(params, rollouts).log_prob(rollouts.actions)
        return (log_prob * rollouts.advantages).mean()

    result, gradient = problem.gradient(params)
    assert rollouts.steps == 14
    assert result.kl.abs() < 1e-9
    assert_close(gradient[0], -frozen.differences(gain, params), 1e-5)
