"""How the families without a camera draw a task and its episodes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from metarl.core.tasks import Episode, Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PATHS = 20

_AGENT, _TASK, _OTHERS = "#1f5fa8", "#eb661a", "#d5dae0"


def draw_paths(
    axes: "Axes", episodes: Sequence[Episode], goal: Floats, radius: float, reach: float
) -> None:
    """Draw the first two observations as paths, within `reach` of the origin, and the goal."""
    from matplotlib.patches import Circle

    paths = [episode.observations[:, :2] for episode in episodes[:MOST_PATHS]]
    alpha = 0.9 / max(len(paths), 1) ** 0.5
    for path in paths:
        axes.plot(*path.T, color=_AGENT, alpha=alpha, linewidth=0.8)
    starts, ends = (np.reshape([path[at] for path in paths], (-1, 2)).T for at in (0, -1))
    axes.plot(*ends, "o", color=_AGENT, markersize=4, mec="white", mew=0.5, label="End")
    axes.plot(*starts, "s", color="black", markersize=3.5, label="Start")
    axes.plot(*goal, "*", color=_TASK, markersize=14, mec="white", mew=0.6, label="Goal")
    axes.add_patch(Circle((goal[0], goal[1]), radius, color=_TASK, alpha=0.18, linewidth=0))
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.locator_params(nbins=5)
    axes.grid(color=_OTHERS, linewidth=0.5)


def draw_walks(axes: "Axes", episodes: Sequence[Episode], goal: Floats, size: int) -> None:
    """Draw paths between the cells of a square grid, and the goal."""
    draw_paths(axes, episodes, goal, 0.0, size)
    edges = np.arange(size + 1) - 0.5
    axes.set(xlim=edges[[0, -1]], ylim=edges[[0, -1]], xticks=edges, yticks=edges)
    axes.tick_params(length=0, labelbottom=False, labelleft=False)


def draw_cells(axes: "Axes", values: Floats) -> None:
    """Shade the cells of a grid by `[x, y]` values from 0 to 1. A root keeps small ones visible."""
    from matplotlib.colors import PowerNorm

    axes.imshow(values.T, cmap="Greens", norm=PowerNorm(0.5, 0, 1), origin="lower", zorder=0)


def draw_pulls(axes: "Axes", episodes: Sequence[Episode], means: Floats) -> None:
    """Draw each arm's share of the pulls, beside its chance of paying."""
    arms, width = np.arange(len(means)), min(9.0, 150 / len(means))
    pulls = np.bincount(_choices(episodes), minlength=len(means))
    axes.bar(arms, pulls / max(pulls.sum(), 1), color=_AGENT, label="Share of pulls")
    axes.plot(arms, means, "D", color=_TASK, ms=0.7 * width, clip_on=False, label="Chance to pay")
    axes.set(xlabel="Arm", ylim=(0, 1))
    axes.locator_params("x", integer=True)


def draw_visits(axes: "Axes", episodes: Sequence[Episode], means: Floats) -> None:
    """Shade the standardised mean rewards, `[state, action]`, and show each pair's tries."""
    states = [row[: len(means)].argmax() for each in episodes for row in each.observations[:-1]]
    visits = np.zeros(means.shape)
    np.add.at(visits, (np.array(states, int), np.array(_choices(episodes), int)), 1)
    axes.imshow(means.T, cmap="Oranges", vmin=-2, vmax=3, origin="lower", aspect="auto")
    axes.plot([], [], "s", color=_TASK, label="Mean reward (darker is more)")
    areas = 220 * visits[visits > 0] / max(visits.max(), 1)
    x, y = visits.nonzero()
    axes.scatter(x, y, areas, _AGENT, edgecolors="white", linewidths=0.5)
    axes.plot([], [], "o", color=_AGENT, label="Times tried (area)")
    axes.set(xlabel="State", ylabel="Action", yticks=range(means.shape[1]))


def _choices(episodes: Sequence[Episode]) -> list[int]:
    return [int(action[0]) for episode in episodes for action in episode.actions]
