"""The sparse corner tasks of Rothfuss et al. (2019), which reward exploring before adapting."""

from collections.abc import Sequence

import numpy as np

from metarl.core.tasks import Floats, Outcome, Task
from metarl_envs.point import Point, length


class Corner(Point):
    """Find which of four corners pays, with no reward near the start.

    The reward is the distance gained towards the goal. It is 0 if the move ends at an L1 norm
    under 0.5, or nearer to another corner.
    """

    stride = 0.2
    reach = 3.5
    held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(rng.choice([-2.0, 2.0], (count, 2)))

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-0.2, 0.2, (episodes, 2))

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        # The goal is the nearest corner exactly in its own quadrant, where x + y is the L1 norm.
        x, y = np.moveaxis(after * np.sign(goals), -1, 0)
        paid = (x >= 0) & (y >= 0) & (x + y >= 0.5)
        gained = length(before - goals) - length(after - goals)
        return Outcome(after, np.where(paid, gained, 0.0), np.zeros_like(paid))
