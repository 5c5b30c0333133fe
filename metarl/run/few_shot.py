"""The one evaluator: the return on test tasks after each adaptation step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit
from torch import Tensor

from metarl.core.errors import RunError, UsageError
from metarl.core.protocols import Actor, Decision, FewShot
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Floats, Task
from metarl.run.result import FewShotResult
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.guard import reported


@dataclass(frozen=True)
class Evaluator:
    """Measures a `FewShot` method. Every call uses the same tasks and the same noise."""

    sampler: EpisodeSampler
    """Over a family instance that training does not use."""
    seed: Seed
    steps: int
    tasks: int
    episodes: int
    chunk: int
    """About how many environment steps are held at once. One task is the least."""
    deterministic: bool = False
    """Score episodes without action noise. Adaptation then gets noisy episodes of its own."""
    fixed: Sequence[Task] | None = None
    """Tasks to use instead of `tasks` test tasks."""

    def __post_init__(self) -> None:
        if self.steps and not self.sampler.family.has_tasks:
            raise UsageError(
                f"This environment has no tasks to adapt to, so it cannot be evaluated after "
                f"{self.steps} adaptation steps. Ask for 0 steps, or give it sample_tasks and "
                "set_task."
            )

    def __call__(self, method: FewShot[Any]) -> FewShotResult:
        family = self.sampler.family
        tasks = self._test_tasks() if self.fixed is None else self.fixed
        size = max(1, self.chunk // (self.episodes * self.sampler.horizon))
        groups = [range(len(tasks))[start : start + size] for start in range(0, len(tasks), size)]
        returns, success = np.concatenate(
            [self._adapt(method, tasks, group) for group in groups], axis=2
        )
        mean, margin = returns.mean(1), _margin(returns)
        return FewShotResult(
            returns=mean.tolist(),
            low=(mean - margin).tolist(),
            high=(mean + margin).tolist(),
            success=None if np.isnan(success).all() else np.nan_to_num(success).mean(1).tolist(),
            task_returns=returns.tolist(),
            episodes=self.episodes,
            has_tasks=family.has_tasks,
            held_out=family.has_tasks and family.held_out and self.fixed is None,
        )

    def _test_tasks(self) -> Sequence[Task]:
        with reported("The environment's sample_test_tasks"):
            rng = self.seed.child("tasks").rng()
            tasks = list(self.sampler.family.sample_test_tasks(self.tasks, rng))
        if len(tasks) != self.tasks:
            raise RunError(f"Asked for {self.tasks} test tasks, the family gave {len(tasks)}.")
        return tasks

    def _adapt(self, method: FewShot[Any], tasks: Sequence[Task], group: range) -> Floats:
        """Return returns and success rates, `[2, step, task]`, with NaN for no word of success."""

        def collect(actor: Actor, purpose: str, step: int) -> Rollouts:
            seeds = [self.seed.child("task", index, purpose, step) for index in group]
            return self.sampler.collect(actor, [tasks[i] for i in group], seeds, self.episodes)

        scores = np.full((2, self.steps + 1, len(group)), np.nan)
        state = method.start(group)
        for step in range(self.steps + 1):
            actor = method.actor(state)
            rollouts = collect(_Noiseless(actor) if self.deterministic else actor, "episodes", step)
            scores[0, step] = rollouts.mean_returns().tolist()
            if (rates := rollouts.success_rates()) is not None:
                scores[1, step] = rates.tolist()
            if step < self.steps:
                if self.deterministic:
                    rollouts = collect(actor, "support", step)
                state = method.update(state, rollouts)
            del rollouts
        return scores


class _Noiseless:
    """An actor's noise is its only randomness, so zero noise gives its central action."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        return self._actor.blank_memory(tasks, episodes)

    def __call__(self, observations: Tensor, noise: Tensor, memory: Tensor | None) -> Decision:
        return self._actor(observations, noise * 0, memory)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return self._actor.log_prob(behaviour, actions)


def _margin(returns: Floats) -> Floats:
    """Return half the width of Student's 95% interval for the mean of each row."""
    steps, tasks = returns.shape
    if tasks == 1:
        return np.zeros(steps)
    return np.asarray(stdtrit(tasks - 1, 0.975) * returns.std(1, ddof=1) / np.sqrt(tasks))
