"""The update of recurrent TD3 and SAC (Ni et al. 2022), on sequences from replay."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.core.masked import masked_mean
from metarl.core.protocols import Distribution
from metarl.methods.recurrent.networks import RecurrentCritics
from metarl.nets.distributions import Categorical, Gaussian
from metarl.sampling.trial_replay import Sequences

ENTROPY_SHARE = 0.7
"""A discrete actor's default target entropy, as a share of the uniform policy's."""


class Gradients(NamedTuple):
    """Of both losses, and the means over the real steps that are found on the way."""

    critic: Tensor
    actor: Tensor
    critic_loss: Tensor
    actor_loss: Tensor
    value: Tensor
    entropy: Tensor
    """The policy's, or 0 for a deterministic one."""


@dataclass(frozen=True)
class RecurrentUpdate:
    """The off-policy update, whose states are what the critics' memory makes of the history.

    The actor's gradient is taken at the critics before their step, so each memory is unrolled once.
    With a discrete choice, expectations over actions are exact sums (Christodoulou 2019).
    """

    core: ActorCritic
    """Its critics are the heads of `critics`."""
    critics: RecurrentCritics
    rates: tuple[Tensor, Tensor] | None = None
    """Each column's share of the actor's rate, and of the critics'."""
    follows_legal_actions: bool = False
    """The target entropy is `ENTROPY_SHARE` of a uniform choice's among the legal actions."""

    def __call__(
        self, agent: Agent, batch: Sequences, rng: np.random.Generator
    ) -> tuple[Agent, Gradients]:
        """Take one step, and return what it was taken from."""
        core, found = self.core, self.gradients(agent, batch, rng)
        moved = core.move_critics(agent, found.critic)
        if moved.updates % core.actor_interval == 0:
            moved = core.move_actor(moved, found.actor)
            if core.target_entropy is not None:
                surplus = found.entropy - self._target_entropy(batch, core.target_entropy)
                moved = core.move_temperature(moved, surplus.view(1, 1))
        if self.rates is not None:
            actor = agent.actor.lerp(moved.actor, self.rates[0])
            critic = agent.critic.lerp(moved.critic, self.rates[1])
            moved = moved._replace(theta=actor, actor=actor, critic=critic)
        return core.move_targets(moved), found

    @torch.no_grad()
    def gradients(self, agent: Agent, batch: Sequences, rng: np.random.Generator) -> Gradients:
        """Every state of every sequence is one sample. Last states and padding weigh nothing."""
        core, seen = self.core, batch.observations
        actor, critic = (row.detach().requires_grad_() for row in (agent.actor, agent.critic))
        with torch.enable_grad():
            packed = core.policy.along(actor, seen, batch.illegal).pack().flatten(1, 2)
            states = self.critics.features(critic, seen)
        noise = rng.standard_normal((2, *states.shape[:2], batch.actions.size(3)), np.float32)
        own_noise, target_noise = torch.as_tensor(noise).to(seen)
        weights = _by_state(batch.mask.unsqueeze(3)).to(seen) / batch.mask.sum()
        pi, heads = core.policy.unpack(packed), self.critics.heads(agent.critic)
        targets, actions = self._targets(agent, batch, pi, target_noise), _by_state(batch.actions)

        if isinstance(pi, Gaussian):
            values, pull = core.critics.linearize(heads, states, actions, for_inputs=True)
            slope = 2 * weights * (values - targets)
            climb = core.climb(agent._replace(critic=heads), pi, states, own_noise, weights)
            for_packed = torch.cat([climb.for_mean, climb.for_log_std], 2)
            value = core.soft_value(agent, climb.values, climb.log_prob)
            entropy = torch.zeros_like(value) if climb.log_prob is None else -climb.log_prob
        else:
            assert isinstance(pi, Categorical)
            every, pull = core.critics.linearize(heads, states, actions[..., :0], for_inputs=True)
            taken = one_hot(actions.squeeze(2).long(), every.size(3))
            values = (every * taken).sum(3, keepdim=True)
            slope = 2 * weights * (values - targets) * taken
            gain, entropy = self._soft_terms(agent, pi, every), pi.entropy().unsqueeze(2)
            value = gain.sum(2, keepdim=True)
            for_packed = weights * (pi.log_probs.exp() * value - gain)  # through a softmax

        for_heads, for_inputs = pull(slope)
        assert for_heads is not None
        assert for_inputs is not None
        slopes = for_inputs[..., : states.size(2)], for_packed
        for_critic, for_actor = torch.autograd.grad((states, packed), (critic, actor), slopes)
        self.critics.heads(for_critic).copy_(for_heads)
        terms = [(values - targets).square().sum(1), -value, values.mean(1), entropy]
        return Gradients(for_critic, for_actor, *(weights * torch.stack(terms)).sum((2, 3)))

    def _targets(self, agent: Agent, batch: Sequences, pi: Distribution, noise: Tensor) -> Tensor:
        """Return y = r + discount * (min Q_target(h', a') - temperature * log pi(a' | h'))."""
        core, seen = self.core, batch.observations
        if not core.actions.soft:
            pi = core.policy.unpack(
                core.policy.along(agent.target_actor, seen).pack().flatten(1, 2)
            )
        states = self.critics.features(agent.target_critic, seen)
        heads = self.critics.heads(agent.target_critic)
        if isinstance(pi, Gaussian):
            value = core.following_value(agent._replace(target_critic=heads), pi, states, noise)
        else:
            assert isinstance(pi, Categorical)
            every = core.critics(heads, states, states[..., :0])
            value = self._soft_terms(agent, pi, every).sum(2)
        ahead = value.view(seen.shape[:3])[:, :, 1:]
        targets = batch.rewards + core.discount * (1 - batch.terminated) * ahead
        return _by_state(targets.unsqueeze(3))

    def _soft_terms(self, agent: Agent, pi: Categorical, values: Tensor) -> Tensor:
        """Return pi(a) (min Q(a) - temperature * log pi(a)) for each choice a."""
        return pi.log_probs.exp() * (values.amin(1) - self.core.alpha(agent) * pi.log_probs)

    def _target_entropy(self, batch: Sequences, usual: float) -> Tensor | float:
        if batch.illegal is None or not self.follows_legal_actions:
            return usual
        legal = (~batch.illegal[:, :, :-1]).sum(3).to(batch.rewards)
        return ENTROPY_SHARE * masked_mean(legal.log(), batch.mask)


def usual_entropy(columns: int, choices: int) -> float:
    """Return the default target entropy."""
    return ENTROPY_SHARE * math.log(choices) if choices else -columns


def _by_state(steps: Tensor) -> Tensor:
    """Map `[1, sequence, time, column]` to `[1, state, column]`, with zeros for last states."""
    return pad(steps, (0, 0, 0, 1)).flatten(1, 2)
