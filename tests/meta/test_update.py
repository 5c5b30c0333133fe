"""Whole outer updates, against references that loop over tasks."""

import numpy as np
import pytest
import torch
from torch.distributions import kl_divergence
from torch.func import functional_call

import frozen
from frozen import assert_close


def advantages(rollouts, task):
    """Discounted returns, less a least-squares baseline, standardised."""
    returns = []
    for rewards, real in zip(rollouts.rewards[task], rollouts.mask[task], strict=True):
        own = rewards[real].tolist()
        returns += [sum(0.99**k * r for k, r in enumerate(own[t:])) for t in range(len(own))]
    states, time = (x.numpy() for x in frozen.steps_of(rollouts, task, "observations", "time"))
    features = np.column_stack([states, states**2, *(time**power for power in range(4))])
    residuals = returns - features @ np.linalg.lstsq(features, returns)[0]
    return torch.as_tensor((residuals - residuals.mean()) / residuals.std())


def task_loss_and_kl(module, task, support, query):
    states, actions = frozen.steps_of(support, task, "observations", "actions")
    inner_loss = -(module(states).log_prob(actions) * advantages(support, task)).mean()
    named = dict(module.named_parameters())
    gradients = torch.autograd.grad(inner_loss, list(named.values()), create_graph=True)
    adapted = {name: named[name] - 0.25 * g for name, g in zip(named, gradients, strict=True)}

    states, actions, stored = frozen.steps_of(query, task, "observations", "actions", "behaviour")
    mean, log_std = stored.chunk(2, -1)
    old = torch.distributions.Independent(torch.distributions.Normal(mean, log_std.exp()), 1)
    pi = functional_call(module, adapted, states)
    ratio = (pi.log_prob(actions) - old.log_prob(actions)).exp()
    return torch.stack([-(ratio * advantages(query, task)).mean(), kl_divergence(old, pi).mean()])


def maml_trpo(theta, support, query, max_kl):
    """Return the new theta, its loss and KL, and how many step lengths were tried."""

    def evaluate(module):
        each = [task_loss_and_kl(module, i, support, query) for i in range(len(query.mask))]
        return torch.stack(each).mean(0)

    def gradient(value):
        return frozen.as_row(torch.autograd.grad(value, [*module.parameters()], create_graph=True))

    module = frozen.Module(theta)
    loss, kl = evaluate(module)
    kl_gradient = gradient(kl)

    def product(vector):
        return gradient(kl_gradient @ vector).detach() + 1e-2 * vector

    solution = torch.zeros_like(theta)
    residual = direction = -gradient(loss).detach()
    for _ in range(10):
        hessian_vector_product, squared = product(direction), residual @ residual
        length = squared / (direction @ hessian_vector_product)
        solution, residual = (
            solution + length * direction,
            residual - length * hessian_vector_product,
        )
        direction = residual + (residual @ residual) / squared * direction
    step = solution * (2 * max_kl / (solution @ product(solution))).sqrt()
    for tries in range(15):
        candidate = theta + 0.8**tries * step
        new_loss, new_kl = evaluate(frozen.Module(candidate))
        if new_loss < loss and new_kl <= max_kl:
            return candidate, new_loss.item(), new_kl.item(), tries + 1
    raise AssertionError("The reference found no step.")


@pytest.mark.parametrize("max_kl", [0.01, 1.0])
def test_one_maml_trpo_update_equals_the_conventional_one(max_kl):
    settings = {"outer.max_kl": max_kl, "outer.damping": 1e-2, "batch.episodes": 10}
    learner = frozen.learner("maml-trpo", settings)
    theta, collected, accept = learner.params[0], [], learner.accept
    learner.accept = lambda raw: collected.append(frozen.cast(raw, torch.float64)) or accept(raw)
    metrics = learner.iterate()

    expected, loss, kl, tries = maml_trpo(theta, *collected, max_kl)
    assert_close(learner.params[0], expected, 1e-5)
    assert metrics["step/tries"] == tries
    assert metrics["loss/after"] == pytest.approx(loss, rel=1e-5)
    assert metrics["kl/after"] == pytest.approx(kl, rel=1e-5)
    assert metrics["env_steps"] == sum(rollouts.mask.sum() for rollouts in collected)
    for k, rollouts in enumerate(collected):
        assert metrics[f"return/step_{k}"] == pytest.approx(rollouts.rewards.sum().item() / 30)


