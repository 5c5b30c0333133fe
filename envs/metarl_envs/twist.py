"""A point whose controls are turned by an angle that depends on where it starts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Episode, Flags, Floats, Indices, Outcome, Task
from metarl_envs.point import Point, length
from metarl_envs.ranges import FULL_TURN, Pair, angles, arc, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TURNS = 3


class Twist(Point):
    """Steer a point to the origin, with controls that are turned by its visible starting angle.

    A task is an angle on the unit circle, where the point starts. Actions are turned by `turns`
    times that angle, so the same push goes a different way from each start. `degrees` is the range
    of the angle, and the task holds it in radians.
    """

    stride = 0.1
    horizon = 20

    def __init__(self, *, degrees: Pair = FULL_TURN, turns: float = TURNS) -> None:
        super().__init__()
        self._degrees, self._turns = arc(degrees), number("turns", turns)
        if self._degrees.fixed:
            self.held_out = False
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return angles(self._degrees, rng, count).tolist()

    def open(self, slots: int, episodes: int) -> None:
        super().open(slots, episodes)
        self._turn = np.ones((slots, 1), complex)

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        starts = np.asarray(tasks, float)
        self._turn[slots, 0] = np.exp(1j * self._turns * starts)
        anchors = np.stack([np.cos(starts), np.sin(starts)], axis=1)
        offsets = super().reset(slots, list(anchors), rngs)
        return _observe(offsets, self._goals[slots])

    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-0.05, 0.05, (episodes, 2))

    def step(self, actions: Floats, active: Flags) -> Outcome:
        turned = (actions[..., 0] + 1j * actions[..., 1]) * self._turn
        return super().step(np.stack([turned.real, turned.imag], axis=-1), active)

    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        # `Point` tracks the offset from the place on the circle, which it holds as the goal.
        distance = length(after + goals)
        return Outcome(_observe(after, goals), -distance, np.zeros(distance.shape, bool))

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        super().draw(axes, np.zeros(2), episodes)


class Twist9(Twist):
    """Like twist, with controls that turn nine times: too often for one policy to learn easily."""

    def __init__(self, *, degrees: Pair = FULL_TURN) -> None:
        super().__init__(degrees=degrees, turns=9)


def _observe(offsets: Floats, anchors: Floats) -> Floats:
    return np.concatenate([offsets + anchors, anchors], axis=-1)
