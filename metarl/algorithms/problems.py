"""Problems on one batch of rollouts: improving a policy, fitting values, or both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.auxiliary import LearnedObjective, bound
from metarl.core.masked import centre, count, masked_std
from metarl.core.problem import Evaluation, LinearMap, Problem
from metarl.core.protocols import Distribution, Objective, Params, PolicyFunction
from metarl.core.rollouts import Rollouts
from metarl.losses.diagnostics import diagnose
from metarl.losses.surrogates import loss_and_metrics, mean_kl
from metarl.steps.linear_maps import gauss_newton


class Deferred:
    """An `Evaluation` that computes its KL and metrics only if asked: most minibatches don't."""

    def __init__(
        self, loss: Tensor, kl: Callable[[], Tensor], metrics: Callable[[], Mapping[str, Tensor]]
    ) -> None:
        self.loss, self._kl, self._metrics = loss, kl, metrics

    @cached_property
    def kl(self) -> Tensor:
        return self._kl()

    @cached_property
    def metrics(self) -> Mapping[str, Tensor]:
        return self._metrics()


@dataclass(frozen=True)
class RolloutProblem(Problem):
    """A problem with one member for each task of its rollouts, whose units are their rows."""

    rollouts: Rollouts

    @property
    def units(self) -> int:
        return self.rollouts.mask.size(1)

    @property
    def samples(self) -> int:
        return self.rollouts.mask.numel()

    @property
    def weight(self) -> Tensor:
        return count(self.rollouts.mask)

    def subset(self, indices: Tensor) -> Self:
        return replace(self, rollouts=self.rollouts.episodes(indices))


@dataclass(frozen=True)
class PolicyProblem(RolloutProblem):
    """Minimise an objective while the policy stays near the one that collected the rollouts."""

    policy: PolicyFunction
    objective: Objective | LearnedObjective
    clip: float = 0.2
    """Only for the logged clip fraction."""
    per_minibatch: bool = False
    """Whether each minibatch standardises its advantages."""

    def minibatch(self, indices: Tensor) -> Self:
        part = self.subset(indices)
        if not self.per_minibatch:
            return part
        advantages, mask = part.rollouts.advantages, part.rollouts.mask
        std = masked_std(advantages, mask).view(-1, 1, 1)
        # Equal advantages, such as a single one, have no scale and stay as they are.
        varies = std > 1e-6 * advantages.abs().amax((1, 2), keepdim=True)
        scaled = torch.where(varies, centre(advantages, mask) / std, advantages)
        return replace(part, rollouts=part.rollouts.replace(advantages=scaled))

    def evaluate(self, params: Params) -> Evaluation:
        pi = self.policy(params, self.rollouts)
        return self.scores(pi, *self.objective_at(params, pi))

    def objective_at(self, params: Params, pi: Distribution) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the objective's loss, and the metrics that it gives beside it."""
        return loss_and_metrics(bound(self.objective, params)(pi, self.rollouts))

    def scores(self, pi: Distribution, loss: Tensor, metrics: dict[str, Tensor]) -> Evaluation:
        rollouts = self.rollouts
        return Deferred(
            loss,
            lambda: mean_kl(self.policy.unpack(rollouts.behaviour), pi, rollouts),
            lambda: diagnose(pi, rollouts, self.clip) | metrics,
        )

    def curvature(self, params: Params, fraction: float, rng: np.random.Generator) -> LinearMap:
        """Return the Fisher matrix: the Hessian of KL(pi_params || pi) at pi = pi_params."""
        sample, unpack = self.rollouts.sample(fraction, rng), self.policy.unpack
        return gauss_newton(
            lambda moved: self.policy(moved, sample).pack(),
            lambda here, moved: mean_kl(unpack(here), unpack(moved), sample),
            params,
        )
