"""The part that makes SAC: a tanh-Gaussian actor whose entropy is rewarded."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import softplus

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
        log_normal = -0.5 * (noise * noise + math.log(math.tau)) - pi.log_std
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))
        return u.tanh(), (log_normal - log_slope).sum(-1, keepdim=True)

    following = own
