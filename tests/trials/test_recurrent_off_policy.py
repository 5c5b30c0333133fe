"""The update of recurrent TD3 and SAC, against a loop over steps and against worked values."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import frozen
import metarl
import tiny
from frozen import assert_close
from metarl.algorithms.agent import Agent
from metarl.methods.resolve import method_of, resolve

SMALL = {
    "batch": {"tasks": 6, "episodes": 2, "horizon": 3},
    "policy": {"memory": 4, "hidden": [5]},
    "advantage.discount": 0.9,
    "method": {"state_embedding": 3, "action_embedding": 2, "reward_embedding": 2},
    "off_policy.critic_hidden": [5],
    "replay": {"warmup": 0, "updates": 1, "batch": 2},
}


class Uneven(tiny.Drift):
    """One task ends by itself, and the other is cut."""

    def sample_tasks(self, count, rng):
        return [2, 5] * (count // 2)


class Choosing(Uneven):
    action_space = spaces.Discrete(3)


CASES = {
    "td3": ("recurrent-td3", Uneven),
    "sac": ("recurrent-sac", Uneven),
    "discrete": ("recurrent-sac", Choosing),
}


def frozen_update(case, *layers):
    """Return the update, an agent whose four networks differ, and trials of uneven length."""
    learner = tiny.Trial(*CASES[case], SMALL, *layers).train(1).learner
    batch = learner.replay.sample(8, frozen.rng(), torch.device("cpu"))
    batch = batch._replace(**{k: getattr(batch, k).double() for k in batch._fields[:4]})
    assert not batch.mask.all()
    assert 0 < batch.terminated.sum() < 8
    sizes = [learner.policy.size, learner.update.critics.size] * 2
    rows = [0.4 * frozen.normal(1, size, seed=k) for k, size in enumerate(sizes)]
    agent = Agent.fresh(*rows[:2], frozen.tensor([[-1.0]]), frozen.tensor([0.0]))
    return learner.update, agent._replace(target_actor=rows[2], target_critic=rows[3]), batch


def with_core(update, **changes):
    return replace(update, core=replace(update.core, **changes))


def plain_losses(case, update, agent, batch):
    """One sequence and one step at a time."""
    policy, critics, alpha = update.core.policy, update.critics, math.exp(-1)
    shape = (2, *batch.observations.shape[1:3], 1, 1, 1)
    own_noise, target_noise = frozen.tensor(frozen.rng().standard_normal(shape, np.float32))

    def heads(row, history, action=None):
        own, memory = critics.split(row), torch.zeros(1, 1, 4).double()
        for seen in history:
            memory = critics.memory(own["memory"], seen, memory)[1]
        inputs = torch.cat([memory, history[-1][..., :2], *[action] * (action is not None)], 2)
        return [critics.head(own[name], inputs).flatten() for name in ("first", "second")]

    def soft_value(actor, critic, history, noise, is_target):
        memory = torch.zeros(1, 1, 4).double()
        for seen in history:
            pi, memory = policy.step(policy.split(actor), seen, memory)
        if case == "discrete":
            log_pi = pi.log_probs.flatten()
            return (log_pi.exp() * (torch.minimum(*heads(critic, history)) - alpha * log_pi)).sum()
        if case == "sac":
            squashed = TransformedDistribution(Normal(pi.mean, pi.log_std.exp()), TanhTransform())
            action = (pi.mean + pi.log_std.exp() * noise).tanh()
            value = torch.minimum(*heads(critic, history, action))
            return value.sum() - alpha * squashed.log_prob(action).sum()
        if not is_target:
            return heads(critic, history, pi.mean.tanh())[0].sum()
        action = (pi.mean.tanh() + (0.2 * noise).clamp(-0.5, 0.5)).clamp(-1, 1)
        return torch.minimum(*heads(critic, history, action)).sum()

    critic_loss = actor_loss = 0
    for row, t in batch.mask[0].nonzero().tolist():
        history, action = batch.observations[0, row, : t + 2, None, None], batch.actions[0, row, t]
        lagging = agent.target_actor if case == "td3" else agent.actor
        ahead = soft_value(lagging, agent.target_critic, history, target_noise[row, t + 1], True)
        target = batch.rewards[0, row, t] + 0.9 * (1 - batch.terminated[0, row, t]) * ahead.detach()
        if case == "discrete":
            values = [each[int(action)] for each in heads(agent.critic, history[:-1])]
        else:
            values = heads(agent.critic, history[:-1], action[None, None])
        critic_loss += sum((value - target).square().sum() for value in values)
        fixed = agent.critic.detach()
        actor_loss -= soft_value(agent.actor, fixed, history[:-1], own_noise[row, t], False)
    return critic_loss / batch.mask.sum(), actor_loss / batch.mask.sum()


@pytest.mark.parametrize("case", CASES)
def test_the_losses_and_their_gradients_are_those_of_a_plain_loop(case):
    update, agent, batch = frozen_update(case)
    rows = [agent.critic.requires_grad_(), agent.actor.requires_grad_()]
    ours = update.gradients(agent, batch, frozen.rng())
    plain = plain_losses(case, update, agent, batch)
    for loss, expected, row, gradient in zip(ours[2:4], plain, rows, ours[:2], strict=True):
        assert_close(loss[0], expected, 1e-7)
        assert_close(gradient, torch.autograd.grad(expected, row)[0], 1e-7)


@pytest.mark.parametrize("case", CASES)
def test_padding_does_not_reach_the_losses(case):
    update, agent, batch = frozen_update(case)
    real = torch.nn.functional.pad(batch.mask, (1, 0), value=True).unsqueeze(3)
    littered = batch._replace(
        observations=batch.observations.where(real, 1e6),
        rewards=batch.rewards.where(batch.mask, 1e6),
    )
    clean, dirty = (update(agent, x, frozen.rng())[0] for x in (batch, littered))
    assert_close(torch.cat(dirty[:3], 1), torch.cat(clean[:3], 1))


def test_targets_follow_with_their_memories_and_a_memory_can_learn_slowly():
    update, agent, batch = frozen_update("td3", {"method.memory_rate": 0.25})
    update = with_core(replace(update, rates=tuple(x.double() for x in update.rates)), tau=0.1)
    after = update(agent, batch, frozen.rng())[0]
    assert_close(after.target_critic, 0.9 * agent.target_critic + 0.1 * after.critic)
    assert_close(after.target_actor, 0.9 * agent.target_actor + 0.1 * after.actor)
    # Adam's first step has the size of its rate.
    moved = update.critics.split((after.critic - agent.critic).abs())
    assert [moved[name].max().item() for name in ("memory", "first")] == pytest.approx(
        [0.25e-3, 1e-3], rel=1e-4
    )
    moved = update.core.policy.split((after.actor - agent.actor).abs())
    assert [x.max().item() for x in moved[1:3]] == pytest.approx([0.25e-3, 1e-3], rel=1e-4)


@pytest.mark.parametrize("case", ["sac", "discrete"])
def test_the_temperature_rises_only_while_the_entropy_is_below_its_target(case):
    update, agent, batch = frozen_update(case)
    entropy = update.gradients(agent, batch, frozen.rng()).entropy.item()
    for shortfall in (-0.01, 0.01):
        after = with_core(update, target_entropy=entropy + shortfall)(agent, batch, frozen.rng())[0]
        assert (after.log_temperature + 1).item() == pytest.approx(shortfall / 10, rel=1e-3)


def test_a_lone_legal_choice_is_the_only_one_that_is_valued():
    update, agent, batch = frozen_update("discrete")
    illegal = torch.tensor([True, False, True]).expand(*batch.observations.shape[:3], 3)
    found = update.gradients(agent, batch._replace(illegal=illegal), frozen.rng())
    states = update.critics.features(agent.critic, batch.observations)
    own = update.critics.split(agent.critic)
    values = torch.minimum(
        *(update.critics.head(own[name], states) for name in ("first", "second"))
    )
    values = values.view(8, -1, 3)[:, :-1, 1]
    assert_close(found.actor_loss[0], -values[batch.mask[0]].mean())
    assert found.entropy == 0
    assert not found.actor.any()


def test_nothing_is_learned_before_the_warm_up_is_over():
    trial = tiny.Trial(*CASES["td3"], SMALL, {"replay.warmup": 50}).train(3)
    assert [line.get("updates") for line in trial.metrics] == [None, 1, 2]


@pytest.mark.parametrize(
    ("algorithm", "tasks", "options", "message"),
    [
        ("recurrent-td3", "gridworld", {}, "Use recurrent-sac"),
        ("recurrent-sac", tiny.Heading, {}, "bounded continuous"),
        ("recurrent-sac", "wind", {"policy.memory": 0}, "--policy.memory"),
        ("recurrent-td3", "wind", {"off_policy.exploration": "ou"}, "independent noise"),
        ("recurrent-td3", "wind", {"policy.cell": "transformer", "method.window": 8}, "the time"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, algorithm, tasks, options, message):
    with pytest.raises(metarl.UsageError, match=message):
        metarl.train(algorithm, tasks, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("cell", "window"), [("gru", 24), ("transformer", 0)])
def test_a_presets_window_gives_way_to_a_transformer(cell, window):
    settings = resolve("recurrent-td3", "wind", overrides={"policy.cell": cell})
    assert method_of(settings).options.window == window
