"""What a few-shot evaluation found, as plain numbers, a table and JSON."""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from metarl.core.errors import UsageError

FORMAT = 1

_DERIVED = ("tasks", "experience", "gain", "total")
"""Properties that the JSON also holds, for its readers' convenience."""


class Estimate(NamedTuple):
    """A mean over tasks, with Student's 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        from scipy.special import stdtrit

        mean, n = statistics.fmean(values), len(values)
        variance = math.fsum((value - mean) ** 2 for value in values) / max(n - 1, 1)
        margin = float(stdtrit(n - 1, 0.975)) * math.sqrt(variance / n) if n > 1 else 0.0
        return cls(mean, mean - margin, mean + margin)

    def __str__(self) -> str:
        return f"{self.mean:.2f} [{self.low:.2f}, {self.high:.2f}]"


@dataclass(frozen=True)
class FewShotResult:
    """Undiscounted returns after 0 to K adaptation steps. Printing it gives the table."""

    returns: list[float]
    """The mean over tasks at each step."""
    low: list[float]
    high: list[float]
    """The mean's 95% interval over tasks. One task gives none, so both equal the mean."""
    success: list[float] | None
    """The share of episodes that succeeded, where the family defines success."""
    task_returns: list[list[float]] = field(repr=False)
    """Each task's mean return, `[step][task]`."""
    episodes: int
    """Episodes per task that each step adapted on."""
    has_tasks: bool
    held_out: bool
    """Whether the test tasks were compared with training's, and none was among them."""
    scored: int | None = None
    """Episodes per task and step that were scored, where those were separate ones."""
    trials: bool = False
    """Whether the family's results are quoted as `total`."""
    measures: dict[str, list[list[float]]] = field(default_factory=dict, repr=False)
    """What the family measures beside the return, by name, `[step][task]`. It is NaN, and null in
    JSON, for a task whose episodes gave no value."""
    run: dict[str, Any] = field(default_factory=dict)
    """What was evaluated, and how: algorithm, tasks, iteration, seed and rate schedule."""
    plot: Path | None = field(default=None, compare=False)
    """Where the figure is, if one was written."""
    repeated: int | None = None
    """How many of the test tasks were found among training's, if any were."""
    checked: bool | None = None
    """False where the test tasks could not be compared with training's."""
    distinct: int | None = None
    """How many different tasks there were, if some held-out ones were scored more than once."""
    task_values: list[Any] | None = field(default=None, repr=False)
    """The tasks that were scored, in order, in JSON's types. Older evaluations lack them."""
    conditions: dict[str, Any] | None = field(default=None, repr=False)
    """What the scores depend on beside the policy, in JSON's types: the family, its arguments,
    the split, noise, horizon, episodes and checkpoint. `plot` reports any that differ between
    evaluations of one name. Older evaluations lack them."""

    @property
    def tasks(self) -> int:
        return len(self.task_returns[0])

    @property
    def experience(self) -> list[int]:
        """Episodes of the new task that were adapted on before each step: any method's axis."""
        return [step * self.episodes for step in range(len(self.returns))]

    @property
    def gain(self) -> list[Estimate]:
        """Each step's return minus the first, paired by task."""
        first = self.task_returns[0]
        return [
            Estimate.of([after - before for before, after in zip(first, row, strict=True)])
            for row in self.task_returns
        ]

    @property
    def total(self) -> Estimate | None:
        """The reward of a whole trial, the last step's episodes included, if that is quoted."""
        if not self.trials:
            return None
        return Estimate.of([self.episodes * sum(t) for t in zip(*self.task_returns, strict=True)])

    @property
    def caption(self) -> str:
        """What the means are taken over."""
        episodes = self.scored or self.episodes
        if not self.has_tasks:
            return counted(self.tasks * episodes, "episode")
        tasks = counted(self.tasks, "held-out task" if self.held_out else "task")
        if self.distinct:
            tasks = f"{self.tasks} draws of {counted(self.distinct, 'held-out task')}"
        note = "" if self.held_out else "; as in training, with no held-out tasks"
        if (self.conditions or {}).get("split") == "train":
            known = self.repeated == self.tasks
            tasks = counted(self.tasks, "training task" if known else "task")
            note = "" if known else "; drawn as in training"
        elif self.repeated:
            note = f"; {self.repeated} of the tasks also came up in training"
        elif self.checked is False:
            note = "; not compared with the training tasks"
        if (self.conditions or {}).get("wrong_task"):
            note += "; each after adapting to another task"
        return f"{tasks}, {counted(episodes, 'episode')} per task and step{note}"

    def metrics(self) -> dict[str, float]:
        """Return the means under the names that the log uses."""
        curves = {"return": self.returns, "success": self.success or [], **self.mean_measures()}
        means = {
            f"eval/{name}/step_{step}": value
            for name, curve in curves.items()
            for step, value in enumerate(curve)
        }
        return means if (total := self.total) is None else means | {"eval/total": total.mean}

    def to_json(self) -> str:
        """Return one JSON object, without `success` where the family has none."""
        total = self.total
        content = {"format": FORMAT, "tasks": self.tasks, **asdict(self), "plot": None} | {
            "measures": _each_value(self.measures, lambda x: None if math.isnan(x) else x),
            "experience": self.experience,
            "gain": [estimate._asdict() for estimate in self.gain],
            "total": None if total is None else total._asdict(),
        }
        return json.dumps({name: value for name, value in content.items() if value is not None})

    @classmethod
    def read(cls, path: Path, plot: Path | None = None) -> "FewShotResult":
        """Read what `to_json` wrote."""
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            content = {name: value for name, value in content.items() if name not in _DERIVED}
            if content.pop("format") <= FORMAT:
                stored = content.get("measures", {})
                content["measures"] = _each_value(stored, lambda x: math.nan if x is None else x)
                return cls(success=content.pop("success", None), plot=plot, **content)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{path} is damaged. `metarl resume` writes it again.") from None
        raise UsageError(f"{path} was written by a later version of metarl.")

    def columns(self) -> dict[str, list[str]]:
        """Return the table's cells by title."""
        columns = {
            "step": [str(step) for step in range(len(self.returns))],
            "episodes seen": [str(count) for count in self.experience],
            "return": [f"{value:.2f}" for value in self.returns],
        }
        if len(self.returns) == 1:
            del columns["episodes seen"]
        if self.tasks > 1:
            bounds = zip(self.low, self.high, strict=True)
            columns["95% interval"] = [f"[{low:.2f}, {high:.2f}]" for low, high in bounds]
            if len(self.returns) > 1:
                columns["gain, paired"] = ["", *map(str, self.gain[1:])]
        for name, curve in self.mean_measures().items():
            columns[name] = [f"{value:.2f}" for value in curve]
        if self.success is not None:
            columns["success"] = [f"{value:.1%}" for value in self.success]
        return columns

    @property
    def footnote(self) -> str:
        """The line below the table, if there is one."""
        if (total := self.total) is None:
            return ""
        return f"Total reward in {counted(len(self.returns) * self.episodes, 'episode')}: {total}"

    def __str__(self) -> str:
        cells = [[header, *values] for header, values in self.columns().items()]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        rows = ["   ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join(filter(None, [f"Mean over {self.caption}", *rows, self.footnote]))

    def _repr_html_(self) -> str:
        from metarl.run.display import result_html

        return result_html(self)

    def mean_measures(self) -> dict[str, list[float]]:
        """Return each measure at each step: its mean over the tasks that gave a value."""
        return {name: list(map(_mean_of_given, rows)) for name, rows in self.measures.items()}


def _each_value(measures: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: [list(map(change, row)) for row in rows] for name, rows in measures.items()}


def _mean_of_given(values: Sequence[float]) -> float:
    return statistics.fmean([x for x in values if not math.isnan(x)] or [math.nan])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
