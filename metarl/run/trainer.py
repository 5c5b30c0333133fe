"""The one training loop. It knows a `Learner`, and owns the log and the checkpoints."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from metarl.core.protocols import Learner, Metrics
from metarl.run.checkpoint import Checkpoint
from metarl.run.folder import RunFolder
from metarl.run.interrupts import Interrupted, deferred_signals
from metarl.run.metrics_log import MetricsLog


class Tracker(Protocol):
    """A service that gets a copy of the run's results."""

    def log(self, metrics: Mapping[str, float]) -> None: ...

    def log_evaluation(self, metrics: Mapping[str, float], plot: Path) -> None: ...


@dataclass
class Trainer:
    """Takes a learner from `iteration` onwards."""

    learner: Learner
    folder: RunFolder
    algorithm: str
    tasks: str
    iteration: int = 0
    checkpoint_every: int = 10
    evaluate_every: int = 0
    evaluate: Callable[[], Metrics] = dict
    env_steps: float = math.inf
    """Stop sooner, after the iteration that reaches this many environment steps."""

    def run(self, total: int, listeners: Sequence[Callable[[Metrics], None]] = ()) -> None:
        """Train up to iteration `total`. A signal raises `Interrupted`, after a checkpoint."""
        log = MetricsLog(self.folder.metrics)
        log.truncate(self.iteration)
        first, spent = self.iteration, log.env_steps()
        with deferred_signals() as stop:
            while self.iteration < total and spent < self.env_steps and stop.signal_number is None:
                metrics = self._iterate()
                spent = int(metrics["env_steps"])
                log.append(metrics)
                if self.iteration % self.checkpoint_every == 0:
                    self.save()
                for listener in listeners:
                    listener(metrics)
            if self.iteration > first and self.iteration % self.checkpoint_every != 0:
                self.save()
        if stop.signal_number is not None:
            message = f"Stopped and saved at iteration {self.iteration} of {total}."
            raise Interrupted(message, stop.signal_number)

    def save(self) -> None:
        """Write a checkpoint of the current iteration."""
        MetricsLog(self.folder.metrics).sync()
        state = self.learner.state_dict()
        Checkpoint(self.algorithm, self.tasks, self.iteration, state).save(self.folder.checkpoint)

    def _iterate(self) -> Metrics:
        started = time.perf_counter()
        metrics = {"iteration": self.iteration + 1, **self.learner.iterate()}
        trained = time.perf_counter()
        metrics["time/iteration"] = trained - started
        self.iteration += 1
        if self.evaluate_every and self.iteration % self.evaluate_every == 0:
            metrics |= self.evaluate()
            metrics["time/evaluation"] = time.perf_counter() - trained
        return metrics
