"""Learned value functions, and the problems that train them apart from the policy or with it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.auxiliary import AuxiliaryLoss
from metarl.algorithms.problems import Deferred, PolicyProblem, RolloutProblem
from metarl.core.masked import count, masked_mean
from metarl.core.problem import Evaluation, LinearMap, Scores
from metarl.core.protocols import Params
from metarl.core.rollouts import Rollouts
from metarl.losses.surrogates import loss_and_metrics
from metarl.nets.critics import ValueNetwork
from metarl.nets.linearized import linearize
from metarl.nets.policies import NetworkPolicy
from metarl.steps.linear_maps import hessian


@dataclass(frozen=True)
class ValueFunction:
    """A network on the states, or on the last hidden layer of `trunk`.

    Given a `horizon`, it also sees the share of it that has passed. Its own parameters are the
    last columns of a row that begins with the policy's.
    """

    network: ValueNetwork
    trunk: NetworkPolicy | None = None
    horizon: int | None = None
    weight_decay: float = 0.0
    has_kl: bool = False
    """Whether its problem gives a real KL, which costs two more passes. Adam needs none."""
    recurrent: bool = False
    """Its network reads each row's steps in order, so rows must be whole episodes and stay so."""

    def own(self, params: Params) -> Params:
        return params[:, -self.network.size :]

    def features(self, params: Params, rollouts: Rollouts, ahead: bool = False) -> Tensor:
        """Return the features of each step's state, or of its next state if `ahead`."""
        if self.trunk is not None:
            return self.trunk.features(params, rollouts, ahead).hidden
        features = rollouts.next_observations if ahead else rollouts.observations
        assert features is not None
        return features

    def predict(self, own: Params, features: Tensor, time: Tensor) -> Tensor:
        return self.network(own, self._inputs(features, time))

    def loss(self, own: Params, features: Tensor, rollouts: Rollouts) -> Tensor:
        """Return E[(V - returns)^2] + weight_decay * |parameters|^2."""
        error = self.predict(own, features, rollouts.time) - rollouts.returns
        loss = masked_mean(error * error, rollouts.mask)
        return loss + self.weight_decay * (own * own).sum(1) if self.weight_decay else loss

    def gradient(self, own: Params, features: Tensor, rollouts: Rollouts) -> tuple[Tensor, Tensor]:
        """Return `loss` and its gradient, for constant features. It is quicker than autograd."""
        parts, mask = self.network.parts, rollouts.mask
        network = parts[0] if len(parts) == 1 else self.network
        values, pull = linearize(network, own, self._inputs(features, rollouts.time))
        error = torch.where(mask, values.view_as(mask) - rollouts.returns, 0.0)
        half_slope = error / count(mask).clamp(min=1).view(-1, 1, 1)
        loss, (half, _) = (error * half_slope).sum((1, 2)), pull(half_slope.view_as(values))
        assert half is not None
        if decay := self.weight_decay:
            loss, half = loss + decay * (own * own).sum(1), half + decay * own
        return loss, 2 * half

    def _inputs(self, features: Tensor, time: Tensor) -> Tensor:
        if self.horizon is None:
            return features
        clock = (time / self.horizon).clamp(max=1).unsqueeze(-1)
        return torch.cat([features, clock.to(features)], -1)

    @torch.no_grad()
    def __call__(self, params: Params, rollouts: Rollouts) -> tuple[Tensor, Tensor | None]:
        """Serve as a baseline: return V(s), and V(s') if any step bootstraps."""
        own = self.own(params)
        values = self.predict(own, self.features(params, rollouts), rollouts.time)
        if rollouts.next_observations is None:
            return values, None
        return values, self.predict(own, self.features(params, rollouts, True), rollouts.time + 1)

    @torch.no_grad()
    def regression(
        self, params: Params, rollouts: Rollouts, start: Params, packed: bool = True
    ) -> "ValueProblem":
        """Return the problem of fitting its own parameters from `start`. The trunk stays fixed."""
        features = self.features(params, rollouts)
        frozen = rollouts.replace(observations=features, next_observations=None, memory=None)
        return ValueProblem(
            frozen.packed() if packed and not self.recurrent else frozen, self, start
        )


