"""Sparse corners, where exploring before adaptation matters: estimators, and baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import metarl
import metarl_envs  # noqa: F401  (it registers the Gymnasium ids)
from metarl.run.comparison import COLOURS, save
from metarl.run.groups import Group
from study import Arm, Study, main, with_baselines

ESTIMATORS = ("maml-trpo", "e-maml", "promp")
PATHS = 12
STRIDE = 4
"""Steps between the positions that are kept of a path."""

Paths = list[list[list[float]]]
"""`[episode][axis][position]`."""


def path(
    policy: metarl.Policy, env: gymnasium.Env[np.ndarray, np.ndarray], seed: int
) -> np.ndarray:
    """Return the positions in one episode. No observation depends on the goal."""
    observation, _ = env.reset(seed=seed)
    positions, over = [observation[:2]], False
    while not over:
        observation, _, _, over, _ = env.step(policy.act(observation))
        positions.append(observation[:2])
    return np.array(positions)


def paths(run: metarl.Run) -> Paths:
    """Return the paths that a run takes before adaptation."""
    policy, env = run.policy(), gymnasium.make("metarl/CornerMomentum-v0")
    found = [path(policy, env, episode)[::STRIDE].T for episode in range(PATHS)]
    return np.array(found, float).round(2).tolist()


def draw_exploration(groups: Sequence[Group], folder: Path) -> None:
    found = {g.label: {r.seed: paths(metarl.load(r.name)) for r in g.records} for g in groups}
    save(exploration_figure(found), folder / "plots" / "exploration")


def exploration_figure(found: Mapping[str, Mapping[int, Paths]]) -> Figure:
    """Draw the paths of each method and seed, over the four discs that can pay."""
    seeds = max(map(len, found.values()))
    figure = Figure(figsize=(2.9 * seeds + 0.5, 2.9 * len(found)), layout="constrained")
    panels = figure.subplots(len(found), seeds, sharex=True, sharey=True, squeeze=False)
    for row, label, colour in zip(panels, found, COLOURS, strict=False):
        for axes, seed in zip(row, found[label], strict=False):
            for corner in ((2, 2), (-2, 2), (-2, -2), (2, -2)):
                axes.add_patch(Circle(corner, 2, color="0.92"))
            for x, y in found[label][seed]:
                axes.plot(x, y, color=colour, alpha=0.6, linewidth=0.8)
            axes.set_title(f"{label}, seed {seed}", fontsize="medium")
            axes.set(xlim=(-6, 6), ylim=(-6, 6), aspect="equal")
    figure.suptitle("Paths before adaptation", fontweight="bold")
    return figure


STUDIES = {
    "estimators": Study([Arm(name, name, "corner") for name in ESTIMATORS]),
    "baselines": Study(with_baselines("corner")),
    "momentum": Study(
        [Arm(name, name, "corner-momentum") for name in ESTIMATORS],
        step=3,
        figure=draw_exploration,
        extra=paths,
    ),
    "momentum-baselines": Study(with_baselines("corner-momentum"), step=3),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
