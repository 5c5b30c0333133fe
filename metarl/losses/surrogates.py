"""Policy-gradient objectives. Each maps the policy at every step to one loss per member.

`pi` and `rollouts` are `[member, row, time]`, E[.] is the mean over a member's real steps, and A is
`rollouts.advantages`.
"""

from collections.abc import Callable
from typing import SupportsFloat

import torch
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.masked import masked_mean
from metarl.core.protocols import Distribution, Loss, Objective
from metarl.core.rollouts import Rollouts


def loss_and_metrics(result: Loss) -> tuple[Tensor, dict[str, Tensor]]:
    """Return what an objective gave as its loss and its metrics, each `[member]`."""
    if isinstance(result, Tensor):
        return result, {}
    try:
        loss, given = result
        like = loss.detach().reshape(-1)
        metrics = {name: torch.as_tensor(x).detach().to(like) for name, x in given.items()}
        return loss, {name: x.reshape(-1).expand_as(like) for name, x in metrics.items()}
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UsageError(
            "An objective must return a tensor with a loss for each member, or that and a "
            f"dictionary of metrics, each one number or one for each member: {error}"
        ) from error


def log_ratio(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return log pi(a|s) - log pi_behaviour(a|s). Padding is zeroed here, before any `exp`."""
    return torch.where(rollouts.mask, pi.log_prob(rollouts.actions) - rollouts.log_prob, 0.0)


def log_likelihood(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[log pi(a|s) * A].

    REINFORCE: Williams (1992), https://doi.org/10.1007/BF00992696.
    """
    return -masked_mean(pi.log_prob(rollouts.actions) * rollouts.advantages, rollouts.mask)


def ratio_surrogate(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[pi(a|s) / pi_behaviour(a|s) * A].

    TRPO: Schulman et al. (2015), https://arxiv.org/abs/1502.05477. As an inner objective it is
    ProMP's low-variance curvature estimator: Rothfuss et al. (2019), https://arxiv.org/abs/1810.06784.
    """
    return -masked_mean(log_ratio(pi, rollouts).exp() * rollouts.advantages, rollouts.mask)


def clipped_surrogate(pi: Distribution, rollouts: Rollouts, clip: float = 0.2) -> Tensor:
    """Return -E[min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A)].

    PPO: Schulman et al. (2017), https://arxiv.org/abs/1707.06347.
    """
    ratio, advantages = log_ratio(pi, rollouts).exp(), rollouts.advantages
    with torch.no_grad():  # where the clipped term is the smaller, its ratio is a constant
        clipped = ratio.clamp(1 - clip, 1 + clip)
        unclipped = (ratio - clipped) * advantages <= 0
    return -masked_mean(ratio.where(unclipped, clipped) * advantages, rollouts.mask)


def dice(pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return -E[(W_t - W_{t-1}) * A], where W_t is the product of the ratios up to step t.

    With undiscounted returns-to-go as A, summing by parts gives sum_t W_t r_t, whose derivatives
    of every order estimate the expected return's. Rows must be whole episodes.

    DiCE: Foerster et al. (2018), https://arxiv.org/abs/1802.05098.
    """
    step = log_ratio(pi, rollouts)
    through = step.cumsum(2)
    weights = through.exp() - (through - step).exp()
    return -masked_mean(weights * rollouts.advantages, rollouts.mask)


def mean_kl(old: Distribution, pi: Distribution, rollouts: Rollouts) -> Tensor:
    """Return E[KL(old(.|s) || pi(.|s))]."""
    return masked_mean(old.kl(pi), rollouts.mask)


def with_entropy(objective: Objective, weight: SupportsFloat) -> Objective:
    """Return `objective - weight * E[entropy]`.

    Mnih et al. (2016), https://arxiv.org/abs/1602.01783.
    """

    def regularised(pi: Distribution, rollouts: Rollouts) -> Loss:
        loss, metrics = loss_and_metrics(objective(pi, rollouts))
        loss = loss - float(weight) * masked_mean(pi.entropy(), rollouts.mask)
        return (loss, metrics) if metrics else loss

    return regularised if weight else objective


def with_kl_penalty(
    objective: Objective, unpack: Callable[[Tensor], Distribution], weight: float
) -> Objective:
    """Return `objective + weight * E[KL(behaviour || pi)]`.

    Schulman et al. (2017), section 4, https://arxiv.org/abs/1707.06347.
    """

    def penalised(pi: Distribution, rollouts: Rollouts) -> Loss:
        loss, metrics = loss_and_metrics(objective(pi, rollouts))
        loss = loss + weight * mean_kl(unpack(rollouts.behaviour), pi, rollouts)
        return (loss, metrics) if metrics else loss

    return penalised
