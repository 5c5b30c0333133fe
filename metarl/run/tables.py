"""Groups of runs as CSV and Markdown, in which users' names stay text."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence

from metarl.run.groups import Average, Band, Group, Score

FIRST_STEPS = 4
"""How many adaptation steps Markdown shows before the last."""

Cell = Callable[[Sequence[float]], str]

_COLUMNS = ["group", "tasks", "measure", "step", "episodes", "seeds"]
_COLUMNS += ["mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high", "runs"]


def to_csv(groups: Sequence[Group]) -> str:
    """Return a line for each group, measure and step."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_COLUMNS)
    for group in groups:
        scores, runs = list(group.scores()), "; ".join(record.name for record in group.reported)
        values = list(zip(*(score.values for score in scores), strict=True))
        numbers = zip(
            *Band.over_seeds(values, "mean"), *Band.over_seeds(values, "iqm"), strict=True
        )
        for score, row in zip(scores, numbers, strict=True):
            names = map(_not_a_formula, (group.label, group.tasks, score.measure))
            cells = ["" if math.isnan(number) else f"{number:.10g}" for number in row]
            about = [score.step, score.episodes, len(score.values)]
            writer.writerow([*names, *about, *cells, _not_a_formula(runs)])
    return text.getvalue()


def bootstrapped(average: Average) -> Cell:
    """Return a function that writes the seeds' average with its bootstrap interval."""

    def cell(values: Sequence[float]) -> str:
        centre, low, high = Band.over_seeds(values, average)
        return f"{centre:.2f}" + (f" [{low:.2f}, {high:.2f}]" if len(values) > 1 else "")

    return cell


def summary(groups: Sequence[Group], cell: Cell) -> list[dict[str, str]]:
    """Return a row for each group, by column title."""
    rows = []
    for group in groups:
        steps, minutes, *scores = group.scores()
        seeds, count = len(group.reported), len(group.records)
        row = {"Group": group.label}
        if len({other.tasks for other in groups}) > 1:
            row["Tasks"] = group.tasks
        row["Seeds"] = str(seeds) if seeds == count else f"{seeds} of {count}"
        row["Env steps"] = f"{sum(steps.values) / seeds:,.0f}"
        row["Minutes"] = f"{sum(minutes.values) / seeds:.1f}"
        last = max((score.step or 0 for score in scores), default=0)
        if last:
            row["Episodes a step"] = str(scores[1].episodes)
        for score in scores:
            early = score.measure == "return" and (score.step or 0) < FIRST_STEPS
            if early or score.step in (None, last):
                row[_title(score)] = cell(score.values)
        rows.append(row)
    return rows


def to_markdown(rows: Sequence[dict[str, str]]) -> str:
    """Return a table with every column that any row has, in the order of the fullest."""
    titles = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    lines = [titles, ["---"] * len(titles), *([row.get(t, "") for t in titles] for row in rows)]
    return "\n".join(_line(cells) for cells in lines)


def _title(score: Score) -> str:
    if score.step is None:
        return score.measure.capitalize()
    return f"Step {score.step}" if score.measure == "return" else f"{score.measure}, last step"


def _line(cells: Iterable[str]) -> str:
    markup = re.compile(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
    return "| " + " | ".join(markup.sub(r"\\\g<0>", cell) for cell in cells) + " |"


def _not_a_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
