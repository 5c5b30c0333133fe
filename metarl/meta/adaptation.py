"""The inner update, phi = adapt(theta, support)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.auxiliary import LearnedObjective, bound
from metarl.algorithms.problems import PolicyProblem
from metarl.core.masked import masked_mean
from metarl.core.problem import Step
from metarl.core.protocols import Objective, Params, PolicyFunction
from metarl.core.rollouts import Rollouts
from metarl.losses.surrogates import loss_and_metrics
from metarl.steps.differentiable import descend

LARGEST_WEIGHT = 100.0
"""Importance weights are cut here: over hundreds of updates a few would swamp the rest."""

ROUNDING = 1e-3
"""Log-probabilities that differ by less, in root mean square, are taken for the same policy's."""

Anchor = Literal["behaviour", "kl", "ratio", "reweighted", "reweighted by episode"]
"""What the objective measures the moving policy against.

- `behaviour`: the distributions stored at sampling.
- `kl`: for a KL, the policy that the adaptation starts from.
- `ratio`: that policy for ratios too.
- `reweighted`: likewise, and each advantage is weighted by the constant pi_theta / pi_behaviour,
  so that the support stays usable while several outer updates move theta.
- `reweighted by episode`: the same, by the product of those weights over the episode.
"""


class ExactAdaptation(Protocol):
    """An inner step that the meta-gradient can pass through, such as `GradientAdaptation`.

    It may also have `symmetric`: true if its Jacobian is 1 - rate * a Hessian, with one rate.
    """

    @property
    def whole_episodes(self) -> bool: ...

    def __call__(self, params: Params, support: Rollouts, sample: Rollouts | None, /) -> Params: ...


@dataclass(frozen=True)
class InnerLoss:
    """The inner objective on some rollouts, as a function of the policy's parameters."""

    policy: PolicyFunction
    objective: Objective
    rollouts: Rollouts

    def __call__(self, phi: Params) -> Tensor:
        return loss_and_metrics(self.objective(self.policy(phi, self.rollouts), self.rollouts))[0]

    def detached(self) -> "InnerLoss":
        """Return the same loss, with a constant anchor."""
        behaviour, log_prob = self.rollouts.behaviour.detach(), self.rollouts.log_prob.detach()
        constant = self.rollouts.replace(behaviour=behaviour, log_prob=log_prob)
        return InnerLoss(self.policy, self.objective, constant)


@dataclass(frozen=True)
class GradientAdaptation:
    """`epochs` times phi <- phi - rate * grad objective(phi). Differentiable in theta.

    MAML: Finn et al. (2017), https://arxiv.org/abs/1703.03400.
    """

    policy: PolicyFunction
    objective: Objective | LearnedObjective
    rate: float | Tensor = 0.1
    """A number, or a factor for each parameter: zero freezes it, as in ANIL."""
    learned_rates: bool = False
    """Multiply `rate` by the row's columns after the policy's, as in Meta-SGD."""
    epochs: int = 1
    anchor: Anchor = "behaviour"
    whole_episodes: bool = False
    """Whether the objective links an episode's steps, so that a sample must keep them together."""

    @property
    def symmetric(self) -> bool:
        """Whether the Jacobian is 1 - rate * Hessian. A subclass that keeps that has to say so."""
        return (
            type(self) is GradientAdaptation
            and (self.epochs, self.anchor, self.learned_rates) == (1, "behaviour", False)
            and not isinstance(self.rate, Tensor)
            and not isinstance(self.objective, LearnedObjective)
        )

    def __call__(self, params: Params, support: Rollouts, sample: Rollouts | None = None) -> Params:
        """Adapt on `support`. Given a `sample` of it, only the derivative comes from the sample."""
        others = params.size(1) - self.policy.size  # not splitting saves a copy in each derivative
        phi, rest = (
            params.split([self.policy.size, others], 1) if others else (params, params[:, :0])
        )
        rate = self.rate * rest[:, : self.policy.size] if self.learned_rates else self.rate
        anchored = partial(_anchored, self.policy, self.anchor, phi)
        on = partial(InnerLoss, self.policy, bound(self.objective, params))
        full = on(anchored(support))
        phi = self.move(phi, rate, full, None if sample is None else on(anchored(sample)))
        return torch.cat([phi, rest], 1) if rest.numel() else phi

    def move(
        self, theta: Params, rate: float | Tensor, full: InnerLoss, sample: InnerLoss | None
    ) -> Params:
        """Return the adapted policy's parameters, with their graph if `theta` has one."""
        phi = theta
        for _ in range(self.epochs):
            phi = descend(full, phi, rate, sample)
        return phi


@dataclass(frozen=True)
class WithStd:
    """An inner step after which the standard deviation is a constant, as in GMPS.

    Wide noise makes the support informative, and would then spoil the adapted policy's return.
    """

    adaptation: Callable[..., Params]
    columns: slice
    """Where a row holds the logarithm of the standard deviation."""
    std: float
    whole_episodes: bool = False

    def __call__(self, params: Params, *rollouts: Rollouts | None) -> Params:
        phi = self.adaptation(params, *rollouts).clone()
        phi[:, self.columns] = math.log(self.std)
        return phi


@dataclass(frozen=True)
class StepAdaptation:
    """Any step as the inner optimizer, with fresh state. It is a black box: first-order only."""

    policy: PolicyFunction
    objective: Objective | LearnedObjective
    step: Step

    def __call__(self, params: Params, support: Rollouts) -> Params:
        problem = PolicyProblem(
            recentred(self.policy, params, support), self.policy, self.objective
        )
        return self.step(problem, params, {}, np.random.default_rng(0)).params


@torch.no_grad()
def recentred(policy: PolicyFunction, theta: Params, support: Rollouts) -> Rollouts:
    """Return `support` as if `theta` had collected it, so that a trust region lies around `theta`.

    A task whose support `theta` did collect keeps it as it is, rounding included.
    """
    anchored = _anchored(policy, "reweighted", theta, support)
    gap = masked_mean((anchored.log_prob - support.log_prob).square(), support.mask)
    moved = (gap > ROUNDING**2).view(-1, 1, 1)
    return support.replace(
        behaviour=anchored.behaviour.where(moved.unsqueeze(3), support.behaviour),
        log_prob=anchored.log_prob.where(moved, support.log_prob),
        advantages=anchored.advantages.where(moved, support.advantages),
    )


def _anchored(
    policy: PolicyFunction, anchor: Anchor, theta: Params, rollouts: Rollouts
) -> Rollouts:
    """The anchor is constant for the inner derivative, and live for the outer one."""
    if anchor == "behaviour":
        return rollouts
    start = policy(theta, rollouts)
    anchored = rollouts.replace(behaviour=start.pack())
    if anchor == "kl":
        return anchored
    log_prob, advantages = start.log_prob(rollouts.actions), rollouts.advantages
    if anchor != "ratio":
        log_weights = (log_prob.detach() - rollouts.log_prob) * rollouts.mask
        if anchor == "reweighted by episode":
            log_weights = log_weights.sum(2, keepdim=True)
        advantages = advantages * log_weights.exp().clamp(max=LARGEST_WEIGHT)
    return anchored.replace(log_prob=log_prob, advantages=advantages)
