"""The parts of DDPG and TD3: a deterministic actor, and critics of the expected return."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from metarl.losses import bellman
from metarl.nets.distributions import Gaussian

_OU_MEMORY = 0.85


@dataclass(frozen=True)
class DeterministicActions:
    """a = tanh(mean). Noise is added to explore, and to smooth the critics' targets."""

    exploration_std: float = 0.1
    correlated: bool = False
    """Explore with Ornstein-Uhlenbeck noise of the same long-run standard deviation."""
    target_noise: float = 0.0
    target_noise_clip: float = 0.5
    soft: ClassVar[bool] = False

    def explore(
        self, pi: Gaussian, noise: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if memory is not None:
            noise = memory = _OU_MEMORY * memory + (1 - _OU_MEMORY**2) ** 0.5 * noise
        return (pi.mean.tanh() + self.exploration_std * noise).clamp(-1, 1), memory

    def own(self, pi: Gaussian, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        return pi.mean.tanh(), None

    def following(self, pi: Gaussian, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        smoothing = (self.target_noise * noise).clamp(
            -self.target_noise_clip, self.target_noise_clip
        )
        return (pi.mean.tanh() + smoothing).clamp(-1, 1), None

    def pullback(
        self, pi: Gaussian, noise: Tensor, actions: Tensor, for_actions: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the slopes of for_actions . a in the mean and in log_std, for `own` actions a."""
        return through_tanh(actions, for_actions), torch.zeros_like(actions)


def through_tanh(outputs: Tensor, slope: Tensor) -> Tensor:
    return slope.addcmul(slope, outputs * outputs, value=-1)


@dataclass(frozen=True)
class ExpectedReturns:
    """One output for each critic. Several critics are believed at their minimum."""

    outputs: ClassVar[int] = 1

    def combine(self, values: Tensor, optimism: Tensor) -> Tensor:
        return values.amin(1)

    def shares(self, values: Tensor, optimism: Tensor) -> Tensor:
        """Return the slope of `combine` in the values. Critics that tie share it."""
        lowest = (values == values.amin(1, keepdim=True)).to(values.dtype)
        return lowest.div_(lowest.sum(1, keepdim=True))

    def loss(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.squared_error(values, targets)

    def slope(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.squared_error_slope(values, targets)

    def metrics(self, values: Tensor) -> dict[str, Tensor]:
        return {}
