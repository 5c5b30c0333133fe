"""An off-policy method as the outer optimizer. Experimental: no paper stands behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.core.problem import Problem, StepState, Update
from metarl.core.protocols import Params
from metarl.core.tasks import Task
from metarl.core.transitions import Transitions
from metarl.meta.problem import MetaProblem
from metarl.methods.maml.learner import MamlLearner
from metarl.sampling.replay import Replay


@dataclass(frozen=True)
class ThroughAdaptation:
    """An outer step that moves theta uphill on each task's critics, through phi_i(theta).

    The policy is a Gaussian whose samples the sampler squashes, so the on-policy inner methods
    have a density whatever the outer method is. A deterministic one trains tanh of its mean.
    """

    core: ActorCritic
    replay: Replay
    updates: int
    batch: int

    def __call__(
        self, problem: Problem, params: Params, state: StepState, rng: np.random.Generator
    ) -> Update:
        assert isinstance(problem, MetaProblem)
        query = problem.query.rollouts
        for rollouts in (*problem.supports, query):
            squashed = rollouts.replace(actions=rollouts.actions.tanh())
            self.replay.extend(Transitions.of(squashed), rollouts.mask)

        def adapt(theta: Params) -> Params:
            return problem.path(theta)[-1]

        with torch.no_grad():
            phi = adapt(params)
        agent = Agent(**state)._replace(theta=params, actor=phi)
        if not agent.updates:
            agent = agent._replace(target_actor=phi)
        results = list(enumerate(query.mean_returns().tolist()))
        agent = self.core.after_episodes(agent, results, rng)
        for _ in range(self.updates):
            batch = self.replay.sample(self.batch, rng, params.device)
            agent = self.core.update(agent, batch, rng, adapt)
        return Update(agent.theta, agent._asdict(), self.core.metrics(agent, batch, rng))


@dataclass(kw_only=True)
class FixedTaskMaml(MamlLearner):
    """MAML on the same tasks at every iteration, each of which has a replay and critics."""

    pool: Sequence[Task]
    replay: Replay

    def training_tasks(self) -> Sequence[Task]:
        return self.pool

    def replays(self) -> Mapping[str, Replay]:
        return {"replay": self.replay}
