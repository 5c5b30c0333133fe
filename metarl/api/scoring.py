"""The evaluators of a job: which tasks each scores, and in which environments."""

import dataclasses
import logging
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.methods.build import Built
from metarl.methods.memory import require_memory
from metarl.methods.schema import replaced
from metarl.run import task_values
from metarl.run.few_shot import Evaluator
from metarl.run.folder import BEST
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.guard import reported
from metarl.sampling.gymnasium_notes import certain_limit
from metarl.tasks.splits import pool_of, validation_tasks

_EXAMPLES = 16

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Test:
    """Where an evaluation departs from the run's own, beyond its settings."""

    seed: int | None = None
    split: Literal["train", "test"] = "test"
    listed: Sequence[Task] | None = None
    horizon: int | None = None
    """Only the evaluation's episodes get it. The learner is built as it was trained."""
    shifted: bool = False
    """Whether the family or its arguments are other than training's."""
    wrong_task: bool = False


class Scoring:
    """`open_sampler` gives environments that training does not use."""

    def __init__(
        self,
        settings: Settings,
        built: Built,
        test: Test,
        open_sampler: Callable[[Settings], EpisodeSampler],
    ) -> None:
        if test.horizon is not None:
            settings = replaced(settings, {"batch.horizon": test.horizon})
        self._settings, self._built, self._test = settings, built, test
        self._open_sampler = open_sampler
        self.seed = settings.seed if test.seed is None else test.seed
        self.own_tasks: Sequence[Task] | None = getattr(built.learner, "own_tasks", None)
        """Where each task has parameters of its own: those tasks."""

    @cached_property
    def evaluator(self) -> Evaluator:
        settings, test, driver = self._settings, self._test, self._built.sampler.driver
        require_memory(settings, driver.family, "evaluation")
        sampler, options = self._open_sampler(settings), settings.eval
        if test.horizon and test.horizon > (limit := certain_limit(sampler.family) or test.horizon):
            raise UsageError(
                f"The horizon is {test.horizon}, but the environment ends episodes after {limit} "
                "steps. Raise its own limit, as with --env.max_episode_steps for a Gymnasium id."
            )
        seed, fixed, split = Seed(self.seed).child("evaluation"), self.own_tasks, "test"
        if test.shifted and (pool := pool_of(sampler.family)) is not None:
            pool.keep_trained(driver.trained)
        if test.shifted and fixed is not None:
            _log.warning("Each expert is scored on its own task, whichever the family now draws.")
        if test.listed is not None:
            fixed, split = self._listed(sampler, test.listed), "listed"
        elif test.split == "train" and fixed is None:
            fixed, split = self._training_tasks(sampler, seed.child("training tasks")), "train"
        return Evaluator(
            sampler,
            seed,
            steps=options.steps,
            tasks=options.tasks,
            episodes=options.episodes,
            chunk=settings.batch.chunk,
            deterministic=options.deterministic,
            fixed=fixed,
            scored=options.scored,
            trained=driver.trained,
            split=split,
            shifted=test.shifted,
            wrong_task=test.wrong_task,
        )

    @cached_property
    def validator(self) -> Evaluator:
        """Scores as `evaluator` does, on other tasks and with other noise."""
        family, count = self.evaluator.sampler.family, self._settings.checkpoint.validation_tasks
        seed, tasks = Seed(self._settings.seed).child("validation"), self.own_tasks
        if tasks is None and family.has_tasks:
            tasks = validation_tasks(family, count, seed.rng(), self.evaluator.test_tasks())
            if not tasks:
                _log.warning(
                    "Every task is a test task, so validation uses those too, with other episodes."
                )
        return dataclasses.replace(self.evaluator, seed=seed, tasks=count, fixed=tasks or None)

    def conditions(self, family: str, checkpoint: int | str | None) -> dict[str, Any]:
        """Return what a result depends on, beside the policy and its own budget."""
        evaluator = self.evaluator
        found = {
            "family": family,
            "env": task_values.plain(self._settings.env.model_extra or {}),
            "split": evaluator.split,
            "deterministic": evaluator.deterministic,
            "horizon": evaluator.sampler.horizon,
            "checkpoint": "last" if checkpoint is None else checkpoint,
        }
        if checkpoint == BEST:
            keeping = self._settings.checkpoint
            found["validation"] = {
                "every": keeping.validate_every,
                "tasks": keeping.validation_tasks,
            }
        if evaluator.wrong_task:
            found["wrong_task"] = True
        if evaluator.split == "listed":
            text = ascii(task_values.plain(evaluator.fixed))
            found["listed"] = f"{zlib.crc32(text.encode()):08x}"
        return found

    def fixed_tasks(self) -> Sequence[Task] | None:
        """Return the tasks that the learner keeps to, if it has such a set of its own."""
        learner = self._built.learner
        return (
            list(learner.fixed_tasks())
            if hasattr(learner, "fixed_tasks")
            else self._built.fixed_tasks
        )

    def _listed(self, sampler: EpisodeSampler, tasks: Sequence[Task]) -> list[Task]:
        if not sampler.family.has_tasks:
            raise UsageError("This environment has no tasks to list. Give `tasks` as a count.")
        if self.own_tasks is not None:
            raise UsageError("This run holds an expert for each of its own tasks, and no others.")
        with reported("The environment's sample_test_tasks"):
            examples = sampler.family.sample_test_tasks(2, Seed(0).rng())
            examples = [*examples, *sampler.family.sample_tasks(_EXAMPLES, Seed(0).rng())]
        return [task_values.like(examples, task, f"tasks[{i}]") for i, task in enumerate(tasks)]

    def _training_tasks(self, sampler: EpisodeSampler, seed: Seed) -> Sequence[Task]:
        """The run's fixed tasks, if it has any. Else draws like those that it trained on."""
        count = self._settings.eval.tasks
        if (own := self.fixed_tasks()) is not None:
            return own[:count]
        if (pool := pool_of(sampler.family)) is not None and pool.tasks:
            return pool.tasks[:count]
        with reported("The environment's sample_tasks"):
            return list(sampler.family.sample_tasks(count, seed.rng()))
