"""What TOP adds to TD3 (Moskovitz et al. 2021): quantile critics, and learned optimism."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from metarl.losses import bellman

ARMS = (-1.0, 0.0)
WINDOW = 5


@dataclass(frozen=True)
class QuantileReturns:
    """Two critics of `outputs` quantiles each, believed at mean + optimism * spread."""

    outputs: int = 50
    huber: float = 1.0

    def combine(self, values: Tensor, optimism: Tensor) -> Tensor:
        first, second = values.unbind(1)
        std = (first - second).abs() / math.sqrt(2)
        return (first + second) / 2 + optimism.view(-1, 1, 1) * std

    def shares(self, values: Tensor, optimism: Tensor) -> Tensor:
        """Return the slope of `combine` in the values."""
        return (values - values.flip(1)).sign_().mul_(
            optimism.view(-1, 1, 1, 1) / math.sqrt(2)
        ) + 0.5

    def loss(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.quantile_huber(values, targets, self.huber)

    def slope(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.quantile_huber_slope(values, targets, self.huber)

    def metrics(self, values: Tensor) -> dict[str, Tensor]:
        first, second = values.sort(3).values.unbind(1)
        return {"critic/wasserstein": (first - second).abs()}


BanditState = dict[str, Any]


@dataclass(frozen=True)
class OptimismBandit:
    """Exponential weights over `ARMS`, rewarded when an episode beats the one before."""

    rate: float = 0.1
    decay: float = 0.9

    def start(self, rng: np.random.Generator) -> BanditState:
        arm = int(rng.integers(len(ARMS)))
        return {"weights": [0.0] * len(ARMS), "arm": arm, "changes": [], "previous": None}

    def probabilities(self, state: BanditState) -> list[float]:
        odds = np.exp(np.array(state["weights"]) - max(state["weights"]))
        return (odds / odds.sum()).tolist()

    def after(self, state: BanditState, result: float, rng: np.random.Generator) -> BanditState:
        """Credit the arm that was played for an episode's return, and draw the next.

        w <- decay * w + rate * f / p, where f is the change in return, standardised over the last
        `WINDOW` changes, and p is the arm's probability.
        """
        weights, arm, changes = list(state["weights"]), state["arm"], state["changes"]
        if state["previous"] is not None:
            changes = [*changes, result - state["previous"]][-WINDOW:]
            std = statistics.pstdev(changes)
            feedback = (changes[-1] - statistics.fmean(changes)) / std if std else 0.0
            chance = max(self.probabilities(state)[arm], 1e-4)
            weights[arm] = self.decay * weights[arm] + self.rate * feedback / chance
        state = {"weights": weights, "changes": changes, "previous": result}
        return state | {"arm": int(rng.choice(len(ARMS), p=self.probabilities(state)))}
