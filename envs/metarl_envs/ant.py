"""Gymnasium's Ant-v5, with a hidden direction, speed or goal."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Flags, Floats, Indices, Pixels, Task
from metarl_envs.ranges import FULL_TURN, Pair, Range, arc, in_sector, interval
from metarl_envs.simulation import ANT, TaskSimulation, balanced_directions, import_mujoco


class Ant(TaskSimulation):
    """An ant, whose `speed` is its torso's velocity over the floor: `[slot, episode, 2]`."""

    robot = ANT
    unobserved = 2
    horizon = 200
    action_scale = 0.15
    measures = ("progress",)

    def open(self, slots: int, episodes: int) -> None:
        super().open(slots, episodes)
        self._data = import_mujoco().MjData(self.model)
        self._place = np.zeros((slots, episodes, 2))
        self.contact_forces = np.zeros((slots, episodes, self.model.nbody, 6))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        self.contact_forces[slots] = 0.0
        observations = super().reset(slots, tasks, rngs)
        self._place[slots] = self.positions[slots, :, :2]
        return observations

    def contact_cost(self) -> Floats:
        return 5e-4 * np.minimum(self.contact_forces**2, 1.0).sum((-2, -1))

    def healthy(self) -> Flags:
        height = self.positions[..., 2]
        return (height >= 0.2) & (height <= 1.0)

    def _advance(self, active: Flags) -> None:
        """Read the place and the forces where Gymnasium does: at the last Runge-Kutta stage.

        The batch computes forces only for sensors, which are a substep older. This adds 8%.
        """
        super()._advance(active)
        add_up_forces, data = import_mujoco().mj_rnePostConstraint, self._data
        torso, forces = data.body("torso").xpos[:2], data.cfrc_ext
        for slot, episode in np.argwhere(active).tolist():
            self._batch.get_data(slot * active.shape[1] + episode, data)
            add_up_forces(self.model, data)
            self._place[slot, episode], self.contact_forces[slot, episode] = torso, forces


class AntRun(Ant):
    """An ant that is paid for its progress, and for staying healthy."""

    control_cost = 0.5

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        healthy = self.healthy()
        return self.progress(speed) + healthy - self.contact_cost(), ~healthy


class AntDirection(AntRun):
    """Run an ant forwards or backwards, without being told which."""

    held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return balanced_directions(count, rng)

    def progress(self, speed: Floats) -> Floats:
        return self.tasks * speed[..., 0]

    def frame(self) -> Pixels:
        return self._camera(self.positions[0, 0], heading=(self.tasks[0, 0], 0))


class AntHeading(AntRun):
    """Run an ant along a hidden heading, which may be any.

    A task is the heading's unit vector. `degrees` is the range of its angle.
    """

    task_size = 2

    def __init__(self, *, degrees: Pair = FULL_TURN) -> None:
        self._degrees = arc(degrees)
        super().__init__()
        if self._degrees.fixed:
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(in_sector(self._degrees, Range(1.0, 1.0), rng, count))

    def progress(self, speed: Floats) -> Floats:
        return (self.tasks[:, None] * speed).sum(-1)

    def frame(self) -> Pixels:
        return self._camera(self.positions[0, 0], heading=self.tasks[0])


class AntVelocity(Ant):
    """Run an ant at a hidden target speed, by default between 0 and 3."""

    control_cost = 0.005

    def __init__(self, *, velocity: Pair = (0.0, 3.0)) -> None:
        self._targets = interval("velocity", velocity)
        super().__init__()
        if self._targets.fixed:
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self._targets.uniform(rng, count).tolist()

    def progress(self, speed: Floats) -> Floats:
        return speed[..., 0]

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        healthy = self.healthy()
        return 1.05 * healthy - np.abs(speed[..., 0] - self.tasks) - self.contact_cost(), ~healthy


class AntGoal(Ant):
    """Walk an ant to a hidden goal, by default within 3 metres.

    A task is the goal's x and y. The ant observes its own. `degrees` and `distance` are the
    ranges of the goal's angle and of its distance from the origin.
    """

    task_size = 2
    unobserved = 0
    control_cost = 0.1

    def __init__(self, *, degrees: Pair = FULL_TURN, distance: Pair = (0.0, 3.0)) -> None:
        self._degrees, self._distances = arc(degrees), interval("distance", distance, least=0)
        super().__init__()
        if self._distances.fixed and (self._degrees.fixed or not self._distances.high):
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(in_sector(self._degrees, self._distances, rng, count))

    def progress(self, speed: Floats) -> Floats:
        before = self._place - speed * self._seconds
        return (self._distance(before) - self._distance(self._place)) / self._seconds

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        rewards = -self._distance(self._place) - self.contact_cost()
        return rewards, np.zeros(rewards.shape, bool)

    def frame(self) -> Pixels:
        return self._camera(self.positions[0, 0], goal=self.tasks[0])

    def _distance(self, place: Floats) -> Floats:
        return np.abs(place - self.tasks[:, None]).sum(-1)


class AntGoalPearl(AntGoal):
    """PEARL's ant with a hidden goal, which also observes its contact forces."""

    def __init__(self, *, degrees: Pair = FULL_TURN, distance: Pair = (0.0, 3.0)) -> None:
        super().__init__(degrees=degrees, distance=distance)
        features = self.model.nq + self.model.nv + 6 * self.model.nbody
        self.observation_space = spaces.Box(-np.inf, np.inf, (features,), np.float64)

    def _observe(self) -> Floats:
        forces = self.contact_forces.clip(-1.0, 1.0).reshape(*self.positions.shape[:2], -1)
        return np.concatenate([super()._observe(), forces], axis=-1)
