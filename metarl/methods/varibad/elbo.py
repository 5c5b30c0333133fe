"""VariBAD's decoders, and the loss that trains them with the belief."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from metarl.core.masked import masked_sum
from metarl.core.protocols import Params
from metarl.methods.varibad.belief import BeliefEncoder
from metarl.nets.network import Network, NetworkGroup
from metarl.sampling.trial_replay import Sequences


@dataclass(frozen=True)
class SequentialVae:
    """loss = sum_t [ sum_i -log p(step i | m_t) + kl_weight KL(q_t || q_(t-1)) ], m_t ~ q_t.

    t runs over a trial's prefixes, the empty one included, and i over all its steps, the future
    included. q_(-1) is N(0, I). The loss is the mean over trials.
    """

    belief: BeliefEncoder
    reward_decoder: Network | None
    """Of (m, s', s, a), or with `states` of m alone and with an output for each."""
    state_decoder: Network | None
    """From (m, s, a) to s' - s."""
    states: Tensor | None = None
    bernoulli: bool = False
    state_weight: float = 1.0
    kl_weight: float = 0.1
    prefixes: int = 50
    targets: int = 50

    @cached_property
    def networks(self) -> NetworkGroup:
        return NetworkGroup(
            belief=self.belief, reward=self.reward_decoder, state=self.state_decoder
        )

    def loss(
        self, params: Params, trials: Sequences, rng: np.random.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its unweighted terms by name."""
        own = self.networks.split(params)
        beliefs = self.belief.along(own["belief"], trials.observations)
        before = pad(beliefs[:, :, :-1], (0, 0, 1, 0))
        prefix, has_prefix = _chosen(pad(trials.mask, (1, 0), value=True), self.prefixes, rng)
        target, has_target = _chosen(trials.mask, self.targets, rng)

        beliefs = _at(beliefs, prefix)
        mean, log_variance = beliefs.chunk(2, -1)
        noise = torch.as_tensor(rng.standard_normal(mean.shape)).to(mean)
        latents = mean + (0.5 * log_variance).exp() * noise
        terms = {"kl": masked_sum(kl(beliefs, _at(before, prefix)), has_prefix)}

        split, pairs = self.belief.feedback.split, has_prefix[..., None] & has_target[:, :, None]
        state = split(_at(trials.observations, target)).observation
        result = split(_at(trials.observations, target + 1))
        if self.reward_decoder is not None:
            if self.states is None:
                seen = (self.belief.features(own["belief"], x) for x in (result.reached, state))
                inputs = _every_pair(latents, *seen, result.action)
                predicted = self.reward_decoder(own["reward"], inputs).squeeze(-1)
            else:
                index = self._state_index(result.reached).unsqueeze(2).expand_as(pairs)
                predicted = self.reward_decoder(own["reward"], latents).gather(3, index)
            rewards = result.reward.mT.expand_as(predicted)
            terms["reward"] = masked_sum(self._reward_error(predicted, rewards), pairs)
        if self.state_decoder is not None:
            inputs = _every_pair(latents, self.belief.features(own["belief"], state), result.action)
            error = self.state_decoder(own["state"], inputs) - (result.reached - state).unsqueeze(2)
            terms["state"] = masked_sum(error.square().sum(-1), pairs)

        terms = {name: total.sum() / trials.mask.size(1) for name, total in terms.items()}
        weights = {"kl": self.kl_weight, "reward": 1.0, "state": self.state_weight}
        return torch.stack([weights[name] * x for name, x in terms.items()]).sum(), terms

    def expected_rewards(self, params: Params, beliefs: Tensor, noise: Tensor) -> Tensor:
        """Return the table's mean prediction for `[..., state]`, over `[draw, latent]` noise."""
        assert self.reward_decoder is not None
        mean, log_variance = beliefs.unsqueeze(-2).chunk(2, -1)
        latents = (mean + (0.5 * log_variance).exp() * noise).unsqueeze(0)
        predicted = self.reward_decoder(self.networks.split(params)["reward"], latents)[0]
        return (predicted.sigmoid() if self.bernoulli else predicted).mean(-2)

    def _reward_error(self, predicted: Tensor, rewards: Tensor) -> Tensor:
        if not self.bernoulli:
            return (predicted - rewards).square()
        paid = (rewards > 0).to(predicted)
        return binary_cross_entropy_with_logits(predicted, paid, reduction="none")

    def _state_index(self, observations: Tensor) -> Tensor:
        assert self.states is not None
        own = observations[..., None, : self.states.size(1)]  # an oracle's task follows
        return (own - self.states).abs().sum(-1).argmin(-1)


def kl(belief: Tensor, other: Tensor) -> Tensor:
    """Return KL(belief || other), for Gaussians given by their means and log-variances."""
    (mean, log_variance), (other_mean, other_log) = belief.chunk(2, -1), other.chunk(2, -1)
    ratio, shift = log_variance - other_log, (mean - other_mean).square() * (-other_log).exp()
    return 0.5 * (ratio.exp() - 1 - ratio + shift).sum(-1)


def _chosen(real: Tensor, most: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return up to `most` of each trial's times, without replacement, and which are `real`."""
    if real.size(2) <= most:
        return torch.arange(real.size(2), device=real.device).expand_as(real), real
    keys = torch.as_tensor(rng.random(real.shape), device=real.device) + real
    times = keys.topk(most).indices
    return times, real.gather(2, times)


def _at(values: Tensor, times: Tensor) -> Tensor:
    return values.take_along_dim(times.unsqueeze(3), 2)


def _every_pair(latents: Tensor, *steps: Tensor) -> Tensor:
    """Return `[1, trial, prefix, target, column]`: each prefix's latent beside each step."""
    step = torch.cat(steps, -1).unsqueeze(2).expand(-1, -1, latents.size(2), -1, -1)
    return torch.cat([latents.unsqueeze(3).expand(-1, -1, -1, step.size(3), -1), step], -1)
