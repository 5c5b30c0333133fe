"""A point on a plane that moves towards a goal it cannot see."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Episode, Family, Flags, Floats, Indices, Outcome, Task
from metarl_envs.drawing import draw_paths

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Point(Family):
    """A task is a goal `(x, y)`. The observation is the position, and the action moves it."""

    horizon = 100
    action_scale = 1.0
    stride: float
    """The move along an axis for an action of 1."""
    radius: float = 0.0
    """How near to the goal counts as success."""
    reach: float = 1.4
    """How far from the origin a drawing extends, unless the goal is farther."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)

    @abstractmethod
    def start(self, episodes: int, rng: np.random.Generator) -> Floats:
        """Return one slot's first positions, `[episode, 2]`."""

    @abstractmethod
    def score(self, before: Floats, after: Floats, goals: Floats) -> Outcome:
        """Return the outcome of a move. Each argument is `[slot, episode, 2]`."""

    def moves(self, actions: Floats, tasks: Floats) -> Floats:
        """Return a new array of what each action adds to the position."""
        return np.multiply(actions, self.stride, dtype=np.float64)

    def open(self, slots: int, episodes: int) -> None:
        self._positions: Floats = np.zeros((slots, episodes, 2))
        self._goals = np.zeros((slots, episodes, 2))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        # The last outcome shares this array, and must keep its values.
        self._positions = self._positions.copy()
        for slot, goal, rng in zip(slots, tasks, rngs, strict=True):
            self._goals[slot] = goal
            self._positions[slot] = self.start(self._goals.shape[1], rng)
        return self._positions[slots]

    def step(self, actions: Floats, active: Flags) -> Outcome:
        before = self._positions
        moves = self.moves(actions, self._goals)
        moves[~active] = 0.0
        self._positions = before + moves
        return self.score(before, self._positions, self._goals)

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        reach = max(self.reach, 1.15 * (np.abs(task).max() + self.radius))
        draw_paths(axes, episodes, task, self.radius, reach)


def length(vectors: Floats) -> Floats:
    """Return the Euclidean length of `[..., 2]` vectors."""
    squares = np.square(vectors)
    lengths: Floats = np.sqrt(squares[..., 0] + squares[..., 1])
    return lengths
