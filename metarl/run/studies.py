"""The results that come with the package: a small file for each study, in `metarl/results/`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from metarl.run.folder import FINAL, write_text
from metarl.run.groups import Curve, Group, Record, Score
from metarl.run.result import Estimate

FOLDER = Path(__file__).parents[1] / "results"

_LIST_OF_NUMBERS = re.compile(r"\[(?:\n +(?:[-+.\de]+|null),?)+\n +\]")


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Evaluation(_Stored):
    """A `FewShotResult` without each task's own scores. Lists have an entry for each step."""

    tasks: int
    episodes: int
    held_out: bool
    conditions: dict[str, Any]
    means: dict[str, list[float]]
    """The return, then the success rate and the family's measures, if there are any."""
    margin: list[float]
    """Half of the return's 95% interval over tasks."""
    gain_margin: list[float]
    """The same for the gain over step 0, paired by task."""
    total: Estimate | None = None


class StoredRun(_Stored):
    seed: int
    commit: str
    env_steps: int
    minutes: float
    curves: dict[str, list[float | None]]
    """`env_steps`, `minutes` and training's metrics, each averaged over the same stretches."""
    evaluations: dict[str, Evaluation]
    extra: Any = None
    """Whatever else the study's figure needs."""

    def record(self, name: str) -> Record:
        """Return the curves as the lines of a run's log."""
        seconds = np.diff(np.array(self.curves.get("minutes", []), float), prepend=0) * 60
        lines = [
            {key: value for key, curve in self.curves.items() if (value := curve[i]) is not None}
            | {"time/iteration": float(taken)}
            for i, taken in enumerate(seconds)
        ]
        return Record(f"{name}/seed-{self.seed}", self.seed, lines, None)


class Row(_Stored):
    """The seeds of one setting."""

    label: str
    settings: dict[str, Any]
    """All that bear on the result, by dotted name, apart from the seed."""
    runs: list[StoredRun]


class StoredStudy(_Stored):
    format: Literal[1] = 1
    name: str
    """The script and its study, such as `navigation/methods`."""
    baselines: bool
    """Whether `plot --shipped all` draws its rows."""
    references: str = ""
    """A Markdown table of the methods that need no training."""
    rows: list[Row]

    @classmethod
    def read(cls, name: str) -> "StoredStudy":
        content = json.loads(path_of(name).read_bytes())
        shared = content.pop("settings")
        rows = [row | {"settings": shared | row["settings"]} for row in content["rows"]]
        return cls.model_validate(content | {"rows": rows})

    def write(self) -> None:
        """Settings that all the rows share stand once, and each list of numbers on one line."""
        content = self.model_dump(mode="json", exclude_none=True)
        rows = content.pop("rows")
        first, *others = (row["settings"].items() for row in rows)
        content["settings"] = dict(x for x in first if all(x in other for other in others))
        for row in rows:
            own = row["settings"].items()
            row["settings"] = {key: x for key, x in own if key not in content["settings"]}
        text = json.dumps(content | {"rows": rows}, indent=1)
        text = _LIST_OF_NUMBERS.sub(lambda found: "".join(found[0].split()), text)
        path_of(self.name).parent.mkdir(parents=True, exist_ok=True)
        write_text(path_of(self.name), text + "\n")

    def group(self, row: Row, label: str | None = None) -> "StoredGroup":
        records = [run.record(f"{self.name}/{row.label}") for run in row.runs]
        return StoredGroup(label or row.label, row.settings["tasks"], records, row)


@dataclass(frozen=True)
class StoredGroup(Group):
    """A row, as figures and tables take it."""

    row: Row

    def learning(self, metric: str | None, against: str = "steps", smooth: int = 1) -> Curve | None:
        """Each point already averages many iterations, so none is smoothed again."""
        return super().learning(metric, against)

    def scores(self) -> Iterator[Score]:
        runs = self.row.runs
        yield Score("env_steps", [run.env_steps for run in runs])
        yield Score("minutes", [run.minutes for run in runs])
        finals = [run.evaluations[FINAL] for run in runs]
        for measure in finals[0].means:
            for step, values in enumerate(zip(*(x.means[measure] for x in finals), strict=True)):
                yield Score(measure, values, step, step * finals[0].episodes)
        if totals := [final.total.mean for final in finals if final.total]:
            yield Score("total", totals)


def path_of(name: str) -> Path:
    return FOLDER / f"{name}.json"


def names() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.json"))
