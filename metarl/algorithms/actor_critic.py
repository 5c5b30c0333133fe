"""The one off-policy update. DDPG, TD3, SAC and TOP are four choices of its parts."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.agent import Agent
from metarl.algorithms.compiled_update import CompiledUpdate
from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions, ExpectedReturns
from metarl.algorithms.top import ARMS, BanditState, OptimismBandit, QuantileReturns
from metarl.core.protocols import Metrics, Params
from metarl.core.transitions import Transitions
from metarl.losses.bellman import td_target
from metarl.nets.critics import ActionValues
from metarl.nets.distributions import Gaussian
from metarl.nets.policies import NetworkPolicy
from metarl.steps.epochs import adam


class Climb(NamedTuple):
    """The slopes of the actor's loss at each sample, and what the loss is made of."""

    for_mean: Tensor
    for_log_std: Tensor
    values: Tensor
    log_prob: Tensor | None


@dataclass(frozen=True, kw_only=True)
class ActorCritic:
    """Fit the critics to one-step targets, then move the actor uphill on them.

    The losses' slopes are in closed form, since autograd would cost more than small networks do.
    So `critic_loss` and `actor_loss` only report: a subclass changes the gradients themselves.
    """

    policy: NetworkPolicy
    critics: ActionValues
    actions: DeterministicActions | SquashedActions
    returns: ExpectedReturns | QuantileReturns
    discount: float = 0.99
    tau: float = 0.005
    actor_lr: SupportsFloat = 3e-4
    critic_lr: SupportsFloat = 3e-4
    actor_interval: int = 1
    target_interval: int = 1
    first_critic: bool = False
    """The actor follows the first critic alone."""
    temperature: float = 1.0
    target_entropy: float | None = None
    """What the temperature is tuned for; `None` keeps it fixed."""
    falling_temperature: SupportsFloat | None = None
    """A scheduled temperature, which stands in for the agent's own."""
    optimism: float | OptimismBandit = 0.0
    held: Tensor | None = None
    """`[policy.size]`: columns that hold a setting, which the actor's step leaves alone."""

    def start(self, actor: Params, rng: np.random.Generator) -> Agent:
        """Return an untrained agent with a member for each row of `actor`."""
        critic = torch.cat([self.critics.init(rng) for _ in actor]).to(actor)
        log_temperature = actor.new_full((len(actor), 1), math.log(self.temperature))
        if not isinstance(self.optimism, OptimismBandit):
            optimism = actor.new_full((len(actor),), self.optimism)
            return Agent.fresh(actor, critic, log_temperature, optimism)
        agent = Agent.fresh(actor, critic, log_temperature, actor.new_zeros(len(actor)))
        return _playing(agent, [self.optimism.start(rng) for _ in actor])

    def update(
        self,
        agent: Agent,
        batch: Transitions,
        rng: np.random.Generator,
        adapt: Callable[[Params], Params] | None = None,
    ) -> Agent:
        """Take one step. With `adapt`, the actors are `adapt(theta)`, and theta learns."""
        noise = self.noise(batch, rng)
        gradient, _ = self.critic_gradient(agent, batch, noise[0])
        return self.step(agent, gradient, batch.observations, noise[1], adapt)

    def step(
        self,
        agent: Agent,
        critic_gradient: Tensor,
        observations: Tensor,
        noise: Tensor,
        adapt: Callable[[Params], Params] | None = None,
    ) -> Agent:
        """Move the critics down their gradient, then the actor and the targets if they are due."""
        agent = self.move_critics(agent, critic_gradient)
        if agent.updates % self.actor_interval == 0:
            agent = self._improve_actor(agent, observations, noise, adapt)
        return self.move_targets(agent)

    def move_critics(self, agent: Agent, gradient: Tensor) -> Agent:
        """Take the critics' step, which counts as an update."""
        critic, state = adam(agent.critic, gradient, agent.critic_state, self.critic_lr)
        return agent._replace(critic=critic, critic_state=state, updates=agent.updates + 1)

    def move_actor(self, agent: Agent, gradient: Tensor) -> Agent:
        if self.held is not None:
            gradient[:, self.held.nonzero().flatten().tolist()] = 0
        theta, state = adam(agent.theta, gradient, agent.actor_state, self.actor_lr)
        return agent._replace(theta=theta, actor=theta, actor_state=state)

    def move_temperature(self, agent: Agent, surplus: Tensor) -> Agent:
        """Lower the temperature where the entropy has a `surplus` over its target."""
        moved, state = adam(agent.log_temperature, surplus, agent.temperature_state, self.actor_lr)
        return agent._replace(log_temperature=moved, temperature_state=state)

    def move_targets(self, agent: Agent) -> Agent:
        """Move them if they are due. A soft actor is its own target."""
        if agent.updates % self.target_interval:
            return agent
        actor = agent.actor if self.actions.soft else agent.target_actor.lerp(agent.actor, self.tau)
        critic = agent.target_critic.lerp(agent.critic, self.tau)
        return agent._replace(target_actor=actor, target_critic=critic)

    @torch.no_grad()
    def targets(self, agent: Agent, batch: Transitions, noise: Tensor) -> Tensor:
        """Return y = r + discount * (Q_target(s', a') - temperature * log pi(a'|s'))."""
        pi = self._pi(
            agent.actor if self.actions.soft else agent.target_actor, batch.next_observations
        )
        following = self.following_value(agent, pi, batch.next_observations, noise)
        return td_target(batch.rewards, batch.terminated, following, self.discount)

    def following_value(self, agent: Agent, pi: Gaussian, states: Tensor, noise: Tensor) -> Tensor:
        action, log_prob = self.actions.following(pi, noise)
        return self.soft_value(agent, self.critics(agent.target_critic, states, action), log_prob)

    def critic_gradient(
        self, agent: Agent, batch: Transitions, noise: Tensor, for_states: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradient of `critic_loss`, and if asked its slope in each state."""
        actor = agent.actor if self.actions.soft else agent.target_actor
        compiled = self._compiled
        if compiled and compiled.suits(agent, actor, batch.observations) and compiled.fits(batch):
            return compiled.critic_gradient(
                agent, actor, self.alpha(agent), batch, noise, for_states
            )
        targets = self.targets(agent, batch, noise)
        values, pull = self.critics.linearize(
            agent.critic, batch.observations, batch.actions, for_inputs=for_states
        )
        gradient, slope = pull(self.returns.slope(values, targets))
        assert gradient is not None
        return gradient, None if slope is None else slope[..., : batch.observations.size(2)]

    def actor_gradient(
        self, agent: Agent, actor: Params, states: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradient of `actor_loss`, and log pi."""
        if (compiled := self._compiled) and compiled.suits(agent, actor, states):
            return compiled.actor_gradient(agent, actor, self.alpha(agent), states, noise)
        pi, pull = self.policy.linearize(actor, states)
        climb = self.climb(agent, pi, states, noise, 1 / states.size(1))
        return pull(climb.for_mean, climb.for_log_std), climb.log_prob

    def climb(
        self, agent: Agent, pi: Gaussian, states: Tensor, noise: Tensor, weights: Tensor | float
    ) -> Climb:
        """Differentiate `actor_loss` in the policy's outputs. `weights` are the samples'."""
        actions, log_prob = self.actions.own(pi, noise)
        values, pull = self.critics.linearize(
            agent.critic, states, actions, self.first_critic, for_params=False, for_inputs=True
        )
        _, slope = pull(self.returns.shares(values, agent.optimism).mul_(weights / -values.size(3)))
        assert slope is not None
        for_actions, weight = slope[..., states.size(2) :], self.alpha(agent) * weights
        slopes = self.actions.pullback(pi, noise, actions, for_actions, weight)
        return Climb(*slopes, values, log_prob)

    def critic_loss(
        self, agent: Agent, critic: Params, batch: Transitions, noise: Tensor
    ) -> Tensor:
        """Return the error of `critic` against the targets, which are constants."""
        values = self.critics(critic, batch.observations, batch.actions)
        return self.returns.loss(values, self.targets(agent, batch, noise))

    def actor_loss(
        self, agent: Agent, actor: Params, observations: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return -E[Q(s, a) - temperature * log pi(a|s)] for a from `actor`, and log pi."""
        action, log_prob = self.actions.own(self._pi(actor, observations), noise)
        values = self.critics(agent.critic, observations, action, self.first_critic)
        return -self.soft_value(agent, values, log_prob).mean((1, 2)), log_prob

    def after_episodes(
        self, agent: Agent, results: Sequence[tuple[int, float]], rng: np.random.Generator
    ) -> Agent:
        """Tell each (member, return) to that member's bandit, if optimism is learned.

        Episodes that end together were played under one arm, so they count as one.
        """
        if not results or not isinstance(self.optimism, OptimismBandit):
            return agent
        bandits = list(agent.bandits)
        for member in sorted({member for member, _ in results}):
            result = statistics.fmean(value for owner, value in results if owner == member)
            bandits[member] = self.optimism.after(bandits[member], result, rng)
        return _playing(agent, bandits)

    @torch.no_grad()
    def metrics(self, agent: Agent, batch: Transitions, rng: np.random.Generator) -> Metrics:
        """Return the losses and diagnostics on `batch`, as means over members."""
        noise = self.noise(batch, rng)
        values = self.critics(agent.critic, batch.observations, batch.actions)
        actor_loss, log_prob = self.actor_loss(agent, agent.actor, batch.observations, noise[1])
        found = {
            "loss/critic": self.critic_loss(agent, agent.critic, batch, noise[0]),
            "loss/actor": actor_loss,
            "critic/value": values,
            **self.returns.metrics(values),
        }
        if log_prob is not None:
            found |= {
                "policy/entropy": -log_prob,
                "policy/temperature": self.alpha(agent),
            }
        return {name: value.mean().item() for name, value in found.items()} | self.chances(agent)

    def chances(self, agent: Agent) -> Metrics:
        """Return the bandits' mean probability of each arm, if there are any."""
        if not agent.bandits or not isinstance(self.optimism, OptimismBandit):
            return {}
        low, high = np.mean([self.optimism.probabilities(state) for state in agent.bandits], 0)
        return {"optimism/p_pessimistic": float(low), "optimism/p_optimistic": float(high)}

    def noise(self, batch: Transitions, rng: np.random.Generator) -> Tensor:
        """Two draws for each sample. Members share them, so that none depends on the others."""
        noise = rng.standard_normal((2, 1, *batch.actions.shape[1:]), np.float32)
        return torch.as_tensor(noise).to(batch.actions)

    def alpha(self, agent: Agent) -> Tensor:
        """Return each member's temperature, `[member, 1, 1]`."""
        if self.falling_temperature is None:
            return agent.log_temperature.exp().unsqueeze(2)
        return torch.full_like(agent.log_temperature, float(self.falling_temperature)).unsqueeze(2)

    def soft_value(self, agent: Agent, values: Tensor, log_prob: Tensor | None) -> Tensor:
        value = self.returns.combine(values, agent.optimism)
        return value if log_prob is None else value.addcmul(self.alpha(agent), log_prob, value=-1)

    def _improve_actor(
        self,
        agent: Agent,
        observations: Tensor,
        noise: Tensor,
        adapt: Callable[[Params], Params] | None,
    ) -> Agent:
        actor = theta = agent.theta
        if adapt:
            with torch.enable_grad():
                actor = adapt(theta := theta.detach().requires_grad_())
        gradient, log_prob = self.actor_gradient(agent, actor.detach(), observations, noise)
        if adapt:
            (gradient,) = torch.autograd.grad(actor, theta, gradient)
        agent = self.move_actor(agent, gradient)
        if adapt:
            agent = agent._replace(actor=actor.detach())
        if log_prob is None or self.target_entropy is None:
            return agent
        return self.move_temperature(agent, -self.target_entropy - log_prob.mean(1))

    @cached_property
    def _compiled(self) -> CompiledUpdate | None:
        return CompiledUpdate.of(self) if type(self) is ActorCritic else None

    def _pi(self, actor: Params, observations: Tensor) -> Gaussian:
        pi = self.policy.at(actor, observations)
        assert isinstance(pi, Gaussian)
        return pi


def _playing(agent: Agent, bandits: list[BanditState]) -> Agent:
    optimism = agent.optimism.new_tensor([ARMS[state["arm"]] for state in bandits])
    return agent._replace(bandits=bandits, optimism=optimism)
