"""Batched stand-ins for Gymnasium's HalfCheetah-v5, Hopper-v5 and Walker2d-v5."""

from collections.abc import Sequence

import numpy as np

from metarl.core.tasks import Flags, Floats, Task
from metarl_envs.simulation import CHEETAH, HOPPER, WALKER, Simulation


class Locomotion(Simulation):
    """An ordinary environment, rewarded for forward speed."""

    horizon = 1000
    finite_horizon = False
    has_tasks = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return [None] * count


class HalfCheetah(Locomotion):
    """Gymnasium's HalfCheetah-v5 on the batched simulator."""

    robot = CHEETAH
    control_cost = 0.1

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return speed, np.zeros(speed.shape, bool)


class Hopper(Locomotion):
    """Gymnasium's Hopper-v5 on the batched simulator."""

    robot = HOPPER
    control_cost = 1e-3

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        height, angle = self.positions[..., 1], self.positions[..., 2]
        state = np.concatenate((self.positions[..., 2:], self.velocities), axis=-1)
        healthy = (height > 0.7) & (np.abs(angle) < 0.2) & (np.abs(state).max(axis=-1) < 100.0)
        return speed + healthy, ~healthy


class Walker2d(Locomotion):
    """Gymnasium's Walker2d-v5 on the batched simulator."""

    robot = WALKER
    control_cost = 1e-3

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        height, angle = self.positions[..., 1], self.positions[..., 2]
        healthy = (height > 0.8) & (height < 2.0) & (np.abs(angle) < 1.0)
        return speed + healthy, ~healthy
