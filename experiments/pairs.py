"""Every inner optimizer under every outer one, on navigation, each with its own presets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from metarl.methods.pairs import cell
from metarl.methods.registry import INNER, OUTER
from metarl.methods.resolve import resolve
from metarl.run.comparison import save
from metarl.run.groups import Group
from study import Arm, Study, main

BUDGET = 2_420_000
"""No iteration has over 80,000 steps, so each run stays within 2.5 million."""
SCALE = (-40, -8)
"""The returns that the figure's colours span. Standing still earns about -38."""


def label(inner: str, outer: str) -> str:
    return f"{inner} under {outer}"


def pair(inner: str, outer: str, suffix: str = "", **others: Any) -> Arm:
    """Train for the presets' iterations, or until the budget if that comes first."""
    chosen = {"inner": inner, "outer": outer}
    iterations = resolve("maml", "navigation", overrides=chosen).iterations
    test = {"eval.tasks": 100, "eval.steps": int(INNER[inner].adapts)}
    settings = chosen | test | {"iterations": iterations} | others
    return Arm(label(inner, outer) + suffix, "maml", "navigation", settings, BUDGET)


def draw(groups: Sequence[Group], folder: Path) -> None:
    save(table_figure(groups), folder / "plots" / "pairs")


def table_figure(groups: Sequence[Group]) -> Figure:
    """Draw the table, with each cell's last return and its training steps."""
    rows, columns, trained = list(INNER), list(OUTER), {g.label: g for g in groups}
    figure = Figure(figsize=(11, 8), layout="constrained")
    axes, returns = figure.add_subplot(), np.full((len(rows), len(columns)), np.nan)
    for y, x in np.ndindex(returns.shape):
        if (group := trained.get(label(rows[y], columns[x]))) is None:
            text = "" if cell(rows[y], columns[x]).valid else "refused"
            axes.text(x, y, text, ha="center", va="center", fontsize="x-small", color="0.5")
            continue
        returns[y, x] = np.mean([s for s in group.scores() if s.measure == "return"][-1].values)
        steps = np.mean(next(group.scores()).values)
        colour = "black" if returns[y, x] > np.mean(SCALE) else "white"
        axes.text(x, y, f"{returns[y, x]:.1f}", ha="center", va="bottom", color=colour)
        axes.text(x, y + 0.25, f"{steps / 1e6:.1f}M", ha="center", size="x-small", color=colour)
    image = axes.imshow(returns, cmap="viridis", vmin=SCALE[0], vmax=SCALE[1], aspect="auto")
    figure.colorbar(image, label="Return", extend="both", shrink=0.6)
    axes.set_xticks(range(len(columns)), columns, fontsize="small")
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Outer optimizer", ylabel="Inner optimizer")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle("Navigation: return after one step on 40 episodes", fontweight="bold")
    figure.supxlabel(
        "Under each return are the environment steps of training. Inner none takes no step.",
        fontsize="small",
        color="0.35",
    )
    return figure


# Each inner optimizer under trpo, or the nearest outer one that takes it; each outer one over vpg.
CROSS = dict.fromkeys(
    [
        *(cell(inner, "trpo").nearest or (inner, "trpo") for inner in INNER if INNER[inner].adapts),
        *(("vpg", outer) for outer in OUTER),
    ]
)
FIRST_ORDER: dict[str, Any] = {"inner.first_order": True}

STUDIES = {
    "cross": Study(
        [
            *(pair(*names) for names in CROSS),
            *(pair(inner, "trpo", " first-order", **FIRST_ORDER) for inner in ("trpo", "adam")),
        ],
        baselines=False,
    ),
    "table": Study(
        [pair(inner, outer) for inner in INNER for outer in OUTER if cell(inner, outer).valid],
        seeds=[0],
        figure=draw,
        baselines=False,
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
