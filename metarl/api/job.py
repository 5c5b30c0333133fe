"""One process's work on a run: its learner and its evaluator."""

import dataclasses
import logging
import zlib
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from metarl.api import identity, workers
from metarl.api.code import environment_digest, files_of
from metarl.api.placement import check_placement
from metarl.api.scoring import Scoring, Test
from metarl.config.references import is_moved, is_unnamed, short_name
from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.core.protocols import FewShot
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.methods.build import build, check_family, warn_of_no_effect
from metarl.methods.component import gathered
from metarl.methods.memory import require_memory
from metarl.methods.method import parts
from metarl.methods.networks import with_encoder_settled
from metarl.methods.resolve import changed_names, method_of
from metarl.methods.samplers import SamplerRecipe
from metarl.methods.schedule_length import refuse_zero_rate
from metarl.run import provenance
from metarl.run.checkpoint import Checkpoint
from metarl.run.few_shot import Evaluator
from metarl.run.folder import RunFolder, set_aside, write_text, writing
from metarl.run.result import FewShotResult
from metarl.run.tensorboard_tracker import require_tensorboard
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.gymnasium_notes import certain_limit
from metarl.sampling.task_record import UNKNOWN
from metarl.tasks import sources
from metarl.tasks.arguments import with_arguments
from metarl.tasks.families import TaskSource
from metarl.tasks.preflight import warn_of_environment
from metarl.tasks.splits import pool_of, require_same_tasks, require_whole_pool

_log = logging.getLogger(__name__)


