"""Evaluate a run, or every run of a sweep, and store the results."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from metarl.api.placement import placed
from metarl.api.runs import Run, changed, on_family, opened, runnable, trained
from metarl.config.options import Layer, flatten
from metarl.core.errors import UsageError
from metarl.core.modes import own_modes
from metarl.methods.schema import replaced
from metarl.run.folder import RunFolder, runs_in
from metarl.run.result import FewShotResult

if TYPE_CHECKING:
    from metarl.api.job import Job
    from metarl.tasks.families import TaskSource

_log = logging.getLogger(__name__)


@own_modes()
def evaluate(
    run: str | PathLike[str],
    *,
    name: str | None = None,
    steps: int | None = None,
    tasks: int | Iterable[Any] | None = None,
    episodes: int | None = None,
    scored: int | None = None,
    seed: int | None = None,
    rate_decay: float | None = None,
    rate_floor: float | None = None,
    split: Literal["train", "test"] | None = None,
    family: "TaskSource | None" = None,
    env: Mapping[str, Any] | None = None,
    deterministic: bool | None = None,
    wrong_task: bool = False,
    horizon: int | None = None,
    checkpoint: int | str | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Any:
    """Return a `FewShotResult`: how the run adapts to test tasks. Defaults are the run's own.

    `tasks` is how many there are, or a list of exactly those to score. `split="train"` takes
    training tasks instead. `family` is where they come from, if not the run's own source, and
    `env` changes its arguments. `checkpoint` is "best", or an iteration that was kept.

    `wrong_task` is a control: each task is scored after adapting to another of the tasks.

    `name` stores the result for `plot`. Given a folder of runs, such as a sweep, it evaluates each
    and returns the results by the runs' paths within it.

    It runs in this process, wherever the run trained, unless `workers` or `ray` is given.
    """
    listed = _listed(tasks, split)
    changes = {
        "eval.steps": steps,
        "eval.tasks": tasks if listed is None else len(listed),
        "eval.episodes": episodes,
        "eval.scored": scored,
        "eval.rate_decay": rate_decay,
        "eval.rate_floor": rate_floor,
        "eval.deterministic": deterministic,
    }
    if not isinstance(env, Mapping | None):
        raise UsageError('`env` must map arguments to values, as in env={"g": 3}.')
    test = {"seed": seed, "split": split or "test", "listed": listed, "horizon": horizon}
    test["wrong_task"] = wrong_task
    request = _Request(
        name, changes, flatten({"env": env or {}}), test, family, checkpoint, workers, ray
    )
    path = Path(run).expanduser()
    if RunFolder(path).config.exists() or not (found := runs_in(path)):
        return request.result(run if isinstance(run, Run) else Run(path))
    return _each(request, path, found)


@dataclass(frozen=True)
class _Request:
    name: str | None
    changes: Layer
    arguments: Layer
    test: dict[str, Any]
    family: "TaskSource | None"
    checkpoint: int | str | None
    workers: int | None
    ray: str | None

    def result(self, run: Run) -> FewShotResult:
        with self.prepared(run) as (job, folder):
            if self.name is None:
                return job.keep(job.evaluate(), folder)
            return job.keep_as(job.evaluate(), folder.evaluation_file(self.name))

    @contextmanager
    def prepared(self, run: Run) -> Iterator[tuple["Job", RunFolder]]:
        """Do all that can refuse the request. No episode is run."""
        folder = trained(run.path).at(self.checkpoint)
        if self.name is not None:
            folder.evaluation_file(self.name)
            if not os.access(folder.path, os.W_OK):
                raise UsageError(f"Cannot write to {folder.path}. Evaluate it without a name.")
        settings = on_family(changed(runnable(folder), self.changes), self.family)
        settings = placed(replaced(settings, self.arguments), self.workers, self.ray)
        asked = {"seed": self.test["seed"], "batch.horizon": self.test["horizon"]}
        checked = changed(settings, asked)
        source = run._source(settings) if self.family is None else self.family

        from metarl.api.scoring import Test

        horizon = self.test["horizon"] and checked.batch.horizon
        shifted = bool(self.arguments) or self.family is not None
        split, listed, wrong_task = (self.test[key] for key in ("split", "listed", "wrong_task"))
        test = Test(checked.seed, split, listed, horizon, shifted, wrong_task)
        with opened(settings, source, test) as job:
            run._restore(folder, job)
            _ = job.evaluator
            yield job, folder


def _each(request: _Request, root: Path, paths: Sequence[Path]) -> dict[str, FewShotResult]:
    runs = {}
    for path in paths:
        if RunFolder(path).started:
            runs[path.relative_to(root).as_posix()] = Run(path)
        else:
            _log.warning("%s has no checkpoint yet, and is left out.", path)
    # One seed of each setting is tried first, so that a mistake wastes no evaluation.
    tried = {run.path.parent: name for name, run in reversed(runs.items())}
    for name, run in runs.items():
        with _about(name), ExitStack() as resources:
            trained(run.path).at(request.checkpoint)
            if len(tried) > 1 and tried[run.path.parent] == name:
                resources.enter_context(request.prepared(run))
    results = {}
    for name, run in runs.items():
        _log.info("Evaluating %s.", name)
        with _about(name):
            results[name] = request.result(run)
    return results


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {name}: {error}") from None


def _listed(tasks: Any, split: str | None) -> list[Any] | None:
    """Return the tasks, if they are given one by one and not counted."""
    if split not in (None, "train", "test"):
        raise UsageError(f"split is {split}, but must be train or test.")
    if isinstance(tasks, Number | str | None) or getattr(tasks, "ndim", 1) == 0:
        return None
    if isinstance(tasks, Mapping | set) or not isinstance(tasks, Iterable):
        raise UsageError("`tasks` is a count, or a list with an entry for each task.")
    if split is not None:
        raise UsageError("Listed tasks belong to no split. Leave out one of the two.")
    if not (listed := list(tasks)):
        raise UsageError("The list of tasks is empty.")
    return listed
