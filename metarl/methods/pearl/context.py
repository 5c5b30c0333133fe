"""Inference of a task variable from transitions, as a product of Gaussians."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from metarl.core.protocols import Params
from metarl.core.transitions import Transitions
from metarl.nets.distributions import Gaussian
from metarl.nets.encoder import EncodedMLP, Encoder
from metarl.nets.linearized import linearize
from metarl.nets.mlp import MLP
from metarl.nets.network import Layout, Network


class Belief(NamedTuple):
    """A Gaussian in the form whose products are sums. Each field is `[task, latent]`."""

    precision: Tensor
    weighted_mean: Tensor
    """The mean times the precision."""

    @classmethod
    def prior(cls, tasks: int, latent: int, like: Tensor) -> "Belief":
        """Return N(0, I) for each task."""
        return cls(like.new_ones(tasks, latent), like.new_zeros(tasks, latent))

    def times(self, means: Tensor, precisions: Tensor) -> "Belief":
        """Multiply by Gaussian factors, `[task, factor, latent]`."""
        return Belief(
            self.precision + precisions.sum(1), self.weighted_mean + (precisions * means).sum(1)
        )

    def gaussian(self) -> Gaussian:
        return Gaussian(self.weighted_mean / self.precision, -0.5 * self.precision.log())


@dataclass(frozen=True)
class ContextEncoder:
    """Maps each transition (s, a, r), or (s, a, r, s'), to a Gaussian factor over z."""

    network: MLP
    next_states: bool = False
    states: Encoder | None = None
    """Turns s and s' into features. Its parameters come first in the row."""

    @property
    def latent(self) -> int:
        return self.network.sizes[-1] // 2

    @property
    def layout(self) -> Layout:
        return self._whole.layout

    def init(self, rng: np.random.Generator) -> Tensor:
        return self._whole.init(rng)

    @property
    def _whole(self) -> Network:
        return self.network if self.states is None else EncodedMLP(self.states, self.network)

    def __call__(
        self, params: Params, belief: Belief, context: Transitions, mask: Tensor | None = None
    ) -> Belief:
        """Return `belief` times the factors of `context`, where `mask` `[task, step]` is true."""
        outputs = self._factors(context)(params, self._inputs(context))
        means, raw = outputs.view(*context.rewards.shape[:2], -1).chunk(2, 2)
        precisions = softplus(raw)
        return belief.times(means, precisions if mask is None else precisions * mask.unsqueeze(2))

    def linearize(
        self, params: Params, context: Transitions
    ) -> tuple[Gaussian, Callable[[Tensor, Tensor], Tensor]]:
        """Return the posterior, and a map from slopes in its mean and log_std to the gradient."""
        outputs, pull = linearize(self._factors(context), params, self._inputs(context))
        # Samples lie last, where torch's vector instructions reach them.
        means, raw = (
            outputs.view(len(context.rewards), -1, 2 * self.latent).mT.contiguous().chunk(2, 1)
        )
        precisions = softplus(raw)
        belief = Belief.prior(len(means), self.latent, params).times(means.mT, precisions.mT)
        q = belief.gaussian()

        def pullback(for_mean: Tensor, for_log_std: Tensor) -> Tensor:
            """mean = sum_i p_i m_i / P and log_std = -log P / 2, where P = 1 + sum_i p_i."""
            for_sum = (for_mean / belief.precision).unsqueeze(2)
            for_total = (-0.5 * for_log_std / belief.precision).unsqueeze(2)
            for_precisions = for_total.addcmul(for_sum, means - q.mean.unsqueeze(2))
            slope = torch.cat([for_sum * precisions, for_precisions.mul_(raw.sigmoid())], 1)
            gradient, _ = pull(slope.mT.reshape(outputs.shape))
            assert gradient is not None
            return gradient

        return q, pullback

    def _inputs(self, context: Transitions) -> Tensor:
        """Return `[1, transition, column]`, for all tasks."""
        following = [context.next_observations] * self.next_states
        inputs = torch.cat([context.observations, context.actions, context.rewards, *following], 2)
        return inputs.view(1, -1, inputs.size(2))

    def _factors(self, context: Transitions) -> Callable[[Params, Tensor], Tensor]:
        """Return the function of the parameters and of `_inputs`."""
        if (encoder := self.states) is None:
            return self.network
        start = sum(field.size(2) for field in context[:3])  # of s', which is encoded as s is

        def encoded(params: Params, inputs: Tensor) -> Tensor:
            own, params = params.tensor_split([encoder.size], 1)
            parts = inputs.tensor_split([start], 2)[: 1 + self.next_states]
            return self.network(params, torch.cat([encoder(own, part) for part in parts], 2))

        return encoded
