"""Sparse corners, where exploring before adaptation matters: estimators, and baselines."""

from collections.abc import Sequence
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
PATHS = 20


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


def draw_exploration(groups: Sequence[Group], folder: Path) -> None:
    """Draw each run's paths before adaptation, over the four discs that can pay."""
    seeds = max(len(group.records) for group in groups)
    figure = Figure(figsize=(2.9 * seeds + 0.5, 2.9 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), seeds, sharex=True, sharey=True, squeeze=False)
    env = gymnasium.make("metarl/CornerMomentum-v0")
    for row, group, colour in zip(panels, groups, COLOURS, strict=False):
        for axes, record in zip(row, group.records, strict=False):
            policy = metarl.load(record.name).policy()
            for corner in ((2, 2), (-2, 2), (-2, -2), (2, -2)):
                axes.add_patch(Circle(corner, 2, color="0.92"))
            for episode in range(PATHS):
                axes.plot(*path(policy, env, episode).T, color=colour, alpha=0.6, linewidth=0.8)
            axes.set_title(f"{group.label}, seed {record.seed}", fontsize="medium")
            axes.set(xlim=(-6, 6), ylim=(-6, 6), aspect="equal")
    figure.suptitle("Paths before adaptation", fontweight="bold")
    save(figure, folder / "plots" / "exploration")


STUDIES = {
    "estimators": Study([Arm(name, name, "corner") for name in ESTIMATORS]),
    "baselines": Study(with_baselines("corner")),
    "momentum": Study(
        [Arm(name, name, "corner-momentum") for name in ESTIMATORS], step=3, figure=draw_exploration
    ),
    "momentum-baselines": Study(with_baselines("corner-momentum"), step=3),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
