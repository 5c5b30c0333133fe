"""The part that makes SAC: a tanh-Gaussian actor whose entropy is rewarded."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from metarl.algorithms.td3 import through_tanh
from metarl.nets.distributions import Gaussian


@dataclass(frozen=True)
class SquashedActions:
    """a = tanh(u), with u drawn from the policy's Gaussian."""

    correlated: ClassVar[bool] = False
    soft: ClassVar[bool] = True

    def explore(
        self, pi: Gaussian, noise: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return pi.sample(noise).tanh(), None

    def own(self, pi: Gaussian, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return a, and log pi(a) = log N(u) - sum log(1 - tanh(u)^2) as `[..., 1]`.

        Both terms are in forms that stay finite where the spread is tiny or tanh(u) rounds to 1.
        """
        u = pi.sample(noise)
        # -log(1 - tanh(u)^2) = 2 log(exp(u) + exp(-u)) - log 4
        varying = pi.log_std.sub(u.logaddexp(-u), alpha=2).addcmul(noise, noise, value=0.5)
        constant = u.size(-1) * (math.log(4) + 0.5 * math.log(math.tau))
        return u.tanh(), -constant - varying.sum(-1, keepdim=True)

    following = own

    def pullback(
        self, pi: Gaussian, noise: Tensor, actions: Tensor, for_actions: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the slopes of for_actions . a + weight * log pi(a) in the mean and in log_std.

        In u, a has the slope 1 - a^2, and log pi the slope 2 a. In log_std itself, log pi has -1.
        """
        for_u = through_tanh(actions, for_actions).addcmul_(actions, weight, value=2)
        return for_u, (for_u * noise).mul_(pi.log_std.exp()).sub_(weight)
