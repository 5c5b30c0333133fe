"""Walks on a grid to a hidden goal: VariBAD's gridworld, and the dark room."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Episode, Family, Flags, Floats, Indices, Outcome, Task
from metarl_envs.drawing import draw_cells, draw_walks
from metarl_envs.ranges import whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
"""What each action adds to (x, y): stay, up, right, down and left."""
LARGEST = 64


class Grid(Family):
    """A task is a goal cell `(x, y)`. The observation is the agent's cell, and walls stop it."""

    trials = True
    size: int
    start: tuple[int, int]
    elsewhere: float
    """The reward for a step that does not end on the goal. One that does pays 1."""
    goals: Floats
    test_goals: Floats

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0.0, self.size - 1.0, (2,), np.float64)
        self.action_space = spaces.Discrete(len(MOVES))

    def listed_states(self) -> Floats:
        return np.array(list(np.ndindex(self.size, self.size)), float)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(rng.choice(self.goals, count))

    def sample_test_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        """Go round the test goals in a random order, so that each has its share."""
        return list(np.resize(rng.permutation(self.test_goals), (count, 2)))

    def open(self, slots: int, episodes: int) -> None:
        self._cells: Floats = np.zeros((slots, episodes, 2))
        self._goals = np.zeros((slots, 1, 2))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        self._cells = self._cells.copy()  # the last outcome shares this array
        self._cells[slots], self._goals[slots, 0] = self.start, tasks
        return self._cells[slots]

    def step(self, actions: Floats, active: Flags) -> Outcome:
        moves = MOVES[np.where(active, actions[..., 0], 0).astype(np.intp)]
        self._cells = (self._cells + moves).clip(0, self.size - 1)
        found = (self._cells == self._goals).all(-1)
        rewards = np.where(found, 1.0, self.elsewhere)
        return Outcome(self._cells, rewards, np.zeros_like(found), success=found)

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        draw_walks(axes, episodes, task, self.size)

    def shade_states(self, axes: "Axes", values: Floats) -> None:
        draw_cells(axes, values.reshape(self.size, self.size))


class Gridworld(Grid):
    """Find a hidden goal on a 5 x 5 grid, from a corner, and stay there.

    The goal is any cell outside the start's 2 x 2 block (Zintgraf et al. 2020).
    """

    horizon, held_out = 15, False
    start, elsewhere = (0, 0), -0.1

    def __init__(self, *, size: int = 5) -> None:
        self.size = whole("size", size, least=3, most=LARGEST)
        super().__init__()
        cells = self.listed_states()
        self.goals = self.test_goals = cells[cells.max(1) > 1]


class DarkRoom(Grid):
    """Find a hidden goal on a 9 x 9 grid, from its centre, and stay there.

    Eight of the cells are goals only in tests (Laskin et al. 2023; Lee et al. 2023).
    """

    horizon = 20
    size, start, elsewhere = 9, (4, 4), 0.0

    def __init__(self) -> None:
        super().__init__()
        # Their mean distance from the start, 4.5, is about that of all cells, 4.44.
        self.test_goals = np.array(
            [(0, 1), (1, 6), (2, 3), (3, 7), (4, 1), (5, 5), (7, 2), (8, 7)], float
        )
        cells = self.listed_states()
        self.goals = cells[(cells[:, None] != self.test_goals).any(2).all(1)]