@dataclass(frozen=True)
class ValueProblem(RolloutProblem):
    """Least squares on rollouts whose observations are the value function's features.

    Its KL is between Gaussians around the old and the new values, whose variance is the old mean
    squared error: Schulman et al. (2016), section 5, https://arxiv.org/abs/1506.02438.
    """

    value: ValueFunction
    start: Params
    """The value function's own parameters before the step."""
    whole: "ValueProblem | None" = None
    """What this is a subset of. All parts share its variance."""

    def subset(self, indices: Tensor) -> Self:
        return replace(self, rollouts=self.rollouts.episodes(indices), whole=self.whole or self)

    def evaluate(self, params: Params) -> Evaluation:
        loss = self.value.loss(params, self.rollouts.observations, self.rollouts)
        if not self.value.has_kl:
            return Scores(loss, torch.zeros_like(loss))
        return Deferred(loss, lambda: self._kl(self.start, params), dict)

    def curvature(self, params: Params, fraction: float, rng: np.random.Generator) -> LinearMap:
        rollouts = self.rollouts.sample(fraction, rng, whole_rows=self.value.recurrent)
        sample = replace(self, rollouts=rollouts, whole=self.whole or self)
        return hessian(partial(sample._kl, params.detach()), params)

    def _predict(self, own: Params) -> Tensor:
        return self.value.predict(own, self.rollouts.observations, self.rollouts.time)

    def _kl(self, old: Params, new: Params) -> Tensor:
        change = masked_mean((self._predict(new) - self._predict(old)).square(), self.rollouts.mask)
        return change / (2 * (self.whole or self)._variance)

    @cached_property
    def _variance(self) -> Tensor:
        error = self._predict(self.start) - self.rollouts.returns
        return masked_mean(error.square(), self.rollouts.mask).clamp(min=1e-30)


@dataclass(frozen=True, kw_only=True)
class JointProblem(PolicyProblem):
    """The policy's loss, plus `coefficient` times a value loss, plus auxiliary losses.

    The policy's layers run once for all of them.
    """

    value: ValueFunction | None = None
    coefficient: float = 0.5
    auxiliary: tuple[tuple[AuxiliaryLoss, slice], ...] = ()
    """Each loss, and the columns of the row that are its parameters."""

    def gradient(self, params: Params, penalty: Tensor | None = None) -> tuple[Evaluation, Tensor]:
        """A value network that shares nothing with the policy is differentiated apart."""
        value, rollouts = self.value, self.rollouts
        if type(self) is not JointProblem or value is None or value.trunk or self.auxiliary:
            return super().gradient(params, penalty)
        others, own = params.detach().tensor_split([-value.network.size], 1)
        alone = PolicyProblem(rollouts, self.policy, self.objective, self.clip)
        result, for_others = alone.gradient(others, penalty)
        loss, for_own = value.gradient(own, rollouts.observations, rollouts)
        total = result.loss.detach().add(loss, alpha=self.coefficient)
        gradient = torch.cat([for_others, self.coefficient * for_own], 1)
        return Deferred(total, lambda: result.kl, lambda: result.metrics), gradient

    def evaluate(self, params: Params) -> Evaluation:
        rollouts, policy, value = self.rollouts, self.policy, self.value
        assert isinstance(policy, NetworkPolicy)
        shares_trunk = value is not None and value.trunk is not None
        if shares_trunk or self.auxiliary:
            features = policy.features(params, rollouts)
            pi = policy.from_hidden(params, features.hidden, rollouts.illegal)
        else:
            pi = policy(params, rollouts)
        if value is not None:
            inputs = features.hidden if shares_trunk else rollouts.observations
            value_loss = value.loss(value.own(params), inputs, rollouts)
        loss, metrics = self.objective_at(params, pi)
        if value is not None:
            loss = loss + self.coefficient * value_loss
        for auxiliary, columns in self.auxiliary:
            extra, found = loss_and_metrics(auxiliary(params[:, columns], features, rollouts))
            total = metrics.get("auxiliary/loss", 0.0) + extra.detach()
            loss, metrics = loss + extra, metrics | found | {"auxiliary/loss": total}
        return self.scores(pi, loss, metrics)
