"""The Bernoulli bandits of Duan et al. (2016)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Episode, Family, Flags, Floats, Indices, Outcome, Task
from metarl_envs.drawing import draw_pulls

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Bandit(Family):
    """Pull one of 5 arms, each paying 1 with a hidden probability.

    A task is the vector of those probabilities. An episode is one pull, and the observation is
    always 1.
    """

    horizon = 1
    trials = True
    arms = 5

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0.0, 1.0, (1,), np.float64)
        self.action_space = spaces.Discrete(self.arms)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(rng.random((count, self.arms)))

    def open(self, slots: int, episodes: int) -> None:
        self._means = np.zeros((slots, self.arms))
        self._luck = np.zeros((slots, episodes))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        episodes = self._luck.shape[1]
        for slot, means, rng in zip(slots, tasks, rngs, strict=True):
            self._means[slot] = means
            # An episode has one pull, so its noise can be drawn before the arm is known.
            self._luck[slot] = rng.random(episodes)
        return np.ones((len(slots), episodes, 1))

    def step(self, actions: Floats, active: Flags) -> Outcome:
        arms = np.where(active, actions[..., 0], 0).astype(np.intp)
        wins = self._luck < np.take_along_axis(self._means, arms, axis=1)
        return Outcome(np.ones((*active.shape, 1)), wins.astype(np.float64), np.ones_like(active))

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        draw_pulls(axes, episodes, task)


class Bandit10(Bandit):
    """Pull one of 10 arms, each paying 1 with a hidden probability."""

    arms = 10


class Bandit50(Bandit):
    """Pull one of 50 arms, each paying 1 with a hidden probability."""

    arms = 50
