"""The half-cheetah tasks of Finn et al. (2017), and one with a visible context."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Flags, Floats, Pixels, Task
from metarl_envs.simulation import CHEETAH, TaskSimulation, balanced_directions


class Cheetah(TaskSimulation):
    """A half-cheetah whose task is one number, and whose episodes never end early."""

    robot = CHEETAH
    control_cost = 0.05
    horizon = 100
    action_scale = 0.3


class CheetahDirection(Cheetah):
    """Run a half-cheetah forwards or backwards, without being told which."""

    held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return balanced_directions(count, rng)

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return self.tasks * speed, np.zeros(speed.shape, bool)

    def frame(self) -> Pixels:
        return self._camera(self.positions[0, 0], heading=(self.tasks[0, 0], 0))


class CheetahVelocity(Cheetah):
    """Run a half-cheetah at a hidden target speed between 0 and 2."""

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return [float(target) for target in rng.uniform(0.0, 2.0, count)]

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return -np.abs(speed - self.tasks), np.zeros(speed.shape, bool)


class CheetahHoming(Cheetah):
    """Run a half-cheetah towards a visible home, from far to its left or to its right.

    A task is the starting place, 20 to 40 metres from home. The first observation is the present
    place divided by 30.
    """

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (18,), np.float64)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return (rng.choice([-1.0, 1.0], count) * rng.uniform(20, 40, count)).tolist()

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return -np.sign(self.tasks + self.positions[..., 0]) * speed, np.zeros(speed.shape, bool)

    def frame(self) -> Pixels:
        home = np.array([-self.tasks[0, 0], 0.0])
        return self._camera(self.positions[0, 0], goal=home)

    def _observe(self) -> Floats:
        place = (self.tasks + self.positions[..., 0]) / 30
        return np.concatenate([place[..., None], super()._observe()], axis=-1)
