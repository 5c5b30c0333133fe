"""Reptile around an off-policy inner method: it learns where to start the actor and the critics."""

from dataclasses import dataclass
from typing import SupportsFloat

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.core.problem import Update
from metarl.core.protocols import Metrics, Params
from metarl.core.schedule import Schedule
from metarl.meta.learner import MetaLearner
from metarl.methods.off_policy.adaptation import ReplayAdaptation, UpdateBudget


@dataclass(kw_only=True)
class OffPolicyReptile(MetaLearner):
    """x += rate * mean_i(x_i - x), for the actor, the critics and the temperature."""

    core: ActorCritic
    budget: UpdateBudget
    rate: SupportsFloat = 0.5

    def learn(self, params: Params) -> Update:
        tasks, tuning = self.training_tasks(), self.few_shot(Schedule())
        metrics: Metrics = {}
        state = tuning.start(range(self.tasks))
        for k in range(self.inner_steps + 1):
            raw = self.collect(tuning.actor(state), tasks, k, metrics)
            self.accept(raw)
            if k < self.inner_steps:
                state = tuning.update(state, raw)

        agent = Agent(**self.state)
        moved = {
            name: getattr(agent, name).lerp(getattr(state.agent, name).mean(0), float(self.rate))
            for name in ("actor", "critic", "log_temperature")
        }
        # One bandit serves all tasks: an iteration is its episode.
        result = metrics[f"return/step_{self.inner_steps}"]
        agent = self.core.after_episodes(agent, [(0, result)], self.stream("update").rng())
        agent = Agent.fresh(**moved, optimism=agent.optimism)._replace(bandits=agent.bandits)
        metrics |= (state.metrics or {}) | self.core.chances(agent)
        return Update(agent.actor, agent._asdict(), metrics)

    def few_shot(self, schedule: Schedule) -> ReplayAdaptation:
        agent = Agent(**self.state)
        return ReplayAdaptation(self.core, agent, self.preprocess, self.budget, schedule)
