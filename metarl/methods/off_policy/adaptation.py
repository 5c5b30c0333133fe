"""An off-policy method as the inner optimizer, in meta-training and at test time alike."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.algorithms.preprocess import Preprocess
from metarl.core.protocols import Actor, Metrics
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.transitions import Transitions
from metarl.methods.off_policy.actor import OffPolicyActor
from metarl.sampling.replay import Replay


class ReplayAdaptationState(NamedTuple):
    agent: Agent
    experience: tuple[Rollouts, ...] = ()
    metrics: Metrics | None = None


class UpdateBudget(NamedTuple):
    """How much an inner step learns: `updates` updates on `batch` transitions each."""

    updates: int
    batch: int


@dataclass(frozen=True)
class ReplayAdaptation:
    """A `FewShot` whose step learns from all of the task's episodes so far.

    Each update fits the critics and then the actor: reward reaches the actor no other way. Step k
    runs at `schedule.rate(k)` times the rates. Task i starts from member i of `agent`, or from
    its only member, with new optimizers.
    """

    core: ActorCritic
    agent: Agent
    preprocess: Preprocess
    budget: UpdateBudget
    schedule: Schedule

    def start(self, tasks: range) -> ReplayAdaptationState:
        agent, rows = self.agent, [task % len(self.agent.actor) for task in tasks]
        parts = (agent.actor, agent.critic, agent.log_temperature, agent.optimism)
        return ReplayAdaptationState(Agent.fresh(*(part[rows] for part in parts)))

    def update(self, state: ReplayAdaptationState, rollouts: Rollouts) -> ReplayAdaptationState:
        agent, step = state.agent, len(state.experience)
        experience = (*state.experience, self.preprocess(rollouts))
        capacity = sum(stage.mask[0].numel() for stage in experience)
        sizes = rollouts.observations.size(3), rollouts.actions.size(3)
        replay = Replay(len(agent.actor), capacity, *sizes)
        for stage in experience:
            replay.extend(Transitions.of(stage), stage.mask)

        share, rng = self.schedule.rate(step), np.random.default_rng(step)
        actor_lr, critic_lr = share * float(self.core.actor_lr), share * float(self.core.critic_lr)
        core = replace(self.core, actor_lr=actor_lr, critic_lr=critic_lr)
        for _ in range(self.budget.updates):
            batch = replay.sample(self.budget.batch, rng, agent.actor.device)
            agent = core.update(agent, batch, rng)
        return ReplayAdaptationState(agent, experience, core.metrics(agent, batch, rng))

    def actor(self, state: ReplayAdaptationState) -> Actor:
        actor = state.agent.actor
        return OffPolicyActor(self.core, actor, self.preprocess.normalize, actor.device)
