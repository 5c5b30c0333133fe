"""What a few-shot evaluation found, as plain numbers, a table and JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from metarl.core.errors import UsageError

FORMAT = 1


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
    has_tasks: bool
    held_out: bool
    """False where the test tasks repeat training tasks."""
    run: dict[str, Any] = field(default_factory=dict)
    """What was evaluated, and how: algorithm, tasks, iteration, seed and rate schedule."""
    plot: Path | None = field(default=None, compare=False)
    """Where the figure is, if one was written."""

    @property
    def tasks(self) -> int:
        return len(self.task_returns[0])

    @property
    def caption(self) -> str:
        """What the means are taken over."""
        if not self.has_tasks:
            return _counted(self.tasks * self.episodes, "episode")
        tasks = _counted(self.tasks, "held-out task" if self.held_out else "task")
        note = "" if self.held_out else "; as in training, with no held-out tasks"
        return f"{tasks}, {_counted(self.episodes, 'episode')} per task and step{note}"

    def metrics(self) -> dict[str, float]:
        """Return the means under the names that the log uses."""
        curves = {"return": self.returns, "success": self.success or []}
        return {
            f"eval/{name}/step_{step}": value
            for name, curve in curves.items()
            for step, value in enumerate(curve)
        }

    def to_json(self) -> str:
        """Return one JSON object, without `success` where the family has none."""
        content = {"format": FORMAT, "tasks": self.tasks, **asdict(self), "plot": None}
        return json.dumps({name: value for name, value in content.items() if value is not None})

    @classmethod
    def read(cls, path: Path, plot: Path | None = None) -> "FewShotResult":
        """Read what `to_json` wrote."""
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            del content["tasks"]
            if content.pop("format") <= FORMAT:
                return cls(success=content.pop("success", None), plot=plot, **content)
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged. `metarl resume` writes it again.") from None
        raise UsageError(f"{path} was written by a later version of metarl.")

    def __str__(self) -> str:
        columns = {
            "step": [str(step) for step in range(len(self.returns))],
            "return": [f"{value:.2f}" for value in self.returns],
        }
        if self.tasks > 1:
            bounds = zip(self.low, self.high, strict=True)
            columns["95% interval"] = [f"[{low:.2f}, {high:.2f}]" for low, high in bounds]
        if self.success is not None:
            columns["success"] = [f"{value:.1%}" for value in self.success]
        cells = [[header, *values] for header, values in columns.items()]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        rows = ["   ".join(row) for row in zip(*padded, strict=True)]
        return "\n".join([f"Mean over {self.caption}", *rows])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
