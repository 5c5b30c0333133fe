"""The sparse navigation tasks of Rakelly et al. (2019), and their densely rewarded twin."""

from collections.abc import Sequence

import numpy as np

from metarl.core.tasks import Family, Floats, Outcome, Task
from metarl_envs.point import Point, length


class DensePoint(Point):
    """Move a point to a hidden goal on a half-circle, paid minus the distance at every step."""

    stride = 0.1
    horizon = 20
    radius = 0.2

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        angles = rng.uniform(0, np.pi, count)
        return list(np.stack([np.cos(angles), np.sin(angles)], axis=1))

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return np.zeros((episodes, 2))

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        distance = length(after - goals)
        near = distance <= self.radius
        return Outcome(after, -distance, np.zeros_like(near), success=near)


class SparsePoint(DensePoint):
    """Find a hidden goal on a half-circle, which pays only within 0.2 of it."""

    measures = ("dense_return",)

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        dense = super().score(before, after, goals)
        sparse = np.where(-dense.rewards <= self.radius, 1 + dense.rewards, 0)
        return dense._replace(rewards=sparse, measures=dense.rewards[..., None])

    def shaped(self) -> Family:
        return DensePoint()
