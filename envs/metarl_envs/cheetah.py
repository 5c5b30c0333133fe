"""The half-cheetah tasks of Finn et al. (2017), PEARL's, and one with a visible context."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Flags, Floats, Indices, Pixels, Task
from metarl_envs.ranges import Pair, interval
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
    """Run a half-cheetah at a hidden target speed, by default between 0 and 2."""

    def __init__(self, *, velocity: Pair = (0.0, 2.0)) -> None:
        self._targets = interval("velocity", velocity)
        super().__init__()
        if self._targets.fixed:
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self._targets.uniform(rng, count).tolist()

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return -np.abs(speed - self.tasks), np.zeros(speed.shape, bool)


class PearlCheetah(Cheetah):
    """The half-cheetah of Rakelly et al. (2019): 200 steps, and it sees its torso's x, y, z."""

    horizon = 200

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (20,), np.float64)

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        observations = super().reset(slots, tasks, rngs)
        observations[..., -3:] = self._torso(self.positions[slots, :, :2])
        return observations

    def _observe(self) -> Floats:
        # MuJoCo places the bodies before it integrates, so after a step they are one substep old.
        before = self.positions[..., :2] - self.model.opt.timestep * self.velocities[..., :2]
        return np.concatenate([super()._observe(), self._torso(before)], axis=-1)

    def _torso(self, slides: Floats) -> Floats:
        """Return the torso's place, given its joints along x and z."""
        return self.model.body_pos[1] + slides @ self.model.jnt_axis[:2]


class CheetahDirection200(CheetahDirection, PearlCheetah):
    """PEARL's and VariBAD's half-cheetah that runs forwards or backwards."""


class CheetahVelocity200(CheetahVelocity, PearlCheetah):
    """PEARL's and VariBAD's half-cheetah with a hidden target speed, by default up to 3."""

    def __init__(self, *, velocity: Pair = (0.0, 3.0)) -> None:
        super().__init__(velocity=velocity)


class CheetahHoming(Cheetah):
    """Run a half-cheetah towards a visible home, from far to its left or to its right.

    A task is the starting place, whose metres from home are in the range `distance`. The first
    observation is the present place divided by 30, whatever that range.
    """

    def __init__(self, *, distance: Pair = (20.0, 40.0)) -> None:
        self._distances = interval("distance", distance, least=0)
        super().__init__()
        if self._distances.fixed:
            self.held_out = False
        self.observation_space = spaces.Box(-np.inf, np.inf, (18,), np.float64)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return (rng.choice([-1.0, 1.0], count) * self._distances.uniform(rng, count)).tolist()

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        return -np.sign(self.tasks + self.positions[..., 0]) * speed, np.zeros(speed.shape, bool)

    def frame(self) -> Pixels:
        home = np.array([-self.tasks[0, 0], 0.0])
        return self._camera(self.positions[0, 0], goal=home)

    def _observe(self) -> Floats:
        place = (self.tasks + self.positions[..., 0]) / 30
        return np.concatenate([place[..., None], super()._observe()], axis=-1)
