"""Policy-gradient objectives. Each maps the policy at every step to one loss per member."""

from collections.abc import Callable

import torch
from torch import Tensor

from metarl.core.masked import masked_mean
from metarl.core.protocols import Distribution, Objective
from metarl.core.rollouts import Rollouts


def log_ratio(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return log pi(a|s) - log pi_behaviour(a|s). Padding is zeroed here, before any `exp`."""
    return torch.where(rollouts.mask, pi.log_prob(rollouts.actions) - rollouts.log_prob, 0.0)


def log_likelihood(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[log pi(a|s) * A]."""
    return -masked_mean(pi.log_prob(rollouts.actions) * rollouts.advantages, rollouts.mask)


def ratio_surrogate(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[pi(a|s) / pi_behaviour(a|s) * A]."""
    return -masked_mean(log_ratio(pi, rollouts).exp() * rollouts.advantages, rollouts.mask)


def clipped_surrogate(pi: Distribution, rollouts: Rollouts, clip: float = 0.2) -> Tensor:
    """Return -E[min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A)]."""
    ratio, advantages = log_ratio(pi, rollouts).exp(), rollouts.advantages
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
    return -masked_mean(gain, rollouts.mask)


def dice(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[(W_t - W_{t-1}) * A], where W_t is the product of the ratios up to step t.

    With undiscounted returns-to-go as A, summing by parts gives sum_t W_t r_t, whose derivatives
    of every order estimate the expected return's. Rows must be whole episodes.
    """
    step = log_ratio(pi, rollouts)
    through = step.cumsum(2)
    weights = through.exp() - (through - step).exp()
    return -masked_mean(weights * rollouts.advantages, rollouts.mask)


def mean_kl(old: Distribution, pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return E[KL(old(.|s) || pi(.|s))]."""
    return masked_mean(old.kl(pi), rollouts.mask)


def with_entropy(objective: Objective, weight: float) -> Objective:
    """Return `objective - weight * E[entropy]`."""

    def regularised(pi: Distribution, rollouts: Rollouts) -> Tensor:
        return objective(pi, rollouts) - weight * masked_mean(pi.entropy(), rollouts.mask)

    return regularised if weight else objective


def with_kl_penalty(
    objective: Objective, unpack: Callable[[Tensor], Distribution], weight: float
) -> Objective:
    """Return `objective + weight * E[KL(behaviour || pi)]`."""

    def penalised(pi: Distribution, rollouts: Rollouts) -> Tensor:
        return objective(pi, rollouts) + weight * mean_kl(unpack(rollouts.behaviour), pi, rollouts)

    return penalised
