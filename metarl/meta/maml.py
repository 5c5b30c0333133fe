"""The meta-learner: Algorithm 3 of Finn et al. (2017), with any inner and outer optimizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from metarl.algorithms.advantages import Advantages
from metarl.algorithms.learner import PolicyLearner
from metarl.algorithms.problems import PolicyProblem
from metarl.core.problem import Step, Update
from metarl.core.protocols import Metrics, Params
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Task
from metarl.meta.adaptation import GradientAdaptation
from metarl.meta.estimators import sampling_credit
from metarl.meta.problem import MetaProblem


@dataclass(kw_only=True)
class Maml(PolicyLearner):
    """Learns theta such that a few inner steps from it do well on a new task.

    With no inner steps it is the multi-task baseline.
    """

    tasks: int
    episodes: int
    inner_steps: int
    exact: GradientAdaptation | None
    """The adapter's inner step, to differentiate through; `None` for first order."""
    advantages: Advantages
    problem: Callable[[Rollouts], PolicyProblem]
    """The outer objective on each task's query rollouts."""
    step: Step
    kl_on: Literal["adapted", "initial"] = "adapted"
    credit: float = 0.0
    """Weight of E-MAML's sampling term."""

    def learn(self, params: Params) -> Update:
        tasks = self.sampler.driver.sample_tasks(self.tasks, self.stream("tasks"))
        metrics: Metrics = {}

        # Inner loop: phi_0 = theta, and each step adapts on fresh episodes of its own task.
        path, supports = [params.expand(self.tasks, -1)], []
        for k in range(self.inner_steps):
            phi, support = self.adapter(path[k], self._collect(path[k], tasks, k, metrics))
            path.append(phi)
            supports.append(support)

        # Outer step: improve the adapted policies' episodes, as a function of theta.
        query = self.advantages(path[-1], self._collect(path[-1], tasks, self.inner_steps, metrics))
        credit = (
            self.credit * sampling_credit(query, self.advantages.discount) if self.credit else None
        )
        inner = self.exact or torch.stack(path, 1).diff(dim=1)
        problem = MetaProblem(self.problem(query.rollouts), supports, inner, self.kl_on, credit)
        update = self.step(problem, params, self.state, self.stream("update").rng())

        metrics["baseline/explained_variance"] = query.explained_variance
        return update._replace(metrics=metrics | update.metrics)

    def _collect(self, phi: Params, tasks: Sequence[Task], k: int, metrics: Metrics) -> Rollouts:
        """Return episodes of each task's policy after `k` steps, and log how they went."""
        seeds = self.stream("sampling").child(k).split(len(tasks))
        with self.sampling(phi) as actor:
            raw = self.sampler.collect(actor, tasks, seeds, self.episodes)
        metrics[f"return/step_{k}"] = raw.mean_returns().mean().item()
        if (success := raw.success_rates()) is not None:
            metrics[f"success/step_{k}"] = success.mean().item()
        return self.accept(raw)
