"""What the `cog` blocks of the manual call to write a table from `metarl/results/`."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean

from metarl.run.studies import Row, StoredRun, StoredStudy
from study import plus_minus, return_after

Value = Callable[[StoredRun], float]
Columns = Mapping[str, Callable[[Row], str]]
"""By title, how to write a row's cell."""


def rows(study: str, *labels: str) -> dict[str, Row]:
    """Return those rows of a study, or all, by their names in the table."""
    found = {row.label: row for row in StoredStudy.read(study).rows}
    return {f"`{label}`": found[label] for label in labels or found}


def row(study: str, label: str) -> Row:
    return rows(study, label)[f"`{label}`"]


def each_seed(of: Row) -> dict[str, Row]:
    """Return a row of its own for each seed."""
    return {f"Seed {run.seed}": of.model_copy(update={"runs": [run]}) for run in of.runs}


def at(step: int, evaluation: str = "final", measure: str = "return") -> Value:
    return lambda run: run.evaluations[evaluation].means[measure][step]


def trial(evaluation: str) -> Value:
    """Return the reward of a whole trial."""

    def find(run: StoredRun) -> float:
        found = run.evaluations[evaluation]
        if found.conditions["deterministic"]:
            raise ValueError("Episodes that are scored without noise do not make up one trial.")
        return found.total.mean if found.total else sum(found.means["return"])

    return find


total = trial("final")


def reached(level: float, axis: str) -> Value:
    """Return the `axis` of the first stored point at which training's step 1 is `level` or more."""

    def find(run: StoredRun) -> float:
        points = zip(run.curves[axis], run.curves["return/step_1"], strict=True)
        return next((x or 0 for x, y in points if y is not None and y >= level), math.inf)

    return find


def tested_after(env_steps: int) -> Value:
    return lambda run: return_after(env_steps, run.record(""))


def figure(of: Row, value: Value, digits: int = 1) -> str:
    """Return the mean over seeds."""
    return f"{fmean(map(value, of.runs)):,.{digits}f}"


def mean(title: str, value: Value, digits: int = 2) -> Columns:
    return {title: lambda of: plus_minus([value(run) for run in of.runs], digits)}


def steps(*numbers: int, title: str = "Step {}", digits: int = 2) -> Columns:
    return {k: x for n in numbers for k, x in mean(title.format(n), at(n), digits).items()}


def each(title: str, value: Value, digits: int = 2) -> Columns:
    """Every seed's own value."""
    return {title: lambda of: ", ".join(f"{value(run):.{digits}f}" for run in of.runs)}


def gain(title: str, step: int, evaluation: str = "final", digits: int = 1) -> Columns:
    """Each seed's gain over step 0, and half of its paired 95% interval over tasks."""

    def one(run: StoredRun) -> str:
        found = run.evaluations[evaluation]
        change = found.means["return"][step] - found.means["return"][0]
        return f"{change:.{digits}f} ± {found.gain_margin[step]:.{digits}f}"

    return {title: lambda of: ", ".join(map(one, of.runs))}


ENV_STEPS: Columns = {"Env steps": lambda of: figure(of, lambda run: run.env_steps, 0)}
MINUTES: Columns = {"Minutes": lambda of: figure(of, lambda run: run.minutes)}


def table(named: Mapping[str, Row], *columns: Columns, more: tuple[str, ...] = ()) -> None:
    """Print a table, and then the lines `more`. A cell is empty where a row has no such value."""

    def cell(write: Callable[[Row], str], of: Row) -> str:
        try:
            return write(of)
        except LookupError:
            return ""

    every = {title: write for some in columns for title, write in some.items()}
    cells = {name: [cell(write, of) for write in every.values()] for name, of in named.items()}
    for title, column in zip(every, zip(*cells.values(), strict=True), strict=True):
        if not any(column):
            raise ValueError(f"No row has a value for {title}.")
    lines = [" | ".join([name, *values]) for name, values in cells.items()]
    show(" | ".join(["", *every]), *lines, *more)


def show(header: str, *lines: str) -> None:
    rule = "|---" * (header.count("|") + 1) + "|"
    print("", f"| {header} |".replace("|  |", "| |"), rule, sep="\n")
    print(*(f"| {line} |" for line in lines), "", sep="\n")


def references(study: str) -> None:
    print(f"\n{StoredStudy.read(study).references}\n")


def reference(study: str, name: str) -> str:
    """Return the last cell of the first row of a study's references whose name starts so."""
    lines = StoredStudy.read(study).references.splitlines()
    return next(line for line in lines if line.startswith(f"| {name}")).split("|")[-2].strip()
