"""What a learner sees of raw observations and rewards."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Floats
from metarl.core.transitions import Transitions
from metarl.losses.returns import discounted
from metarl.sampling.normalizer import Moments


@dataclass(frozen=True)
class Normalizer:
    """Maps observations to clip((observations - mean) / std), except where they are `kept`."""

    mean_and_std: tuple[Tensor, Tensor] | None = None
    clip: float = 10.0
    kept: Tensor | None = None

    def __call__(self, observations: Tensor) -> Tensor:
        if self.mean_and_std is None:
            return observations
        mean, std = self.mean_and_std
        normalized = ((observations - mean) / std).clamp_(-self.clip, self.clip)
        return normalized if self.kept is None else torch.where(self.kept, observations, normalized)

    def into(self, out: Floats, observations: Floats) -> None:
        """Do the same on float32 arrays."""
        if self.mean_and_std is None:
            out[...] = observations
            return
        mean, std, low, high = self._arrays
        np.minimum(np.maximum((observations - mean) / std, low), high, out=out)

    @cached_property
    def _arrays(self) -> list[Floats]:
        """A kept column has mean 0, std 1 and no bounds."""
        assert self.mean_and_std is not None
        mean, std = self.mean_and_std
        kept = torch.zeros_like(mean, dtype=torch.bool) if self.kept is None else self.kept
        high = torch.full_like(mean, self.clip).masked_fill(kept, torch.inf)
        return [
            x.numpy() for x in (mean.masked_fill(kept, 0), std.masked_fill(kept, 1), -high, high)
        ]


@dataclass(frozen=True)
class Preprocess:
    """Fixed transforms. Learning from data gives a new value, so an evaluation cannot change them.

    `observations` and `returns` hold running moments, or `None` where that normalisation is off.
    """

    observations: Moments | None = None
    observation_clip: float = 10.0
    returns: Moments | None = None
    discount: float = 0.99
    reward_scale: float = 1.0
    reward_clip: float = 0.0
    unnormalized: Tensor | None = None
    """`[column]`: true where an observation stays as it is, as pixels do for an encoder."""

    @cached_property
    def normalize(self) -> Normalizer:
        """The function of the observations."""
        if self.observations is None:
            return Normalizer()
        return Normalizer(self.mean_and_std, self.observation_clip, self.unnormalized)

    def scale(self, rewards: Tensor) -> Tensor:
        """Return clip(reward_scale * rewards / the return's root mean square)."""
        rewards = rewards * self.reward_scale
        if self.returns is not None:
            rewards = rewards / (self.returns.variance + self.returns.mean**2 + 1e-8).sqrt().item()
        return rewards.clamp(-self.reward_clip, self.reward_clip) if self.reward_clip else rewards

    def __call__(self, raw: Rollouts) -> Rollouts:
        following = None if raw.next_observations is None else self.normalize(raw.next_observations)
        observations = self.normalize(raw.observations)
        return raw.replace(
            observations=observations, next_observations=following, rewards=self.scale(raw.rewards)
        )

    def transitions(self, raw: Transitions) -> Transitions:
        """Replay holds raw values, so that a batch is filtered by today's statistics."""
        return raw._replace(
            observations=self.normalize(raw.observations),
            rewards=self.scale(raw.rewards),
            next_observations=self.normalize(raw.next_observations),
        )

    def after_observations(self, raw: Rollouts) -> Self:
        """Learn from `raw`. Call it after the update, which must see what the actor saw."""
        if self.observations is None:
            return self
        return replace(self, observations=self.observations.including(raw.observations[raw.mask]))

    def after_rewards(self, raw: Rollouts) -> Self:
        """Learn the size of the discounted return from `raw`."""
        if self.returns is None:
            return self
        returns = discounted(raw.rewards, self.discount, raw.last)[raw.mask]
        return replace(self, returns=self.returns.including(returns.unsqueeze(1)))

    def blank(self) -> Self:
        """Return one that has seen no observations."""
        if self.observations is None:
            return self
        mean = self.observations.mean
        return replace(self, observations=Moments.empty(len(mean), mean.device))

    def merged(self, observations: Moments | None) -> Self:
        """Learn from observations of which a `blank` one saw the rollouts."""
        if self.observations is None or observations is None:
            return self
        return replace(self, observations=self.observations.merged(observations))

    def state_dict(self) -> dict[str, Any]:
        moments = {"observations": self.observations, "returns": self.returns}
        return {name: value._asdict() for name, value in moments.items() if value is not None}

    def loaded(self, state: dict[str, Any]) -> Self:
        moments: dict[str, Any] = {name: Moments(**value) for name, value in state.items()}
        return replace(self, **moments)

    @cached_property
    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        assert self.observations is not None
        _, mean, variance = self.observations
        return mean.float(), torch.sqrt(variance + 1e-8).float()
