"""The two-dimensional navigation tasks of Finn et al. (2017)."""

from collections.abc import Sequence

import numpy as np

from metarl.core.tasks import Floats, Outcome, Task
from metarl_envs.point import Point, length


class Navigation(Point):
    """Move a point from the origin to a hidden goal in a square.

    The reward is minus the distance to the goal after the move. An episode ends within 0.01 of
    the goal on both axes.
    """

    stride = 0.1
    reach = 0.9

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(rng.uniform(-0.5, 0.5, (count, 2)))

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return np.zeros((episodes, 2))

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        offsets = after - goals
        near = np.abs(offsets) < 0.01
        return Outcome(after, -length(offsets), near[..., 0] & near[..., 1])
