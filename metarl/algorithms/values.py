"""Learned value functions, and the problems that train them apart from the policy or with it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metarl.algorithms.problems import PolicyProblem, RolloutProblem
from metarl.core.masked import masked_mean
from metarl.core.problem import Evaluation, Scores
from metarl.core.protocols import Params
from metarl.core.rollouts import Rollouts
from metarl.nets.critics import ValueNetwork
from metarl.nets.policies import NetworkPolicy


@dataclass(frozen=True)
class ValueFunction:
    """A network on the states, or on the embedding of `trunk`.

    Given a `horizon`, it also sees the share of it that has passed. Its own parameters are the
    last columns of a row that begins with the policy's.
    """

    network: ValueNetwork
    trunk: NetworkPolicy | None = None
    horizon: int | None = None
    weight_decay: float = 0.0

    def own(self, params: Params) -> Params:
        return params[:, -self.network.size :]

    def features(self, params: Params, rollouts: Rollouts, ahead: bool = False) -> Tensor:
        """Return the features of each step's state, or of its next state if `ahead`."""
        if self.trunk is not None:
            return self.trunk.embedding(params, rollouts, ahead)
        features = rollouts.next_observations if ahead else rollouts.observations
        assert features is not None
        return features

    def predict(self, own: Params, features: Tensor, time: Tensor) -> Tensor:
        if self.horizon is not None:
            clock = (time / self.horizon).clamp(max=1).unsqueeze(-1)
            features = torch.cat([features, clock.to(features)], -1)
        return self.network(own, features)

    def loss(self, own: Params, features: Tensor, rollouts: Rollouts) -> Tensor:
        """Return E[(V - returns)^2] + weight_decay * |parameters|^2."""
        error = self.predict(own, features, rollouts.time) - rollouts.returns
        loss = masked_mean(error * error, rollouts.mask)
        return loss + self.weight_decay * (own * own).sum(1) if self.weight_decay else loss

    @torch.no_grad()
    def __call__(self, params: Params, rollouts: Rollouts) -> tuple[Tensor, Tensor | None]:
        """Serve as a baseline: return V(s), and V(s') if any step bootstraps."""
        own = self.own(params)
        values = self.predict(own, self.features(params, rollouts), rollouts.time)
        if rollouts.next_observations is None:
            return values, None
        return values, self.predict(own, self.features(params, rollouts, True), rollouts.time + 1)

    @torch.no_grad()
    def regression(self, params: Params, rollouts: Rollouts, packed: bool = True) -> "ValueProblem":
        """Return the problem of fitting its own parameters. No gradient reaches the trunk."""
        features = self.features(params, rollouts)
        frozen = rollouts.replace(observations=features, next_observations=None, memory=None)
        return ValueProblem(frozen.packed() if packed else frozen, self)


@dataclass(frozen=True)
class ValueProblem(RolloutProblem):
    """Least squares on rollouts whose observations are the value function's features."""

    value: ValueFunction

    def evaluate(self, params: Params) -> Evaluation:
        loss = self.value.loss(params, self.rollouts.observations, self.rollouts)
        return Scores(loss, torch.zeros_like(loss))


@dataclass(frozen=True, kw_only=True)
class JointProblem(PolicyProblem):
    """The policy's loss plus `coefficient` times the value loss. A shared trunk runs once."""

    value: ValueFunction
    coefficient: float = 0.5

    def evaluate(self, params: Params) -> Evaluation:
        rollouts, trunk = self.rollouts, self.value.trunk
        features = self.value.features(params, rollouts)
        pi = trunk.from_embedding(params, features) if trunk else self.policy(params, rollouts)
        value_loss = self.value.loss(self.value.own(params), features, rollouts)
        loss = self.objective(pi, rollouts) + self.coefficient * value_loss
        return self.scores(pi, loss + self.extra(params, features))

    def extra(self, params: Params, features: Tensor) -> Tensor | float:
        """Return a further loss on the value function's features."""
        return 0.0
