"""The Bernoulli bandits of Duan et al. (2016)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from metarl.core.tasks import Episode, Family, Flags, Floats, Indices, Outcome, Task
from metarl_envs.drawing import draw_pulls
from metarl_envs.ranges import Pair, Range, interval, pair, positive, whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Bandit(Family):
    """Pull one of 5 arms, each paying 1 with a hidden probability.

    A task is the vector of those probabilities. An episode is one pull, and the observation is
    always 1. Each probability is drawn from the Beta distribution whose parameters are `prior`,
    scaled onto the range `probability`.
    """

    horizon = 1
    trials = True
    arms = 5
    _probabilities = Range(0.0, 1.0)
    _prior = (1.0, 1.0)

    def __init__(
        self, *, arms: int | None = None, probability: Pair = _probabilities, prior: Pair = _prior
    ) -> None:
        if arms is not None:
            self.arms = whole("arms", arms, least=2)
        self._probabilities = interval("probability", probability, 0, 1)
        alpha, beta = (positive("prior", x) for x in pair("prior", prior, "alpha and beta"))
        self._prior = (alpha, beta)
        if self._probabilities.fixed:
            self.held_out = False
        self.observation_space = spaces.Box(0.0, 1.0, (1,), np.float64)
        self.action_space = spaces.Discrete(self.arms)

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        (low, high), shape = self._probabilities, (count, self.arms)
        shares = rng.random(shape) if self._prior == (1, 1) else rng.beta(*self._prior, shape)
        return list(low + (high - low) * shares)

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


class Bandit100Pulls(Bandit):
    """Pull one of 5 arms, as in `bandit`, with presets for trials of 100 pulls."""
