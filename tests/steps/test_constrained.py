"""The two steps that a KL bounds: the trust region and penalty L-BFGS."""

from dataclasses import replace

import pytest
import torch

import frozen
from frozen import Quadratic, assert_close, tensor
from metarl.algorithms.problems import PolicyProblem
from metarl.losses.surrogates import ratio_surrogate
from metarl.steps.penalty_lbfgs import PenaltyLBFGS
from metarl.steps.trust_region import TrustRegion

FISHER, START = frozen.positive_definite(3, 4), torch.zeros(3, 4).double()
LINEAR = Quadratic(frozen.normal(3, 4, seed=1) * tensor([[1], [30], [0.03]]), FISHER)
each_step = pytest.mark.parametrize("step", [TrustRegion(), PenaltyLBFGS()], ids=["trpo", "npo"])


def take(step, problem, params=START, state=None):
    return step(problem, params, state or {}, frozen.rng())


def natural_step(problem, kl, damping=0.0):
    """Return the minimiser of a linear loss at each member's `kl`."""
    fisher = problem.fisher + damping * torch.eye(4)
    direction = -torch.linalg.solve(fisher, problem.slope)
    return direction * (2 * kl / -(direction * problem.slope).sum(1)).sqrt().unsqueeze(1)


def test_the_trust_region_takes_the_damped_natural_gradient_to_the_boundary():
    update = take(TrustRegion(max_kl=0.02, damping=0.5), LINEAR)
    assert_close(update.params, natural_step(LINEAR, 0.02, damping=0.5), 1e-7)
    assert (update.metrics["step/tries"], update.metrics["step/rejected"]) == (1, 0)


def test_each_member_backs_off_until_its_own_loss_falls():
    # A full step has length 1, and the loss -x + bend x^2 / 2 is negative below 2 / bend.
    bends, ones = tensor([1, 3, 5, 1e6]).view(4, 1, 1), torch.ones(4, 1).double()
    problem = Quadratic(-ones, ones.unsqueeze(2), bends)
    update = take(TrustRegion(max_kl=0.5, damping=1e-12), problem, 0 * ones)
    assert_close(update.params, [[1], [0.8**2], [0.8**5], [0]])
    assert (update.metrics["step/tries"], update.metrics["step/rejected"]) == (15, 0.25)
    assert_close(update.metrics["loss/after"], problem.evaluate(update.params).loss.mean())


def test_it_backs_off_until_the_true_kl_fits():
    class Underestimated(Quadratic):
        def curvature(self, params, fraction, rng):
            return lambda v: Quadratic.curvature(self, params, fraction, rng)(v) / 5

    update = take(TrustRegion(damping=0, backtrack_ratio=0.5), Underestimated(LINEAR.slope, FISHER))
    assert_close(update.params, natural_step(LINEAR, 0.01 * 5 / 16), 1e-7)


def test_penalty_lbfgs_finds_the_natural_gradient_just_inside_the_boundary():
    update = take(PenaltyLBFGS(max_kl=0.02, iterations=20), LINEAR)
    kl = LINEAR.evaluate(update.params).kl
    assert ((kl >= 0.01) & (kl <= 0.02)).all()
    assert_close(update.params, natural_step(LINEAR, kl), 1e-5)


def test_penalty_lbfgs_starts_from_the_weights_that_worked():
    first = take(PenaltyLBFGS(), LINEAR)
    second = take(PenaltyLBFGS(), LINEAR, state=first.state)
    assert first.metrics["step/tries"] > second.metrics["step/tries"] == 1
    assert torch.equal(second.params, first.params)


def test_penalty_lbfgs_carries_on_a_search_that_ran_out():
    step, problem, state, rejected = PenaltyLBFGS(searches=1), LINEAR.member(1), {}, []
    for _ in range(8):
        _, state, metrics = take(step, problem, START[:1], state)
        rejected.append(metrics["step/rejected"])
    assert (rejected[0], rejected[-1]) == (1, 0)


def test_penalty_lbfgs_reaches_the_band_when_its_prediction_overshoots():
    # The minimiser is x = 1 / (penalty - 10), far steeper in the penalty than predicted.
    ones = torch.ones(1, 1).double()
    problem = Quadratic(-ones, ones[None], -10 * ones[None])
    update = take(PenaltyLBFGS(max_kl=0.5), problem, 0 * ones, {"penalty": tensor([14])})
    assert 0.25 <= update.metrics["kl/after"] <= 0.5


def test_penalty_lbfgs_stops_at_a_minimum_inside_the_region():
    problem = replace(LINEAR, slope=frozen.normal(3, 4), bend=100 * FISHER)
    best = -torch.linalg.solve(problem.bend, problem.slope)
    assert_close(take(PenaltyLBFGS(iterations=20), problem).params, best, 1e-5)


@each_step
def test_members_step_as_they_would_alone(step):
    problem = replace(LINEAR, bend=FISHER.flip(0) * tensor([30, 0, 1]).view(3, 1, 1))
    together = take(step, problem)
    for index in range(3):
        alone = take(step, problem.member(index), START[:1])
        assert_close(alone.params[0], together.params[index])
        for name, value in alone.state.items():
            assert_close(value[0], together.state[name][index])


@each_step
@pytest.mark.parametrize("slope", [0, torch.nan, torch.inf])
def test_a_member_without_a_usable_gradient_keeps_its_bits_and_spares_the_others(step, slope):
    start = frozen.normal(3, 4, seed=2).float()
    slopes = LINEAR.slope.float().index_fill(0, torch.tensor(1), slope)
    update = take(step, Quadratic(slopes, FISHER.float(), origin=start), start)
    assert [torch.equal(*pair) for pair in zip(update.params, start, strict=True)] == [0, 1, 0]
    assert update.params.isfinite().all()
    assert update.metrics["step/rejected"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "fault", [{"fisher": -FISHER}, {"bend": 1e9 * FISHER}], ids=["negative-curvature", "no-gain"]
)
def test_a_rejected_step_restores_the_parameters_bit_for_bit(fault):
    start = frozen.normal(3, 4, seed=2)
    params, _, metrics = take(TrustRegion(), replace(LINEAR, origin=start, **fault), start.clone())
    assert torch.equal(params, start)
    assert metrics["step/rejected"] == 1
    assert (metrics["loss/after"], metrics["kl/after"]) == (metrics["loss/before"], 0)


@each_step
def test_a_log_std_of_minus_ten_gives_a_finite_step_inside_the_region(step):
    policy, params, rollouts = frozen.on_policy()
    rollouts, params = frozen.cast(rollouts, torch.float32), params.float()
    params[:, -2:] = -10
    pi = policy(params, rollouts)
    actions = pi.sample(frozen.normal(*rollouts.actions.shape).float())
    rollouts = rollouts.replace(actions=actions, behaviour=pi.pack(), log_prob=pi.log_prob(actions))
    problem = PolicyProblem(frozen.converted(rollouts, lambda x: x), policy, ratio_surrogate)
    update = take(step, problem, params)
    assert update.params.isfinite().all()
    assert (problem.evaluate(update.params).kl <= 0.01).all()
    assert update.metrics["loss/after"] <= update.metrics["loss/before"]
