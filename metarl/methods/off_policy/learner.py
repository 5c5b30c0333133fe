"""DDPG, TD3, SAC and TOP alone: act, remember, and learn from replay, step by step."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.algorithms.learner import PolicyLearner
from metarl.core.problem import Update
from metarl.core.protocols import Params
from metarl.core.schedule import Schedule
from metarl.core.transitions import Transitions
from metarl.methods.off_policy.actor import OffPolicyActor
from metarl.methods.off_policy.adaptation import ReplayAdaptation, UpdateBudget
from metarl.sampling.driver import Transition
from metarl.sampling.replay import Replay
from metarl.sampling.stream import Stream


@dataclass(kw_only=True)
class OffPolicyLearner(PolicyLearner):
    """One member, or one for each fixed task. Each owns an equal run of the stream's slots."""

    core: ActorCritic
    budget: UpdateBudget
    """For fine-tuning at test time, and the size of training's batches."""
    collector: Stream
    replay: Replay
    warmup: int
    """Each member's first steps are uniformly random, and no update runs during them."""
    updates_per_step: float = 1.0

    recent: list[float] = field(default_factory=list, init=False)
    steps: int = field(default=0, init=False)
    """Steps taken by each member."""

    def learn(self, params: Params) -> Update:
        agent, rng = Agent(**self.state), self.stream("update").rng()
        per_member = self.collector.envs // len(params)
        actor = OffPolicyActor(
            self.core, self._acting(agent), self.preprocess.normalize, params.device
        )
        steps, returns, started = [], [], time.perf_counter()
        for step, ended in self.collector.run(actor, self.stream("sampling")):
            self._remember(step, len(params))
            steps.append(step)
            returns += [result for _, result in ended]
            results = [(slot // per_member, result) for slot, result in ended]
            agent = self.core.after_episodes(agent, results, rng)
            self.sampling_time += time.perf_counter() - started

            for _ in range(self._updates_due(per_member)):
                agent = self.core.update(agent, self._draw(rng), rng)
            actor.params, started = self._acting(agent), time.perf_counter()

        raw = self.sampler.driver.record(actor, steps, None)
        self.accept(raw)
        self.recent = returns or self.recent
        metrics = {"return/step_0": statistics.fmean(self.recent)} if self.recent else {}
        metrics |= {"episodes": len(returns), "reward": raw.rewards.mean().item()}
        metrics |= {"updates": agent.updates, "replay/size": len(self.replay)}
        metrics |= self.core.metrics(agent, self._draw(rng), rng)
        return Update(agent.actor, agent._asdict(), metrics)

    def few_shot(self, schedule: Schedule) -> ReplayAdaptation:
        agent = Agent(**self.state)
        return ReplayAdaptation(self.core, agent, self.preprocess, self.budget, schedule)

    def state_dict(self) -> dict[str, Any]:
        own = {"collector": self.collector.state_dict(), "recent": self.recent, "steps": self.steps}
        return super().state_dict() | own

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.collector.load_state_dict(state["collector"])
        self.recent, self.steps = state["recent"], state["steps"]

    def replays(self) -> Mapping[str, Replay]:
        return {"replay": self.replay}

    def _acting(self, agent: Agent) -> Params | None:
        return agent.actor if self.steps >= self.warmup else None

    def _remember(self, step: Transition, members: int) -> None:
        fields = (
            step.observations,
            step.actions,
            step.rewards,
            step.next_observations,
            step.terminated,
        )
        count = len(step.rewards) // members
        self.replay.add([values.reshape(members, count, -1) for values in fields])
        self.steps += count

    def _updates_due(self, new_steps: int) -> int:
        """A replay that was left out of the checkpoint first refills for as long as a warm-up."""
        if len(self.replay) < min(self.warmup, self.replay.capacity):
            return 0
        before, now = (
            max(steps - self.warmup, 0) for steps in (self.steps - new_steps, self.steps)
        )
        return int(now * self.updates_per_step) - int(before * self.updates_per_step)

    def _draw(self, rng: np.random.Generator) -> Transitions:
        raw = self.replay.sample(self.budget.batch, rng, self.params.device)
        return self.preprocess.transitions(raw)
