"""The parts of DDPG and TD3: a deterministic actor, and critics of the expected return."""

from dataclasses import dataclass
from typing import ClassVar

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


@dataclass(frozen=True)
class ExpectedReturns:
    """One output for each critic. Several critics are believed at their minimum."""

    outputs: ClassVar[int] = 1

    def combine(self, values: Tensor, optimism: Tensor) -> Tensor:
        return values.amin(1)

    def loss(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.squared_error(values, targets)

    def slope(self, values: Tensor, targets: Tensor) -> Tensor:
        return bellman.squared_error_slope(values, targets)

    def metrics(self, values: Tensor) -> dict[str, Tensor]:
        return {}