def test_promp_is_clipped_adam_epochs_with_a_kl_penalty_before_adaptation():
    settings = {"outer.lr": 0.05, "outer.kl_penalty": 0.5, "outer.clip": 0.1, "outer.epochs": 3}
    learner = frozen.learner("promp", settings | {"outer.minibatches": 1})
    problem, theta = frozen.next_problem(learner), learner.params
    module, start = frozen.Module(theta[0]), frozen.Module(theta[0]).requires_grad_(False)
    named, names = dict(module.named_parameters()), ("observations", "actions", "log_prob")

    def loss(task):
        support, query = problem.supports[0], problem.query.rollouts
        states, actions, old, weights = frozen.steps_of(support, task, *names, "advantages")
        gain = ((module(states).log_prob(actions) - old).exp() * weights).mean()
        gradients = torch.autograd.grad(gain, list(named.values()), create_graph=True)
        adapted = {name: named[name] + 0.25 * g for name, g in zip(named, gradients, strict=True)}
        penalty = 0.5 * kl_divergence(start(states), module(states)).mean()
        states, actions, old, weights = frozen.steps_of(query, task, *names, "advantages")
        ratio = (functional_call(module, adapted, states).log_prob(actions) - old).exp()
        return penalty - torch.minimum(ratio * weights, ratio.clamp(0.9, 1.1) * weights).mean()

    optimizer = torch.optim.Adam(module.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        (sum(map(loss, range(3))) / 3).backward()
        optimizer.step()
    update = learner.step(problem, theta, {}, frozen.rng())
    assert update.metrics["policy/clip_fraction"] > 0
    assert_close(update.params[0], frozen.as_row(module.parameters()), 1e-7)


@pytest.mark.parametrize("method", ["vpg", "adam"])
def test_reptile_moves_a_share_of_the_way_to_the_mean_adapted_parameters(method):
    settings = {
        "inner.method": method,
        "inner.steps": 2,
        "outer.method": "reptile",
        "outer.lr": 0.3,
    }
    learner = frozen.learner("maml", settings | {"inner.lr": 0.05})
    problem, theta = frozen.next_problem(learner), learner.params
    phi = theta.expand(3, -1)
    for support in problem.supports:
        phi = learner.adapter.adaptation(phi, support)
    update = learner.step(problem, theta, {}, frozen.rng())
    assert_close(update.params, theta + 0.3 * (phi - theta).mean(0))


def test_inner_and_outer_advantages_each_use_their_own_lambda():
    settings = {"baseline.kind": "none", "advantage.standardize": False, "advantage.discount": 0.5}
    problem, _ = frozen.meta_problem(
        settings=settings | {"inner.gae_lambda": 0.0, "outer.gae_lambda": 0.8}
    )
    support, query = problem.supports[0], problem.query.rollouts
    assert_close(support.advantages, support.rewards)
    assert_close(query.advantages[..., 0], query.rewards @ 0.4 ** frozen.tensor(range(6)))


def test_parameter_noise_steps_from_the_noisy_parameters_and_keeps_only_the_step():
    learner = frozen.learner("maml-trpo", {"policy.parameter_noise": 0.1})
    theta, step, seen = learner.params, learner.step, []

    def record(problem, params, state, rng):
        seen.extend([params, step(problem, params, state, rng)])
        return seen[-1]

    learner.step = record
    metrics = learner.iterate()
    noisy, update = seen
    assert 0.05 < (noisy - theta).std() < 0.2
    assert abs(metrics["kl/before"]) < 1e-9
    assert_close(learner.params, theta + update.params - noisy)