class Job:
    """A learner with its settings. `resources` closes its environments and workers."""

    def __init__(
        self,
        settings: Settings,
        source: TaskSource,
        resources: ExitStack,
        test: Test | None = None,
        training: bool = False,
        new: bool = False,
    ) -> None:
        """A job for `training` is checked for it first. A `new` run is told of idle settings."""
        self.settings, self.method = settings, method_of(settings)
        self.iteration = 0
        self.saved_callbacks: dict[str, Any] = {}
        self._source, self._resources = with_arguments(source, settings.env.model_extra), resources
        self.source = source
        self._checkpoint: int | str | None = None
        self.algorithm = settings.algorithm + self.method.describe(settings)
        self._tasks = sources.record(source)
        name = short_name(settings.algorithm) + self.method.describe(settings)
        tasks = sources.call_text(short_name(self._tasks), (), settings.env.model_extra or {})
        self.title = f"{name}{' (oracle)' * settings.oracle} on {tasks}"
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise UsageError("This torch sees no CUDA device. Use --device cpu.")
        if training:
            check_placement(settings)
        self._changed = changed_names(settings) if new else []

        self.pool = workers.open_pool(settings, resources) if settings.has_workers else None
        self._sampler = self._open_sampler(settings)
        self.family = self._sampler.family
        settings = self.settings = with_encoder_settled(settings, self.family, new)
        check_family(settings, self.family)
        if training:
            self._require_memory()
        if self.pool is not None:
            workers.send_code(settings, self.method)
        self.built = build(settings, self._sampler, self._changed)
        self.learner = self.built.learner
        if training and (pool := pool_of(self.family)) is not None:
            require_whole_pool(pool, settings.train_tasks)
            self.built.sampler.driver.trained.add(pool.tasks)
        beside = partial(self._open_sampler, beside=self._sampler)
        self.scoring = Scoring(settings, self.built, test or Test(), beside)
        if settings.worker.update:
            self.learner = self.method.distribute(self.learner, settings)
        self._identity = identity.describe(settings, self.family, self.built)
        self._warn_of_idle_settings()
        for part in parts(self.method, settings) if new else ():
            for message in gathered(part, "cautions", settings):
                _log.warning("%s", message)

    def about(self) -> dict[str, Any]:
        """Return what a checkpoint holds beside the learner's state."""
        own_tasks = getattr(self.learner, "own_tasks", None)
        trained = self.built.sampler.driver.trained.state_dict()
        return self._identity | {"trained_tasks": trained, "own_tasks": own_tasks}

    def restore(self, folder: RunFolder, any_tasks: bool = False) -> int:
        """Load the folder's checkpoint, and return its iteration."""
        saved, tasks = Checkpoint.load(folder.checkpoint), self.settings.tasks
        other_tasks = saved.tasks != tasks and not is_moved(saved.tasks, tasks)
        if not _is_same_method(saved.algorithm, self.algorithm) or (other_tasks and not any_tasks):
            raise UsageError(
                f"The checkpoint in {folder.path} is from {saved.algorithm} on {saved.tasks}, "
                f"but {folder.config.name} names {self.algorithm} on {tasks}. "
                "Restore the file; if only the environment's file has moved, use --family."
            )
        if other_tasks:
            _log.warning("The checkpoint was trained on %s, not %s.", saved.tasks, tasks)
        unfit = f"The checkpoint in {folder.path} does not fit its settings and tasks"
        changes = list(identity.differences(saved.about, self._identity, any_tasks))
        if fault := identity.misfit(saved.about, self._identity):
            raise UsageError(" ".join([f"{unfit}.", fault, *changes]))
        if saved.iteration or "trained_tasks" in saved.about:
            self.built.sampler.driver.trained.load_state_dict(saved.about.get("trained_tasks"))
        try:
            self.learner.load_state_dict(saved.learner)
        except (KeyError, ValueError, RuntimeError) as error:
            raise UsageError(f"{unfit}: {error}") from error
        for change in changes:
            _log.warning("%s", change)
        if any_tasks:  # training says so itself
            provenance.warn_of_changes(folder, files_of(self), "The new code is used")
            self.scoring.own_tasks = saved.about.get("own_tasks") or self.scoring.own_tasks
        self.iteration, self.saved_callbacks = saved.iteration, dict(saved.callbacks)
        self._checkpoint = folder.chosen
        return saved.iteration

    def prepare(self, try_environment: bool = True) -> None:
        """Raise now whatever would refuse the run later, before anything is written."""
        refuse_zero_rate(self.settings, self.built.annealing)
        if hasattr(self.learner, "prepare"):
            self.learner.prepare()
        if (pool := pool_of(self.family)) is not None:
            require_same_tasks(pool, self.scoring.fixed_tasks())
        if self.settings.tensorboard:
            require_tensorboard()
        if self.settings.eval.final or self.settings.eval.every:
            _ = self.evaluator
        if self.settings.checkpoint.validate_every:
            _ = self.scoring.validator
        workers.start(self._sampler, self.settings)
        if try_environment:
            warn_of_environment(self.settings, self._source, self._sampler.driver)

    def few_shot(self, seed: int | None = None) -> FewShot[Any]:
        """Return how the present parameters adapt. `seed` is by default the evaluation's."""
        options, own = self.settings.eval, Seed(self.scoring.seed if seed is None else seed)
        steps = self.settings.inner.steps
        return self.learner.few_shot(Schedule(options.rate_decay, options.rate_floor, steps, own))

    def evaluate(self) -> FewShotResult:
        """Measure adaptation from the learner's current parameters."""
        options, trained = self.settings.eval, self.built.sampler.driver.trained
        if self.iteration and self.family.has_tasks and trained.is_empty():
            trained.add_fingerprints([UNKNOWN])  # the learner drew its tasks past the driver
        about = {
            "algorithm": self.settings.algorithm,
            "tasks": self._tasks,
            "iteration": self.iteration,
            "seed": self.scoring.seed,
            "rate_decay": options.rate_decay,
            "rate_floor": options.rate_floor,
        }
        conditions = self.scoring.conditions(self._tasks, self._checkpoint)
        if digest := environment_digest(self):
            conditions["code"] = digest
        result = self.evaluator(self.few_shot())
        return dataclasses.replace(result, run=about, conditions=conditions)

    def keep(self, result: FewShotResult, folder: RunFolder) -> FewShotResult:
        """Store an extra evaluation beside training's own, if the folder can be written to."""
        digest = zlib.crc32(result.to_json().encode())
        stem = folder.evaluations / f"iteration-{self.iteration}-{digest:08x}"
        try:
            folder.evaluations.mkdir(exist_ok=True)
            return self.store(result, stem.with_suffix(".json"), stem.with_suffix(".png"))
        except OSError as error:
            _log.warning("No plot was written to %s: %s.", folder.path, error.strerror)
            return result

    def keep_as(self, result: FewShotResult, file: Path) -> FewShotResult:
        """Store a named evaluation. Another that had the name is set aside."""
        with writing(file.parent):
            file.parent.mkdir(exist_ok=True)
        if file.exists() and file.read_bytes().strip() != result.to_json().encode():
            _log.warning("It replaces %s, which is kept as %s.", file.stem, set_aside(file))
        return self.store(result, file, file.with_suffix(".png"))

    def store(self, result: FewShotResult, numbers: Path, plot: Path) -> FewShotResult:
        from metarl.run.plots import save_adaptation_plot

        write_text(numbers, result.to_json() + "\n")
        save_adaptation_plot(result, self.title, plot)
        return dataclasses.replace(result, plot=plot)

    @property
    def evaluator(self) -> Evaluator:
        return self.scoring.evaluator

    def _open_sampler(
        self, settings: Settings, beside: EpisodeSampler | None = None
    ) -> EpisodeSampler:
        recipe = SamplerRecipe.of(settings)
        sampler = recipe.open(self._source, self._resources, beside)
        if self.pool is None:
            return sampler
        return workers.pooled(sampler, self.pool, recipe, self._source)

    def _require_memory(self) -> None:
        settings = self.settings
        if settings.iterations and not (settings.ray and settings.worker.update):
            require_memory(settings, self.family, "training")
        if settings.eval.final or settings.eval.every or settings.checkpoint.validate_every:
            require_memory(settings, self.family, "evaluation")

    def _warn_of_idle_settings(self) -> None:
        """The method answers for what it reads. These are read by the run itself."""
        self.built.unread.warn()
        settings, family = self.settings, self.family
        for name in self._changed:
            if name.startswith("worker.") and not settings.has_workers:
                warn_of_no_effect(name, "it needs --workers or --ray")
            if name.startswith("eval.rate_") and (
                self.method.kind == "context" or not family.has_tasks
            ):
                warn_of_no_effect(name, "no parameters are adapted to a task")
        driver = self._sampler.driver
        if "simulator.copies" in self._changed and driver.turns is None:
            warn_of_no_effect("simulator.copies", "a Family makes its own environments")
        if settings.simulator.overlap and settings.batch.segment:
            warn_of_no_effect("simulator.overlap", "segments are collected as one batch")
        if "simulator.action_mask" in self._changed and not driver.masks.width:
            warn_of_no_effect("simulator.action_mask", "no action is discrete")
        keeping = settings.checkpoint
        if "checkpoint.validation_tasks" in self._changed and not keeping.validate_every:
            warn_of_no_effect("checkpoint.validation_tasks", "it needs checkpoint.validate_every")
        for name in {"checkpoint.keep_every", "checkpoint.validate_every"} & {*self._changed}:
            if getattr(keeping, name.removeprefix("checkpoint.")) > settings.iterations:
                warn_of_no_effect(name, f"it has only {settings.iterations} iterations")
        limit = certain_limit(family) if "batch.horizon" in self._changed else None
        if limit is not None and limit < (settings.batch.horizon or 0):
            warn_of_no_effect("batch.horizon", f"the environment ends episodes after {limit} steps")


def _is_same_method(saved: str, now: str) -> bool:
    """A class may have moved to another file, or from a notebook into one."""
    located = all(":" in name or is_unnamed(name) for name in (saved, now))
    return saved == now or (
        located and len({short_name(x).partition("#")[0] for x in (saved, now)}) == 1
    )
