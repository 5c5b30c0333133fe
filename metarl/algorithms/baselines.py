"""Baselines that are fitted afresh to each task's rollouts, and so carry no state."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.values import ValueFunction
from metarl.core.masked import masked_mean, masked_std
from metarl.core.problem import Step
from metarl.core.protocols import Params
from metarl.core.rollouts import Rollouts
from metarl.losses.returns import discounted

Values = tuple[Tensor, Tensor | None]


class Baseline(Protocol):
    def __call__(self, params: Params, rollouts: Rollouts, /) -> Values:
        """Return V(s) at every step, and V(s') if any step bootstraps."""


def no_baseline(params: Params, rollouts: Rollouts) -> Values:
    return torch.zeros_like(rollouts.rewards), None


@dataclass(frozen=True)
class LinearBaseline:
    """Ridge regression of the return on s, s^2 and the time to powers 0 to 3, for each task.

    Without `timed` the only power is 0: where time limits bootstrap, value does not depend on
    time. The return of an episode that was cut short ends in the fit's own V(s'). That is linear
    in the weights too, so one solve still finds them.
    """

    discount: float = 0.99
    timed: bool = True
    ridge: float = 1e-9
    """Relative to each feature's own square, so that no feature's units matter."""

    def __call__(self, params: Params, rollouts: Rollouts) -> Values:
        origin, mask = rollouts.observations[:, :1, :1], rollouts.mask.unsqueeze(-1)
        features = self._features(rollouts.observations - origin, rollouts.time).mul_(mask)
        rows = design = features.flatten(1, 2)
        following = None
        if rollouts.next_observations is not None:
            following = self._features(rollouts.next_observations - origin, rollouts.time + 1)
            tails = self.discount * following * rollouts.bootstrap.unsqueeze(-1)
            design = rows - discounted(tails, self.discount, rollouts.last).flatten(1, 2)
        returns = discounted(rollouts.rewards.double(), self.discount, rollouts.last)

        gram = rows.mT @ design
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += self.ridge * diagonal.abs() + (diagonal == 0)
        weights = torch.linalg.solve(gram, rows.mT @ returns.flatten(1).unsqueeze(2))

        def predict(inputs: Tensor) -> Tensor:
            return (inputs.flatten(1, 2) @ weights).view_as(returns).to(rollouts.rewards)

        return predict(features), None if following is None else predict(following)

    def _features(self, states: Tensor, time: Tensor) -> Tensor:
        states, clock = states.double(), time.double().unsqueeze(-1) / 100
        powers = [clock, clock * clock, clock * clock * clock] if self.timed else []
        return torch.cat([states, states * states, torch.ones_like(clock), *powers], -1)


@dataclass(frozen=True)
class RefittedBaseline:
    """A value network trained from `initial` on each task's standardised returns.

    An episode that was cut short counts as ended in those targets.
    """

    value: ValueFunction
    initial: Params
    step: Step
    discount: float = 0.99

    def __call__(self, params: Params, rollouts: Rollouts) -> Values:
        returns, mask = discounted(rollouts.rewards, self.discount, rollouts.last), rollouts.mask
        mean = masked_mean(returns, mask).view(-1, 1, 1)
        std = masked_std(returns, mask).view(-1, 1, 1)
        targets = rollouts.replace(returns=(returns - mean) / (std + 1e-8))
        # Minibatches are of episodes: packed steps would make a fit depend on the other tasks.
        problem = self.value.regression(params, targets, packed=False)
        fit = self.step(problem, self.initial.expand(len(params), -1), {}, np.random.default_rng(0))
        values, following = self.value(torch.cat([params, fit.params], 1), rollouts)
        return mean + std * values, None if following is None else mean + std * following
