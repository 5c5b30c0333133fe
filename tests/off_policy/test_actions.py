"""Exploration, target smoothing and the squashed density."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from frozen import assert_close, normal, rng, tensor
from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions
from metarl.core.transitions import Transitions
from metarl.nets.distributions import Gaussian
from off_policy.trials import HIGH, LOW, METHODS, Trial, Walk, stored, unit

NO_LEARNING = {"replay.warmup": 0, "replay.updates_per_step": 1e-9, "policy.head_gain": 1e-9}


def received(trial):
    """Return the actions that the environments got, `[step, environment, column]`."""
    return np.stack(trial.family.received)[:, :, 0]


@pytest.mark.parametrize("method", ["td3", "top"])
def test_target_noise_differs_by_row_and_scales_with_each_side_of_the_box(method):
    trial, asked = Trial("alone", method, Walk, NO_LEARNING), []
    core = trial.learner.core

    def critics(params, observations, actions):
        if params is trial.agent.target_critic:
            asked.append(actions)
        return core.critics(params, observations, actions)

    equal = Transitions(*torch.ones(1, 256, 8).split([2, 2, 1, 2, 1], 2))
    replace(core, critics=critics).targets(trial.agent, equal, core.noise(equal, rng())[0])
    (actions,) = asked
    noise = trial.learner.sampler.driver.actions(actions[0].numpy()) - (LOW + HIGH) / 2
    assert len(np.unique(noise, axis=0)) == 256
    assert noise.std(0) == pytest.approx([0.2, 2], rel=0.15)
    assert np.abs(noise).max(0) == pytest.approx([0.5, 5])
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.2


def test_noisy_actions_stay_in_the_box():
    actions = DeterministicActions(exploration_std=1.0, target_noise=1.0)
    pi, noise = Gaussian(tensor([9, -9]), tensor(0)), tensor([3, -3])
    assert actions.explore(pi, noise, None)[0].tolist() == [1, -1]
    assert actions.following(pi, noise)[0].tolist() == [1, -1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("log_std", [-12.0, 0.0])
def test_the_squashed_density_is_right_where_tanh_rounds_to_one(dtype, log_std):
    mean = torch.tensor([[20.0], [-20.0]], dtype=dtype, requires_grad=True)
    pi = Gaussian(mean, torch.full_like(mean, log_std))
    _, log_prob = SquashedActions().own(pi, torch.zeros_like(mean))
    expected = -np.log(2 * np.pi) / 2 - log_std + 40 - np.log(4)
    assert_close(log_prob.detach(), [[expected]] * 2, 1e-6)
    assert_close(torch.autograd.grad(log_prob.sum(), mean)[0], [[2], [-2]], 1e-6)


@pytest.mark.parametrize(("mean", "log_std"), [(0, 0), (1.5, -1), (-1, 0.4)])
def test_the_squashed_density_integrates_to_one(mean, log_std):
    noise = torch.linspace(-6, 6, 20_001).double()[:, None]
    actions, log_prob = SquashedActions().own(Gaussian(tensor([mean]), tensor([log_std])), noise)
    assert_close(torch.trapezoid(log_prob.exp(), actions, dim=0), [1], 1e-5)


def test_sac_explores_with_the_distribution_that_it_trains():
    pi, noise = Gaussian(normal(5, 2), normal(5, 2, seed=1)), normal(5, 2, seed=2)
    actions = SquashedActions()
    assert actions.explore(pi, noise, None)[0].equal(actions.own(pi, noise)[0])


@pytest.mark.parametrize(("exploration", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_exploration_noise_has_its_spread_and_its_memory(exploration, correlation):
    sizes = {"envs": 40, "segment": 100, "horizon": 50}
    options = {"exploration": exploration, "exploration_std": 0.2}
    trial = Trial("alone", "ddpg", Walk, NO_LEARNING, batch=sizes, off_policy=options).train(1)
    noise = unit(received(trial))

    def lagged(steps):
        return np.corrcoef(noise[steps].ravel(), noise[steps + 1].ravel())[0, 1]

    assert noise[15:50].std((0, 1)) == pytest.approx([0.2, 0.2], rel=0.15)
    assert lagged(np.arange(15, 49)) == pytest.approx(correlation, abs=0.05)
    assert lagged(np.array([49])) == pytest.approx(0, abs=0.3)


@pytest.mark.parametrize("method", METHODS)
def test_the_warm_up_is_uniform_on_the_box(method):
    sizes = {"batch.envs": 100, "replay.warmup": 1000}
    actions = received(Trial("alone", method, Walk, sizes).train(1)).reshape(-1, 2)
    shares = np.linspace(0, 1, 9)
    assert (
        pytest.approx(np.stack([shares, shares]), abs=0.05)
        == np.quantile((actions - LOW) / (HIGH - LOW), shares, axis=0).T
    )


@pytest.mark.parametrize("role", ["alone", "outer"])
@pytest.mark.parametrize("method", ["td3", "sac"])
def test_replay_holds_the_actions_that_the_environment_got(role, method):
    trial = Trial(role, method, Walk, {"off_policy.exploration_std": 2.0}).train(1)
    got = unit(np.stack(trial.family.received)).reshape(-1, 2)
    kept = stored(trial.learner.replay).actions.flatten(0, 1)
    assert_close(kept.sort(0).values, np.sort(got, 0), 1e-6)
