"""The four estimators against an MDP small enough to enumerate.

Two steps, two actions, and a state that remembers the first action: four possible episodes. The
learner is given every pair of support episodes and every query episode in turn, so its expected
gradient is a finite sum. Its losses are means over steps: the textbook's, divided by 2.
"""

from functools import cache
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces
from torch.func import grad, hessian, jacrev

import frozen
from frozen import assert_close, tensor
from metarl.algorithms.advantages import Estimate
from metarl.meta.estimators import sampling_credit

STEPS, RATE = 2, 1.0
EPISODES = list(product(range(2), repeat=STEPS))
SUPPORTS = list(product(EPISODES, repeat=2))
THETA = 0.5 * frozen.normal(8)


def states(episode):
    return [0, 1 + episode[0]]


def rewards(episode):
    first, second = episode
    return tensor([[0.5, -0.3][first], [[1.0, -2.0], [0.2, 3.0]][first][second]])


def to_go(episode):
    return rewards(episode).flip(0).cumsum(0).flip(0)


def log_probs(theta, episode):
    table = (theta[:6].view(3, 2) + theta[6:]).log_softmax(1)
    return table[states(episode), list(episode)]


def chance(theta, *episodes):
    return sum(log_probs(theta, episode).sum() for episode in episodes).exp()


def expected_return(theta):
    return sum(chance(theta, episode) * rewards(episode).sum() for episode in EPISODES)


def adapt(theta, support):
    gain = grad(lambda x: sum(log_probs(x, episode) @ to_go(episode) for episode in support))
    return theta + RATE * gain(theta) / (STEPS * len(support))


@cache
def episode_hessian(estimator, episode):
    """The estimate of the return's Hessian that each estimator's paper derives."""
    scores, bends = jacrev(log_probs)(THETA, episode), hessian(log_probs)(THETA, episode)
    weights = to_go(episode)
    if estimator == "dice":
        scores, bends, weights = scores.cumsum(0), bends.cumsum(0), rewards(episode)
    if estimator != "maml":
        bends = bends + torch.einsum("ti,tj->tij", scores, scores)
    return torch.einsum("t,tij->ij", weights, bends)


@cache
def exact_meta_gradient():
    def objective(theta):
        return sum(chance(theta, *s) * expected_return(adapt(theta, s)) for s in SUPPORTS)

    return grad(objective)(THETA)


def problem_on(learner, *stages):
    """Return the learner's problem, had it sampled these episodes at each stage."""
    script = iter(stages)

    def collect(actor, tasks, seeds, count):
        stage = next(script)
        observations = torch.eye(3).double()[torch.tensor([[states(e) for e in stage]])]
        actions = tensor([stage]).unsqueeze(-1)
        flat = observations.flatten(1, 2)
        behaviour = actor(flat, flat[..., :1], None).behaviour.view(1, -1, STEPS, 2)
        return frozen.episodes(
            [[STEPS] * len(stage)],
            observations=observations,
            actions=actions,
            behaviour=behaviour,
            log_prob=actor.log_prob(behaviour, actions),
            rewards=torch.stack([rewards(episode) for episode in stage])[None],
        )

    learner.sampler = SimpleNamespace(**vars(learner.sampler) | {"collect": collect})
    return frozen.next_problem(learner)


def tabular_learner(estimator, **more):
    settings = {
        "batch.tasks": 1,
        "policy.hidden": [],
        "baseline.kind": "none",
        "advantage": {"discount": 1.0, "standardize": False},
        "inner.estimator": estimator,
        "inner.lr": RATE,
    }
    learner = frozen.learner("maml", settings | more, frozen.Drift(spaces.Discrete(2)))
    learner.params = THETA[None]
    return learner


@cache
def expected_ascent(estimator):
    learner, total = tabular_learner(estimator), 0
    for support in SUPPORTS:
        phi = adapt(THETA, support)
        for query in EPISODES:
            gradient = problem_on(learner, support, [query]).gradient(learner.params)[1][0]
            total -= STEPS * chance(THETA, *support) * chance(phi, query) * gradient
    return total


