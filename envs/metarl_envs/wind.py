"""The wind tasks of Dorfman et al. (2021), as Ni et al. (2022) have them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from metarl.core.tasks import Episode, Flags, Floats, Outcome, Task
from metarl_envs.point import Point, length
from metarl_envs.ranges import Pair, Range, in_square_ring, interval, positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GOAL = np.array([0.0, 1.0])


class Wind(Point):
    """Move a point to a small, fixed goal, against a hidden wind.

    A task is the wind `(x, y)`, which is added to every move. `strength` is the range of its
    max(|x|, |y|). Within `radius` of the goal a step pays 1, and is a success.
    """

    stride = 0.1
    horizon = 75
    radius = 0.03
    _strengths = Range(0.0, 0.08)

    def __init__(self, *, strength: Pair = _strengths, radius: float = radius) -> None:
        super().__init__()
        self._strengths = interval("strength", strength, least=0)
        self.radius = positive("radius", radius, most=1)
        if not self._strengths.high:
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(in_square_ring(self._strengths, rng, count))

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return np.zeros((episodes, 2))

    def moves(self, actions: Floats, tasks: Floats) -> Floats:
        return super().moves(actions, tasks) + tasks

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        near: Flags = length(after - GOAL) <= self.radius
        return Outcome(after, near.astype(np.float64), np.zeros_like(near), success=near)

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        super().draw(axes, GOAL, episodes)
        axes.arrow(0, 0, *5 * np.asarray(task), width=0.015, color="0.4", label="Wind, 5 steps")
