"""The inner update, as the settings build it."""

from functools import partial

import pytest
import torch
from torch.distributions import kl_divergence

import frozen
from frozen import assert_close
from metarl.core.schedule import Schedule
from tiny import INNER_METHODS, OFF_POLICY


def support_of(settings, algorithm="maml", double=True):
    """Return a learner, its theta for each task, and the episodes that theta collected."""
    learner = frozen.learner(algorithm, settings, double=double)
    support = frozen.next_problem(learner).supports[0]
    return learner, learner.params.expand(len(support.mask), -1), support


def assert_independent(settings, double, tolerance):
    learner, theta, support = support_of({"batch.tasks": 20} | settings, double=double)
    together, _ = learner.adapter(theta, support)
    assert (together - theta).norm(dim=1).min() > 1e-3
    for task in (0, 7, 19):
        alone, _ = learner.adapter(theta[:1], support.tasks(torch.tensor([task])))
        assert_close(alone[0], together[task], tolerance)


@pytest.mark.parametrize(
    "method", [name for name in INNER_METHODS if name not in ("none", *OFF_POLICY)]
)
def test_a_task_adapts_alone_as_among_nineteen_others(method):
    assert_independent({"inner.method": method}, double=True, tolerance=1e-7)


@pytest.mark.parametrize("kind", ["network", "head"])
def test_a_task_adapts_alone_as_among_others_with_a_learned_baseline(kind):
    baseline = {"baseline.kind": kind, "baseline.epochs": 2, "baseline.lr": 0.02}
    assert_independent(baseline, double=False, tolerance=1e-5)


def test_adapting_in_chunks_of_tasks_changes_nothing():
    whole, theta, support = support_of({})
    chunked = frozen.learner("maml", {"batch.chunk": 60})
    theta = theta + 0.1 * frozen.normal(*theta.shape)
    assert_close(chunked.adapter(theta, support)[0], whole.adapter(theta, support)[0])


def clipped(ratio, weights, kl, entropy):
    return -torch.minimum(ratio * weights, ratio.clamp(0.95, 1.05) * weights).mean()


def penalised(ratio, weights, kl, entropy):
    return -(ratio * weights).mean() + 0.7 * kl.mean()


def regularised(ratio, weights, kl, entropy):
    return -(ratio * weights).mean() - 0.3 * entropy.mean()


@pytest.mark.parametrize(
    ("settings", "objective", "optimizer"),
    [
        ({"inner.method": "vpg", "inner.entropy": 0.3}, regularised, torch.optim.SGD),
        ({"inner.method": "ppo", "inner.clip": 0.05}, clipped, torch.optim.SGD),
        ({"inner.method": "ppo-penalty", "inner.kl_penalty": 0.7}, penalised, torch.optim.SGD),
        (
            {"inner.method": "adam", "inner.clip": 0.05},
            clipped,
            partial(torch.optim.Adam, eps=0.01),
        ),
    ],
    ids=["vpg", "ppo", "ppo-penalty", "adam"],
)
def test_several_epochs_equal_a_torch_optimizer_on_a_module(settings, objective, optimizer):
    learner, theta, support = support_of(settings | {"inner.epochs": 3})
    states, actions, weights = frozen.steps_of(support, 1, "observations", "actions", "advantages")
    module = frozen.Module(theta[1])
    with torch.no_grad():
        old = frozen.Module(theta[1])(states)
    stepper = optimizer(module.parameters(), lr=0.25)
    for _ in range(3):
        pi = module(states)
        ratio = (pi.log_prob(actions) - old.log_prob(actions)).exp()
        stepper.zero_grad()
        objective(ratio, weights, kl_divergence(old, pi), pi.entropy()).backward()
        stepper.step()
    assert_close(learner.adapter(theta, support)[0][1], frozen.as_row(module.parameters()), 1e-7)


@pytest.mark.parametrize("method", ["trpo", "npo"])
def test_a_constrained_inner_step_fills_each_task_s_own_trust_region(method):
    learner, theta, support = support_of({"inner.method": method, "inner.max_kl": 0.02})
    after = learner.problem(support).evaluate(learner.adapter(theta, support)[0])
    assert ((after.kl > 0.005) & (after.kl <= 0.02)).all()
    assert (after.loss < 0).all()