def expected_hessian(estimator):
    learner, total = tabular_learner(estimator), 0
    for episode in EPISODES:
        problem = problem_on(learner, [episode], [episode])
        jacobian = frozen.differences(lambda x, p=problem: p.path(x)[-1][0], learner.params)
        total += chance(THETA, episode) * (jacobian - torch.eye(8)) * STEPS / RATE
    return total


def test_e_maml_is_the_exact_gradient_of_the_finite_sample_objective():
    assert_close(expected_ascent("e_maml"), exact_meta_gradient())


def test_e_maml_credits_the_episodes_of_every_inner_step():
    def objective(theta):
        total = 0
        for first, second in product(EPISODES, repeat=2):
            phi = adapt(theta, [first])
            weight = chance(theta, first) * chance(phi, second)
            total += weight * expected_return(adapt(phi, [second]))
        return total

    learner, total = tabular_learner("e_maml", **{"inner.steps": 2}), 0
    for episodes in product(EPISODES, repeat=3):
        problem = problem_on(learner, *([episode] for episode in episodes))
        path = zip(problem.path(learner.params), episodes, strict=True)
        weight = torch.stack([chance(phi[0], episode) for phi, episode in path]).prod()
        total -= STEPS * weight * problem.gradient(learner.params)[1][0]
    assert_close(total, grad(objective)(THETA))


@pytest.mark.parametrize("estimator", ["maml", "lvc", "dice"])
def test_the_others_equal_their_closed_forms_and_are_biased(estimator):
    expected = 0
    for support in SUPPORTS:
        bend = sum(episode_hessian(estimator, episode) for episode in support) / len(support)
        slope = grad(expected_return)(adapt(THETA, support))
        expected += chance(THETA, *support) * (slope + RATE / STEPS * bend @ slope)
    assert_close(expected_ascent(estimator), expected)
    assert (expected - exact_meta_gradient()).norm() > 0.01


def test_dice_has_the_hessian_of_the_return():
    assert_close(expected_hessian("dice"), hessian(expected_return)(THETA), 1e-7)


@pytest.mark.parametrize("estimator", ["maml", "lvc"])
def test_maml_and_lvc_have_hessians_of_their_own(estimator):
    expected = sum(chance(THETA, e) * episode_hessian(estimator, e) for e in EPISODES)
    assert_close(expected_hessian(estimator), expected, 1e-7)
    assert (expected - hessian(expected_return)(THETA)).norm() > 0.1


def test_the_credit_setting_scales_the_sampling_term():
    def gradient(estimator, **more):
        learner = tabular_learner(estimator, **more)
        return problem_on(learner, SUPPORTS[6], EPISODES[3:]).gradient(learner.params)[1]

    expected = gradient("maml").lerp(gradient("e_maml"), 0.25)
    assert_close(gradient("e_maml", **{"inner.credit": 0.25}), expected)


def test_credit_is_the_raw_return_less_the_other_tasks_in_the_surrogate_s_units():
    per_task = tensor([1, 2, 6]).view(3, 1, 1).expand(3, 2, 2)
    rollouts = frozen.episodes([[2, 2], [2, 2], [1, 2]], rewards=per_task)
    credit = sampling_credit(Estimate(rollouts, tensor([1, 2, 4]), 0.0), discount=0.5)
    # Discounted returns 1.5, 3 and 7.5, over 2, 2 and 1.5 steps an episode.
    assert_close(credit, [(1.5 - 5.25) / 2, (3 - 4.5) / 4, (7.5 - 2.25) / 6])


def test_credit_stays_in_scale_when_no_task_s_advantages_vary():
    learner = frozen.learner("e-maml")
    by_task = tensor([0, 1, 2]).view(3, 1, 1).expand(3, 4, 1)
    query = learner.advantages(learner.params, frozen.episodes([[1] * 4] * 3, rewards=by_task))
    assert sampling_credit(query, 0.99).abs().max() < 1e3
