"""Each setting and each random stream reaches the part of a learner that it is meant for."""

import pytest
import torch

import frozen
from frozen import Drift, assert_close
from metarl.algorithms.baselines import LinearBaseline
from metarl.core.errors import UsageError
from metarl.core.schedule import Schedule
from metarl.methods.resolve import resolve
from metarl.steps.adaptive_kl import AdaptiveKL
from metarl.steps.epochs import Epochs
from metarl.steps.penalty_lbfgs import PenaltyLBFGS
from metarl.steps.trust_region import TrustRegion

TRUST = {
    "max_kl": 0.03,
    "curvature_fraction": 0.4,
    "cg_iterations": 7,
    "damping": 0.2,
    "backtracks": 4,
    "backtrack_ratio": 0.6,
}
ADAM = {"lr": 0.02, "epochs": 3, "minibatches": 2, "max_grad_norm": 0.7}
PENALTY = {"kl_penalty": 0.4, "max_kl": 0.03, "penalty_factor": 3, "penalty_tolerance": 1.2}


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("trpo", TRUST, TrustRegion(**TRUST)),
        ("npo", {"max_kl": 0.03, "lbfgs_iterations": 4}, PenaltyLBFGS(max_kl=0.03, iterations=4)),
        ("ppo", ADAM, Epochs(**ADAM)),
        (
            "ppo-penalty",
            ADAM | PENALTY,
            AdaptiveKL(Epochs(**ADAM, penalty=0.4), target=0.03, factor=3, tolerance=1.2),
        ),
    ],
)
def test_the_outer_step_has_its_settings(method, settings, expected):
    assert frozen.learner("maml", {"outer": settings | {"method": method}}).step.step == expected


def test_the_outer_entropy_bonus_lowers_the_loss():
    plain, theta = frozen.meta_problem()
    result = frozen.meta_problem(settings={"outer.entropy": 0.3})[0].evaluate(theta)
    assert_close(result.loss, plain.evaluate(theta).loss - 0.3 * result.metrics["policy/entropy"])


@pytest.mark.parametrize("finite", [False, True])
def test_the_linear_baseline_sees_the_time_only_where_the_horizon_belongs_to_the_task(finite):
    family = Drift()
    family.finite_horizon = finite
    learner = frozen.learner(settings={"advantage.discount": 0.9}, family=family)
    for advantages in (learner.advantages, learner.adapter.advantages):
        assert advantages.baseline == LinearBaseline(0.9, timed=finite)


@pytest.mark.parametrize("kind", ["linear", "network"])
def test_the_bootstrap_setting_learns_as_a_family_without_a_finite_horizon_does(kind):
    def trained(finite, bootstrap):
        family = Drift()
        family.finite_horizon = finite
        settings = {"advantage.bootstrap": bootstrap, "baseline.kind": kind}
        learner = frozen.learner(settings=settings, family=family, double=False)
        learner.iterate()
        return learner.params

    assert torch.equal(trained(True, True), trained(False, False))
    assert not torch.equal(trained(True, True), trained(True, False))


def test_a_preset_s_bootstrap_gives_way_to_a_long_discount_and_a_chosen_one_is_refused():
    def bootstraps(**advantage):
        return resolve("maml-trpo", "ant-goal", None, {"advantage": advantage}).advantage.bootstrap

    assert [bootstraps(discount=x) for x in (0.99, 0.999, 1)] == [True, False, False]
    assert bootstraps(discount=0.999, bootstrap=True)
    with pytest.raises(UsageError, match="With discount 1"):
        bootstraps(discount=1, bootstrap=True)


def test_every_stage_and_task_has_episodes_of_its_own():
    problem, _ = frozen.meta_problem(settings={"inner.steps": 2})
    stages = [*problem.supports, problem.query.rollouts]
    starts = torch.stack([rollouts.observations[:, :, 0, 0] for rollouts in stages])
    assert len(starts.unique()) == starts.numel()


def test_test_time_adaptation_preprocesses_as_training_does():
    learner = frozen.learner(settings={"preprocess.normalize_observations": True}, double=False)
    learner.iterate()
    collected, accept = [], learner.accept
    learner.accept = lambda raw: collected.append(raw) or accept(raw)
    problem, few_shot = frozen.next_problem(learner), learner.few_shot(Schedule())
    state = few_shot.update(few_shot.start(range(3)), collected[0])
    assert_close(state.params, problem.path(learner.params)[-1], 1e-5)
