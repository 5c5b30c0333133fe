"""Minibatch Adam, and the KL penalty that adapts around it."""

import pytest
import torch

import frozen
from frozen import Quadratic, assert_close, tensor
from metarl.algorithms.advantages import Advantages
from metarl.algorithms.baselines import no_baseline
from metarl.algorithms.problems import PolicyProblem
from metarl.losses.surrogates import clipped_surrogate
from metarl.steps.adaptive_kl import AdaptiveKL
from metarl.steps.epochs import Epochs

SLOPES = frozen.normal(2, 4) * tensor([[5], [0.01]])
PROBLEM = Quadratic(SLOPES, frozen.positive_definite(2, 4), frozen.positive_definite(2, 4, seed=1))
START = torch.zeros(2, 4).double()


@pytest.mark.parametrize(("penalty", "max_norm"), [(0, 0), (0.7, 0), (0.7, 2.0)])
def test_two_calls_equal_torch_s_adam_on_each_member(penalty, max_norm):
    step = Epochs(lr=0.05, epochs=4, max_grad_norm=max_norm, penalty=penalty)
    params, state, _ = step(PROBLEM, START, {}, frozen.rng())
    params, _, metrics = step(PROBLEM, params, state, frozen.rng())
    for index in range(2):
        row = START[:1].clone().requires_grad_()
        optimizer = torch.optim.Adam([row], lr=0.05)
        for _ in range(8):
            optimizer.zero_grad()
            result = PROBLEM.member(index).evaluate(row)
            (result.loss + penalty * result.kl).backward()
            torch.nn.utils.clip_grad_norm_(row, max_norm or torch.inf)
            optimizer.step()
        assert_close(params[index], row[0], 1e-7)
    assert_close(metrics["kl/after"], PROBLEM.evaluate(params).kl.mean())


def test_a_step_leaves_its_arguments_alone():
    params, state, _ = Epochs()(PROBLEM, START, {}, frozen.rng())
    first, second = (Epochs()(PROBLEM, params, state, frozen.rng()) for _ in range(2))
    assert torch.equal(first.params, second.params)
    assert not START.any()


@pytest.mark.parametrize(("minibatches", "sizes"), [(2, [33, 32]), (100, [1] * 65)])
def test_each_epoch_shuffles_anew_and_uses_every_sample_once(minibatches, sizes):
    policy, params, rollouts = frozen.on_policy([[5] * 13])
    seen = []

    def objective(pi, rollouts):
        if torch.is_grad_enabled():
            seen.append(rollouts.rewards.flatten())
        return clipped_surrogate(pi, rollouts)

    problem = PolicyProblem(rollouts.packed(), policy, objective)
    update = Epochs(epochs=2, minibatches=minibatches)(problem, params, {}, frozen.rng())
    assert [len(minibatch) for minibatch in seen] == 2 * sizes
    first, second = torch.cat(seen).chunk(2)
    assert sorted(first) == sorted(second) == sorted(rollouts.rewards.flatten())
    assert not torch.equal(first, second)
    assert update.params.isfinite().all()


def test_equal_advantages_give_a_finite_update():
    policy, params, rollouts = frozen.on_policy([[1] * 65])
    equal = rollouts.replace(rewards=torch.ones_like(rollouts.rewards))
    problem = PolicyProblem(
        Advantages(no_baseline)(params, equal).rollouts, policy, clipped_surrogate
    )
    assert torch.equal(Epochs(minibatches=2)(problem, params, {}, frozen.rng()).params, params)


class TestAdaptiveKL:
    STEP = AdaptiveKL(Epochs(lr=1.0, penalty=0.5), target=0.01, factor=3.0, tolerance=2.0)

    def take(self, kls, state):
        """Adam's first move has length 1, so each member's KL comes out as given."""
        ones = torch.ones(len(kls), 1).double()
        problem = Quadratic(ones, 2 * tensor(kls).view(-1, 1, 1))
        return self.STEP(problem, 0 * ones, state, frozen.rng())

    def test_each_member_s_penalty_changes_only_outside_the_band(self):
        kls = [0.0049, 0.0051, 0.0199, 0.0201]
        first = self.take(kls, {})
        assert_close(first.state["penalty"], [0.5 / 3, 0.5, 0.5, 1.5])
        assert first.metrics["step/penalty"] == 0.5
        assert_close(self.take(kls, first.state).state["penalty"], [0.5 / 9, 0.5, 0.5, 4.5])

    def test_the_penalty_stays_bounded(self):
        update = self.take([0, 1], {"penalty": tensor([1e-4, 1e4])})
        assert_close(update.state["penalty"], [1e-4, 1e4])

    def test_the_saved_penalty_is_the_one_minimised(self):
        problem = Quadratic(-torch.ones(2, 1).double(), torch.ones(2, 1, 1).double())
        step, state = AdaptiveKL(Epochs(0.02, 300, penalty=1.0)), {"penalty": tensor([2, 5])}
        assert_close(step(problem, START[:, :1], state, frozen.rng()).params, [[0.5], [0.2]], 1e-4)
