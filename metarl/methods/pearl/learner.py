"""PEARL (Rakelly et al. 2019): SAC conditioned on a task variable z, inferred from a context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.core.problem import StepState, Update
from metarl.core.protocols import Metrics, Params
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.core.transitions import Transitions
from metarl.meta.learner import MetaLearner
from metarl.methods.pearl.context import Belief, ContextEncoder
from metarl.methods.pearl.inference import PosteriorSampling
from metarl.nets.distributions import Gaussian
from metarl.sampling.replay import Replay
from metarl.steps.epochs import adam


class PearlState(NamedTuple):
    """All that the update changes. One actor, pair of critics and encoder serve every task."""

    agent: Agent
    encoder: Params
    encoder_state: StepState

    @classmethod
    def of(cls, state: StepState) -> "PearlState":
        agent = Agent(*(state[name] for name in Agent._fields))
        return cls(agent, state["encoder"], state["encoder_state"])

    def flat(self) -> StepState:
        return self.agent._asdict() | {"encoder": self.encoder, "encoder_state": self.encoder_state}


@dataclass(frozen=True)
class LatentActorCritic:
    """SAC on states (s, z). The encoder minimises critic loss + kl_weight * KL(q || prior)."""

    core: ActorCritic
    encoder: ContextEncoder
    kl_weight: float

    @torch.no_grad()
    def update(
        self,
        trained: PearlState,
        batch: Transitions,
        context: Transitions,
        rng: np.random.Generator,
    ) -> PearlState:
        """Take one step. `batch` and `context` have a member for each of the same tasks."""
        core, agent = self.core, trained.agent
        q, pull = self.encoder.linearize(trained.encoder, context)
        tasks, states, z = len(q.mean), batch.observations.size(2), draw(q, rng)
        batch = conditioned(batch, z)
        noise = core.noise(batch, rng)
        for_critic, slope = core.critic_gradient(agent, batch, noise[0], for_states=True)
        assert slope is not None
        for_z = slope[0, :, states:].unflatten(0, (tasks, -1)).sum(1)
        # z = mean + std * noise, and KL = (mean^2 + std^2 - 1) / 2 - log std.
        weight = self.kl_weight / tasks
        for_log_std = (for_z * (z - q.mean)).add_((2 * q.log_std).expm1_(), alpha=weight)
        for_encoder = pull(for_z.add(q.mean, alpha=weight), for_log_std)
        return PearlState(
            core.step(agent, for_critic, batch.observations, noise[1]),
            *adam(trained.encoder, for_encoder, trained.encoder_state, core.critic_lr),
        )

    def posterior(self, encoder: Params, context: Transitions) -> Gaussian:
        """Return q(z | context) for each task."""
        prior = Belief.prior(len(context.rewards), self.encoder.latent, encoder)
        return self.encoder(encoder, prior, context).gaussian()

    @torch.no_grad()
    def metrics(
        self,
        trained: PearlState,
        batch: Transitions,
        context: Transitions,
        rng: np.random.Generator,
    ) -> Metrics:
        q = self.posterior(trained.encoder, context)
        own = {"latent/kl": kl_to_prior(q).item(), "latent/std": q.log_std.exp().mean().item()}
        return self.core.metrics(trained.agent, conditioned(batch, draw(q, rng)), rng) | own


def kl_to_prior(q: Gaussian) -> Tensor:
    """Return the mean over tasks of KL(q || N(0, I))."""
    zero = q.mean.new_zeros(())
    return q.kl(Gaussian(zero, zero)).mean()


def draw(q: Gaussian, rng: np.random.Generator) -> Tensor:
    return q.sample(torch.as_tensor(rng.standard_normal(q.mean.shape)).to(q.mean))


def conditioned(batch: Transitions, z: Tensor) -> Transitions:
    """Append each task's z to its states, and pool the tasks as one member."""
    z = z.unsqueeze(1).expand(-1, batch.rewards.size(1), -1)
    batch = batch._replace(
        observations=torch.cat([batch.observations, z], 2),
        next_observations=torch.cat([batch.next_observations, z], 2),
    )
    return Transitions(*(field.reshape(1, -1, field.size(2)) for field in batch))


@dataclass(kw_only=True)
class PearlLearner(MetaLearner):
    """An iteration adapts to each task of `pool` as a test does, then learns from replay."""

    core: LatentActorCritic
    pool: Sequence[Task]
    replay: Replay
    """What the actor and critics learn from."""
    recent: Replay
    """What contexts are drawn from: near enough to the present policy to resemble a test's."""
    updates: int
    update_tasks: int
    batch: int
    context: int
    span: int
    critic_measure: int | None = None
    """The family's measure that `replay` holds in place of the reward."""

    def learn(self, params: Params) -> Update:
        metrics: Metrics = {}
        method = self._method(self.stream("latents"))
        inferred = method.start(range(self.tasks))
        for k in range(self.inner_steps + 1):
            raw = self.collect(method.actor(inferred), self.pool, k, metrics)
            inferred = method.update(inferred, raw)
            self._remember(raw)

        trained, rng = PearlState.of(self.state), self.stream("update").rng()
        for _ in range(self.updates):
            trained = self.core.update(trained, *self._draw(rng), rng)
        metrics |= {"updates": trained.agent.updates, "replay/size": len(self.replay)}
        metrics |= self.core.metrics(trained, *self._draw(rng), rng)
        return Update(trained.agent.actor, trained.flat(), metrics)

    def few_shot(self, schedule: Schedule) -> PosteriorSampling:
        return self._method(schedule.seed.child("test latents"))

    def replays(self) -> Mapping[str, Replay]:
        return {"replay": self.replay, "recent": self.recent}

    def _method(self, seed: Seed) -> PosteriorSampling:
        return PosteriorSampling(
            self.policy,
            self.params,
            self.core.encoder,
            self.state["encoder"],
            self.preprocess,
            seed,
        )

    def _remember(self, raw: Rollouts) -> None:
        self.recent.extend(Transitions.of(raw), raw.mask)
        if self.critic_measure is not None:
            assert raw.measures is not None
            raw = raw.replace(rewards=raw.measures[..., self.critic_measure])
        self.replay.extend(Transitions.of(raw), raw.mask)
        self.accept(raw)

    def _draw(self, rng: np.random.Generator) -> tuple[Transitions, Transitions]:
        """Return a batch and a context for each of some tasks."""
        tasks, device = rng.permutation(self.tasks)[: self.update_tasks], self.params.device
        batch = self.replay.sample(self.batch, rng, device, tasks)
        context = self.recent.sample(self.context, rng, device, tasks, self.span)
        return self.preprocess.transitions(batch), self.preprocess.transitions(context)
