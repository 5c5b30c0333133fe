"""Action distributions. Each packs into one tensor, for which all zeros is a valid value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from metarl.core.protocols import Distribution

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_EDGE = 1 - 1e-6  # a Beta's density is zero at the bounds themselves


@dataclass(frozen=True)
class Gaussian:
    """Independent normal columns. `log_std` broadcasts against `mean`."""

    mean: Tensor
    log_std: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) * (-self.log_std).exp()
        return -0.5 * (z * z).sum(-1) - (self.log_std + _LOG_ROOT_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + _LOG_ROOT_TAU + 0.5).sum(-1).expand(self.mean.shape[:-1])

    def kl(self, other: Self) -> Tensor:
        z = (self.mean - other.mean) * (-other.log_std).exp()
        log_ratio = self.log_std - other.log_std
        return 0.5 * (z * z).sum(-1) + (0.5 * (2 * log_ratio).exp() - 0.5 - log_ratio).sum(-1)

    def mismatch(self, other: Self) -> Tensor:
        return (self.mean - other.mean).square().sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def pack(self) -> Tensor:
        return torch.cat([self.mean, self.log_std.expand_as(self.mean)], -1)


@dataclass(frozen=True)
class Categorical:
    """One column that holds the index of a choice."""

    log_probs: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions.long()).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def mismatch(self, other: Self) -> Tensor:
        return self.kl(other)

    def sample(self, noise: Tensor) -> Tensor:
        edges = self.log_probs.exp().cumsum(-1)[..., :-1]
        return (edges < torch.special.ndtr(noise)).sum(-1, keepdim=True).to(noise.dtype)

    def pack(self) -> Tensor:
        return self.log_probs


@dataclass(frozen=True)
class Beta:
    """Independent columns on (-1, 1), with concentrations `1 + softplus(outputs)`."""

    outputs: Tensor

    @property
    def _unit(self) -> torch.distributions.Beta:
        alpha, beta = (1 + softplus(self.outputs)).chunk(2, -1)
        return torch.distributions.Beta(alpha, beta, validate_args=False)

    def log_prob(self, actions: Tensor) -> Tensor:
        on_unit: Tensor = self._unit.log_prob((actions.clamp(-_EDGE, _EDGE) + 1) / 2)
        return (on_unit - math.log(2)).sum(-1)

    def entropy(self) -> Tensor:
        on_unit: Tensor = self._unit.entropy()
        return (on_unit + math.log(2)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return torch.distributions.kl_divergence(self._unit, other._unit).sum(-1)

    def mismatch(self, other: Self) -> Tensor:
        return self.kl(other)

    def sample(self, noise: Tensor) -> Tensor:
        from scipy.special import betaincinv  # torch has no inverse of the Beta CDF

        unit = self._unit
        arguments = (unit.concentration1, unit.concentration0, torch.special.ndtr(noise))
        quantile = torch.as_tensor(betaincinv(*(x.detach().cpu().numpy() for x in arguments)))
        return (2 * quantile.to(noise) - 1).clamp(-_EDGE, _EDGE)

    def pack(self) -> Tensor:
        return self.outputs


@dataclass(frozen=True)
class Product:
    """Independent parts of one action, side by side."""

    parts: Sequence[Distribution]
    columns: list[int]

    def log_prob(self, actions: Tensor) -> Tensor:
        pairs = zip(self.parts, actions.split(self.columns, -1), strict=True)
        return torch.stack([part.log_prob(action) for part, action in pairs]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: Self) -> Tensor:
        return torch.stack([p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)]).sum(0)

    def mismatch(self, other: Self) -> Tensor:
        return torch.stack(
            [p.mismatch(q) for p, q in zip(self.parts, other.parts, strict=True)]
        ).sum(0)

    def sample(self, noise: Tensor) -> Tensor:
        pairs = zip(self.parts, noise.split(self.columns, -1), strict=True)
        return torch.cat([part.sample(own) for part, own in pairs], -1)

    def pack(self) -> Tensor:
        return torch.cat([part.pack() for part in self.parts], -1)
