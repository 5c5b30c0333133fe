"""Goals on a half-circle: those of Rakelly et al. (2019), and of Zintgraf et al. (2021)."""

from collections.abc import Sequence

import numpy as np

from metarl.core.tasks import Family, Floats, Outcome, Task
from metarl_envs.point import Point, length
from metarl_envs.ranges import Pair, Range, arc, in_sector, interval, positive


class DensePoint(Point):
    """Move a point to a hidden goal on a half-circle, paid minus the distance at every step.

    `degrees` and `distance` are the ranges of the goal's angle and of its distance from the origin.
    Within `radius` of it is a success.
    """

    stride = 0.1
    horizon = 20
    radius = 0.2
    _degrees = Range(0.0, 180.0)
    _distances = Range(1.0, 1.0)

    def __init__(
        self, *, degrees: Pair = _degrees, distance: Pair = _distances, radius: float | None = None
    ) -> None:
        super().__init__()
        self._degrees, self._distances = arc(degrees), interval("distance", distance, least=0)
        if radius is not None:  # beyond 1, the sparse reward would turn negative
            self.radius = positive("radius", radius, most=1)
        if self._distances.fixed and (self._degrees.fixed or not self._distances.high):
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(in_sector(self._degrees, self._distances, rng, count))

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return np.zeros((episodes, 2))

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        distance = length(after - goals)
        near = distance <= self.radius
        return Outcome(after, -distance, np.zeros_like(near), success=near)


class SparsePoint(DensePoint):
    """Find a hidden goal on a half-circle, which pays only near it."""

    measures = ("dense_return",)

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        dense = super().score(before, after, goals)
        sparse = np.where(-dense.rewards <= self.radius, 1 + dense.rewards, 0)
        return dense._replace(rewards=sparse, measures=dense.rewards[..., None])

    def shaped(self) -> Family:
        dense = DensePoint(degrees=self._degrees, distance=self._distances)
        dense.radius = self.radius
        return dense


class SemiCircle(DensePoint):
    """Find a hidden goal on a half-circle from a random start, paid 1 for each step near it."""

    horizon = 60
    trials = True
    reach = 1.7

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return rng.uniform((-1.5, -0.5), (1.5, 1.5), (episodes, 2))

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        dense = super().score(before, after, goals)
        return dense._replace(rewards=np.where(-dense.rewards <= self.radius, 1.0, 0.0))