def test_head_only_takes_the_full_step_on_the_head_and_none_before_it():
    full, theta, support = support_of({})
    expected = full.adapter(theta, support)[0]
    phi = frozen.learner("anil").adapter(theta, support)[0]
    hidden = 3 * 3 + 3
    assert torch.equal(phi[:, :hidden], theta[:, :hidden])
    assert_close(phi[:, hidden:], expected[:, hidden:])


def test_learned_rates_scale_each_parameter_s_step_and_do_not_adapt():
    plain, theta, support = support_of({})
    move = plain.adapter(theta, support)[0] - theta
    learner, rates = frozen.learner("meta-sgd"), frozen.normal(*theta.shape)
    assert torch.equal(learner.params, torch.cat([theta[:1], torch.ones_like(theta[:1])], 1))
    phi = learner.adapter(torch.cat([theta, rates], 1), support)[0]
    assert_close(phi, torch.cat([theta + rates * move, rates], 1))


def test_each_test_time_step_takes_its_share_of_the_rate():
    learner, _, support = support_of({})
    few_shot = learner.few_shot(Schedule(rate_decay=0.5, rate_floor=0.2))
    state = few_shot.start(range(3))
    for share in (1, 0.5, 0.25, 0.2):
        move = learner.adapter(state.params, support)[0] - state.params
        expected, state = state.params + share * move, few_shot.update(state, support)
        assert_close(state.params, expected)


class TestReusedSupport:
    """Outer epochs move theta away from the policy that collected the support."""

    @staticmethod
    def adapted_and_jacobian(algorithm, settings):
        learner, theta, support = support_of({"batch.tasks": 1} | settings, algorithm)
        theta = theta + 0.2 * frozen.normal(*theta.shape)
        jacobian = torch.autograd.functional.jacobian(lambda x: learner.exact(x, support), theta)

        def log_prob(row):
            return learner.policy(row[None], support).log_prob(support.actions)[support.mask]

        ratios = (log_prob(theta[0]) - support.log_prob[support.mask]).exp()
        reference = (log_prob, theta[0], ratios, support.advantages[support.mask])
        return learner.exact(theta, support)[0], jacobian.squeeze(), reference

    @pytest.mark.parametrize(
        ("algorithm", "settings", "reweighted"),
        [
            ("maml-ppo", {}, True),
            ("maml-vpg", {"outer.minibatches": 2}, True),
            ("maml-vpg", {}, False),
            ("maml-trpo", {"outer.epochs": 5}, False),
        ],
    )
    def test_constant_ratios_weigh_it_only_where_it_is_reused(
        self, algorithm, settings, reweighted
    ):
        phi, jacobian, reference = self.adapted_and_jacobian(algorithm, settings)
        log_prob, theta, ratios, advantages = reference
        weights = ratios * advantages if reweighted else advantages

        def gain(row):
            return (log_prob(row) * weights).mean()

        assert_close(phi, theta + 0.25 * torch.func.grad(gain)(theta))
        hessian = torch.autograd.functional.hessian(gain, theta)
        assert_close(jacobian, torch.eye(len(theta)) + 0.25 * hessian)

    def test_promp_differentiates_its_ratios(self):
        phi, jacobian, (log_prob, theta, ratios, advantages) = self.adapted_and_jacobian(
            "promp", {}
        )

        def gain(row):
            return ((log_prob(row) - log_prob(theta)).exp() * ratios * advantages).mean()

        assert_close(phi, theta + 0.25 * torch.func.grad(gain)(theta))
        hessian = torch.autograd.functional.hessian(gain, theta)
        assert_close(jacobian, torch.eye(len(theta)) + 0.25 * hessian)

    def test_a_kl_penalty_under_lvc_pulls_toward_theta_and_leaves_the_ratios_alone(self):
        lvc = {"inner.estimator": "lvc", "inner.epochs": 1}
        plain = self.adapted_and_jacobian("maml-ppo", lvc)
        penalised = self.adapted_and_jacobian(
            "maml", lvc | {"inner": "ppo-penalty", "outer": "ppo"}
        )
        torch.testing.assert_close(penalised[:2], plain[:2])
