"""Figures and tables that compare runs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from metarl.config.options import flatten, suggest, validate
from metarl.config.section import Count, Section
from metarl.config.wandb import Wandb
from metarl.core.errors import UsageError
from metarl.core.modes import own_modes
from metarl.run.folder import write_text
from metarl.run.latex import to_latex
from metarl.run.markup import Datum, Table, element, markdown_text, printable, to_csv
from metarl.run.wandb_tracker import WandbTracker

if TYPE_CHECKING:
    from metarl.run.groups import Group
    from metarl.run.plots import NotebookFigure

Names = Annotated[tuple[str, ...], Field(min_length=1)]
KeyOrIndex = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, int) else x)]

_log = logging.getLogger(__name__)


class Options(Section):
    """What to draw."""

    metric: str | None = None
    """The learning curves' metric. Default: the return after a run's last inner step."""
    learning: Literal["steps", "time"] = "steps"
    """Draw learning curves against environment steps, or training time."""
    adaptation: Literal["steps", "episodes"] = "steps"
    """Draw adaptation curves against steps, or episodes of experience in the new task."""
    average: Literal["mean", "iqm"] = "mean"
    """Draw the mean over seeds, or the interquartile mean. The CSV files have both."""
    smooth: Count = 1
    """Average each learning curve over this many neighbouring points."""
    evaluation: Names | None = None
    """Tabulate these named evaluations, and the probability that one group beats another.
    The one at the end of training is called final."""
    measure: Names | None = None
    """What to report of the named evaluations. Default: return, and success if there is any."""
    step: Count | None = None
    """Read the named evaluations after this many adaptation steps. Default: after the last."""
    baseline: str | None = None
    """Give the probability of beating only this group. Default: for every pair of groups."""
    parameter: KeyOrIndex | None = None
    """Draw the return against this key or index of a task, such as gravity, 0 or goal.1.
    Default: the tasks' only varying number, if they have just one."""
    shipped: Names | None = None
    """Also draw the results that come with metarl for the same tasks: all, or methods such as
    maml-trpo, or studies such as navigation/presets."""
    ignore_code: bool = False
    """Average runs as seeds even if your code changed between them."""
    wandb: Wandb = Wandb()


@dataclass(frozen=True)
class Comparison:
    """What `plot` made. Printing it gives the tables, and a notebook shows the figures too."""

    files: Sequence[Path]
    markdown: str
    figures: Mapping[str, "NotebookFigure"] = field(default_factory=dict, repr=False, compare=False)
    """Matplotlib figures, by the name of their files."""
    data: Mapping[str, list[Datum]] = field(default_factory=dict, repr=False, compare=False)
    """The rows of each CSV file by its name, as `pandas.DataFrame` takes them."""
    notes: Sequence[str] = field(default=(), repr=False, compare=False)
    """Which seeds lack a named evaluation, and which results are not like for like."""
    _tables: Sequence[Table] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        return self.markdown

    @own_modes()
    def _repr_html_(self) -> str:
        from metarl.run.display import image, page

        parts = [table.html() for table in self._tables]
        parts += [element("p", note) for note in self.notes]
        return page(parts + [image(figure, name) for name, figure in self.figures.items()])


@own_modes()
def plot(
    *folders: str | PathLike[str], out: str | PathLike[str] | None = None, **options: Any
) -> Comparison:
    """Draw and tabulate the runs in and below `folders`, with intervals over seeds.

    `options` are those of the command line: `average="iqm"`, `evaluation=["train", "test"]`.
    """
    if not all(isinstance(folder, str | PathLike) for folder in folders):
        raise UsageError("Each argument is one folder. For a list, write plot(*folders).")
    chosen = validate(Options, flatten(options))

    from metarl.tools.grouping import group

    beside = Path(folders[0]) if len(folders) == 1 else Path()
    groups = group(folders, chosen.ignore_code)
    return compare(groups, Path(out or beside / "plots").expanduser(), chosen)


def compare(groups: Sequence["Group"], out: Path, chosen: Options) -> Comparison:
    """Write the figures and tables of `groups` into the folder `out`."""
    from metarl.run import comparison, tables
    from metarl.tools import shipped
    from metarl.tools.evaluation_report import report

    _check_metric(chosen.metric, groups)
    named = report(groups, chosen)
    others = shipped.shipped(groups, chosen.shipped) if chosen.shipped else []
    notes = list(map(printable, (*named.notes, *shipped.notes(groups, others, chosen.metric))))
    groups = [*groups, *others]
    average, against = chosen.average, chosen.adaptation
    learning = (groups, chosen.metric, chosen.learning, chosen.smooth, average)
    drawn = {
        "learning": comparison.learning_figure(*learning),
        "adaptation": comparison.adaptation_figure(groups, "return", against, average),
        "success": comparison.adaptation_figure(groups, "success", against, average),
    }
    figures = {name: figure for name, figure in drawn.items() if figure is not None}
    figures |= named.figures
    data = {"table": tables.data(groups), "learning": tables.learning_data(*learning)}
    data = {name: rows for name, rows in (data | named.data).items() if rows}
    summaries = {
        "table" if name == "mean" else f"table-{name}": Table(
            f"{title} over seeds, with its 95% bootstrap interval",
            tables.summary(groups, tables.bootstrapped(name)),
        )
        for name, title in comparison.AVERAGES.items()
    }
    shown = [*summaries.values(), *named.shown]
    markdown = "\n\n".join([*map(Table.markdown, shown), *map(markdown_text, notes)])
    texts = {"table.csv": to_csv(data["table"]), "table.md": markdown + "\n"}
    texts |= {f"{name}.csv": to_csv(rows) for name, rows in data.items() if name != "table"}
    texts |= {f"{name}.tex": to_latex(table) for name, table in summaries.items()}
    texts |= {f"{name}.tex": to_latex(table, notes) for name, table in named.tables.items()}
    for note in notes:
        _log.warning("%s", note)
    try:
        out.mkdir(parents=True, exist_ok=True)
        files = [file for name, f in figures.items() for file in comparison.save(f, out / name)]
        for name, text in texts.items():
            write_text(out / name, text)
            files.append(out / name)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None
    if chosen.wandb.project:
        _send(files, out, chosen.wandb, {"groups": [group.label for group in groups]})
    return Comparison(files, markdown, figures, data, notes, shown)


def _check_metric(metric: str | None, groups: Sequence["Group"]) -> None:
    logs = (record.metrics for group in groups for record in group.records)
    names = {name for log in logs for line in log for name in line}
    if metric is not None and metric not in names:
        hint = suggest(metric, names) or " A run's metrics.jsonl shows what it logs."
        raise UsageError(f"No run logs {metric}.{hint}")


def _send(files: Sequence[Path], out: Path, wandb: Wandb, config: Mapping[str, Any]) -> None:
    with WandbTracker(out.absolute(), config, **wandb.model_dump()) as tracker:
        tracker.log_media(files)
