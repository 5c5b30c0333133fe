"""The update of recurrent TD3 and SAC (Ni et al. 2022), on sequences from replay."""

import math
from dataclasses import dataclass
from typing import NamedTuple, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions
from metarl.core.masked import masked_mean
from metarl.core.problem import StepState
from metarl.core.protocols import Distribution, Params
from metarl.methods.recurrent.networks import RecurrentCritics
from metarl.nets.distributions import Categorical, Gaussian
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.trial_replay import Sequences
from metarl.steps.epochs import adam

ENTROPY_SHARE = 0.7
"""A discrete actor's default target entropy, as a share of the uniform policy's."""


class RecurrentAgent(NamedTuple):
    """All that the update changes."""

    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    log_temperature: Tensor
    updates: int
    actor_state: StepState
    critic_state: StepState
    temperature_state: StepState


class Losses(NamedTuple):
    critic: Tensor
    actor: Tensor
    value: Tensor
    entropy: Tensor
    """The policy's, or 0 for a deterministic one."""


@dataclass(frozen=True, kw_only=True)
class RecurrentUpdate:
    """y = r + discount * (min Q_target(h', a') - temperature * log pi(a' | h')), h the history.

    The actor's gradient is taken at the critics before their step, so each memory is unrolled once.
    """

    policy: NetworkPolicy
    critics: RecurrentCritics
    actions: DeterministicActions | SquashedActions | None
    """`None` for a discrete choice, whose expectations are exact sums (Christodoulou 2019)."""
    discount: float
    tau: float
    actor_lr: SupportsFloat
    critic_lr: SupportsFloat
    actor_interval: int = 1
    target_interval: int = 1
    first_critic: bool = False
    """The actor follows the first critic alone."""
    temperature: SupportsFloat | None = None
    """A weight on entropy that is not tuned."""
    target_entropy: float | None = None
    rates: tuple[Tensor, Tensor] | None = None
    """Each column's share of the actor's rate, and of the critics'."""

    @property
    def soft(self) -> bool:
        return self.actions is None or self.actions.soft

    def __call__(
        self, agent: RecurrentAgent, batch: Sequences, rng: np.random.Generator
    ) -> tuple[RecurrentAgent, Losses]:
        """Take one step, and return the losses before it."""
        actor, critic = (row.detach().requires_grad_() for row in (agent.actor, agent.critic))
        losses = self.losses(agent._replace(actor=actor, critic=critic), batch, rng)
        for_actor, for_critic = torch.autograd.grad(losses.actor + losses.critic, (actor, critic))

        critic, state = adam(agent.critic, for_critic, agent.critic_state, self.critic_lr)
        critic = critic if self.rates is None else agent.critic.lerp(critic, self.rates[1])
        agent = agent._replace(critic=critic, critic_state=state, updates=agent.updates + 1)
        if agent.updates % self.actor_interval == 0:
            actor, state = adam(agent.actor, for_actor, agent.actor_state, self.actor_lr)
            actor = actor if self.rates is None else agent.actor.lerp(actor, self.rates[0])
            agent = agent._replace(actor=actor, actor_state=state)
            if self.soft and self.temperature is None:
                surplus = losses.entropy.detach() - self._target_entropy(batch)
                log_alpha, state = adam(
                    agent.log_temperature, surplus, agent.temperature_state, self.actor_lr
                )
                agent = agent._replace(log_temperature=log_alpha, temperature_state=state)
        if agent.updates % self.target_interval == 0:
            agent = agent._replace(
                target_actor=agent.target_actor.lerp(agent.actor, self.tau),
                target_critic=agent.target_critic.lerp(agent.critic, self.tau),
            )
        return agent, losses

    def losses(self, agent: RecurrentAgent, batch: Sequences, rng: np.random.Generator) -> Losses:
        """Return means over the real steps. Each loss has a gradient in its own network alone."""
        seen, mask, alpha = batch.observations, batch.mask, self.alpha(agent)
        noise = rng.standard_normal((2, *seen.shape[:3], batch.actions.size(3)), np.float32)
        own_noise, target_noise = torch.as_tensor(noise).to(seen)
        pi = self.policy.along(agent.actor, seen, batch.illegal)
        with torch.no_grad():
            following = pi if self.soft else self.policy.along(agent.target_actor, seen)
            features = self.critics.features(agent.target_critic, seen)
            value, entropy = self._judged(agent.target_critic, features, following, target_noise)
            ahead = (value + alpha * entropy)[:, :, 1:]
            targets = batch.rewards + self.discount * (1 - batch.terminated) * ahead

        features = self.critics.features(agent.critic, seen)
        if self.actions is None:
            every = self.critics.values(agent.critic, features[:, :, :-1])
            values = every.take_along_dim(batch.actions.long(), 3).squeeze(3)
        else:
            values = self.critics.values(agent.critic, features[:, :, :-1], batch.actions).squeeze(
                3
            )
        value, entropy = self._judged(agent.critic.detach(), features.detach(), pi, own_noise, True)
        return Losses(
            critic=masked_mean((values - targets).square().sum(0, keepdim=True), mask),
            actor=-masked_mean((value + alpha * entropy)[:, :, :-1], mask),
            value=masked_mean(values.detach().mean(0, keepdim=True), mask),
            entropy=masked_mean(entropy[:, :, :-1], mask),
        )

    def alpha(self, agent: RecurrentAgent) -> float:
        """Return the present weight on entropy."""
        if self.temperature is not None:
            return float(self.temperature)
        return math.exp(agent.log_temperature.item())

    def _judged(
        self, critic: Params, features: Tensor, pi: Distribution, noise: Tensor, own: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return Q and -log pi for an action from `pi`: the actor's `own`, or a target's."""
        if self.actions is None:
            assert isinstance(pi, Categorical)
            values = self.critics.values(critic, features).amin(0, keepdim=True)
            return (pi.log_probs.exp() * values).sum(3), pi.entropy()
        assert isinstance(pi, Gaussian)
        actions, log_prob = (self.actions.own if own else self.actions.following)(pi, noise)
        values = self.critics.values(critic, features, actions).squeeze(3)
        value = values[:1] if own and self.first_critic else values.amin(0, keepdim=True)
        return value, torch.zeros_like(value) if log_prob is None else -log_prob.squeeze(3)

    def _target_entropy(self, batch: Sequences) -> Tensor | float:
        if self.target_entropy is not None:
            return self.target_entropy
        if self.actions is not None:
            return -batch.actions.size(3)
        if batch.illegal is None:
            return ENTROPY_SHARE * math.log(self.policy.head.choices)
        legal = (~batch.illegal[:, :, :-1]).sum(3).to(batch.rewards)
        return ENTROPY_SHARE * masked_mean(legal.log(), batch.mask)
