"""The one evaluator: the return on test tasks after each adaptation step."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metarl.core.errors import RunError, UsageError
from metarl.core.protocols import Actor, Decision, FewShot, decide
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Floats, Task
from metarl.run.result import Estimate, FewShotResult
from metarl.run.task_values import plain
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.guard import reported
from metarl.sampling.task_record import UNKNOWN, TaskRecord, fingerprint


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
    """Score episodes without action noise, and greedily. Adaptation then gets noisy episodes."""
    fixed: Sequence[Task] | None = None
    """Tasks to use instead of `tasks` test tasks."""
    scored: int | None = None
    """Score this many episodes of their own, instead of those that are adapted on."""
    trained: TaskRecord | None = None
    """Training's tasks. Test tasks are called held out only if they were not found among them."""
    split: str = "test"
    """What `fixed` holds: "train" for training tasks, and "listed" for those that a user gave."""
    shifted: bool = False
    """The family or its arguments are not training's, so even its only tasks may be new."""
    wrong_task: bool = False
    """A control: adapt on the episodes of another test task than the one that is scored."""

    def __post_init__(self) -> None:
        if self.wrong_task and not self.steps:
            raise UsageError("With 0 steps nothing adapts to the wrong task. Ask for 1 or more.")
        if self.steps and not self.sampler.family.has_tasks:
            raise UsageError(
                f"This environment has no tasks to adapt to, so it cannot be evaluated after "
                f"{self.steps} adaptation steps. Ask for 0 steps, or give it sample_tasks and "
                "set_task."
            )

    def __call__(self, method: FewShot[Any]) -> FewShotResult:
        family = self.sampler.family
        tasks = self.test_tasks()
        most = max(self.episodes, self.scored or 1)
        size = max(1, self.chunk // (most * self.sampler.horizon))
        groups = [range(len(tasks))[start : start + size] for start in range(0, len(tasks), size)]
        shown = _next_different(tasks) if self.wrong_task else tasks
        returns, success, *measures = np.concatenate(
            [self._adapt(method, tasks, shown, group) for group in groups], axis=2
        )
        means, lows, highs = map(list, zip(*map(Estimate.of, returns.tolist()), strict=True))
        drawn_anew = family.has_tasks and (family.held_out or self.shifted) and not self.fixed
        new = self.split == "listed" or drawn_anew
        compared = new or (self.split == "train" and family.has_tasks)
        repeated = self.trained.count(tasks) if compared and self.trained is not None else None
        distinct = len(set(map(fingerprint, tasks))) if new and repeated == 0 else len(tasks)
        return FewShotResult(
            returns=means,
            low=lows,
            high=highs,
            success=None if np.isnan(success).all() else np.nan_to_num(success).mean(1).tolist(),
            task_returns=returns.tolist(),
            episodes=self.episodes,
            has_tasks=family.has_tasks,
            held_out=new and repeated == 0,
            repeated=repeated or None,
            checked=False if new and repeated is None else None,
            distinct=distinct if distinct < len(tasks) else None,
            task_values=[plain(task) for task in tasks] if family.has_tasks else None,
            scored=self.scored,
            trials=family.trials and not (self.deterministic or self.wrong_task),
            measures=_given(family.measures, measures),
        )

    def test_tasks(self) -> Sequence[Task]:
        if self.fixed is not None:
            return self.fixed
        with reported("The environment's sample_test_tasks"):
            rng = self.seed.child("tasks").rng()
            tasks = list(self.sampler.family.sample_test_tasks(self.tasks, rng))
        if len(tasks) != self.tasks:
            raise RunError(f"Asked for {self.tasks} test tasks, the family gave {len(tasks)}.")
        return tasks

    def _adapt(
        self, method: FewShot[Any], tasks: Sequence[Task], shown: Sequence[Task], group: range
    ) -> Floats:
        """Return the returns, success rates (or NaN) and measures, `[score, step, task]`.

        The method adapts to `shown`, and is scored on `tasks`.
        """

        def collect(actor: Actor, purpose: str, step: int, episodes: int) -> Rollouts:
            seeds = [self.seed.child("task", index, purpose, step) for index in group]
            played = shown if purpose == "support" else tasks
            return self.sampler.collect(actor, [played[i] for i in group], seeds, episodes)

        measures = self.sampler.family.measures
        names = ["return", "success", *measures]
        scores = np.full((len(names), self.steps + 1, len(group)), np.nan)
        state, discrete = method.start(group), self.sampler.driver.actions.discrete
        for step in range(self.steps + 1):
            actor = method.actor(state)
            scorer = _Noiseless(actor, discrete) if self.deterministic else actor
            rollouts = collect(scorer, "episodes", step, self.scored or self.episodes)
            for name, values in rollouts.scores(measures).items():
                scores[names.index(name), step] = values.tolist()
            if step < self.steps:
                if self.deterministic or self.scored or self.wrong_task:
                    rollouts = collect(actor, "support", step, self.episodes)
                state = method.update(state, rollouts)
            del rollouts
        return scores


def _next_different(tasks: Sequence[Task]) -> list[Task]:
    """Return for each task the next one that is not the same, going round at the end."""
    prints, count = [fingerprint(task) for task in tasks], len(tasks)
    if UNKNOWN in prints:  # such tasks cannot be compared, so each counts as different
        prints = list(range(count))
    if len(set(prints)) < 2:
        raise UsageError("Adapting to the wrong task needs at least two different test tasks.")
    return [
        tasks[next(j % count for j in range(i, i + count) if prints[j % count] != own)]
        for i, own in enumerate(prints)
    ]


def _given(names: Sequence[str], measures: Sequence[Floats]) -> dict[str, list[list[float]]]:
    """Return the measures by name. A task is NaN where none of its episodes gave a value."""
    found = {}
    for name, values in zip(names, measures, strict=True):
        if np.isnan(values).all():
            warnings.warn(f"No episode of the evaluation gave the measure {name}.", stacklevel=1)
        else:
            found[name] = values.tolist()
    return found


class _Noiseless:
    """An actor's noise is its only randomness, so zero noise gives its central action.

    For a `discrete` column that would be the median choice, so there it takes the likeliest.
    """

    def __init__(self, actor: Actor, discrete: Floats) -> None:
        if discrete.any() and not hasattr(actor, "mode"):
            raise UsageError(
                f"{type(actor).__name__} has no `mode(behaviour)`, so it cannot be scored "
                "greedily. Add that, or use --eval.deterministic false."
            )
        self._actor, self._discrete = actor, discrete
        self.observe = getattr(actor, "observe", None)

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        return self._actor.blank_memory(tasks, episodes)

    def __call__(
        self,
        observations: Tensor,
        noise: Tensor,
        memory: Tensor | None,
        illegal: Tensor | None = None,
    ) -> Decision:
        decision = decide(self._actor, observations, noise * 0, memory, illegal)
        if not self._discrete.any():
            return decision
        likeliest = self._actor.mode(decision.behaviour)  # type: ignore[attr-defined]
        discrete = torch.as_tensor(self._discrete > 0, device=noise.device)
        return decision._replace(actions=torch.where(discrete, likeliest, decision.actions))

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return self._actor.log_prob(behaviour, actions)

    def for_tasks(self, part: range, total: int) -> Actor:
        return _Noiseless(self._actor.for_tasks(part, total), self._discrete)
