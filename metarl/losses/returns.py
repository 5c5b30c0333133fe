"""Discounted sums and generalised advantage estimation."""

import numpy as np
import torch
from torch import Tensor

from metarl.core.rollouts import Rollouts


def discounted(values: Tensor, discount: float, last: Tensor) -> Tensor:
    """Return y_t = x_t + discount * y_{t+1}, stopping at each `last` step.

    `values` is `[task, episode, time, ...]`. The result is a constant: it has no gradient.
    """
    sums = np.moveaxis(values.detach().cpu().numpy(), 2, 0).astype(np.float64, order="C")
    carry = discount * ~np.moveaxis(last.cpu().numpy(), 2, 0)
    carry = carry.reshape(*carry.shape, *[1] * (values.dim() - 3))
    for t in reversed(range(len(sums) - 1)):
        sums[t] += carry[t] * sums[t + 1]
    return torch.from_numpy(sums).movedim(0, 2).to(values).contiguous()


def gae(
    rollouts: Rollouts, values: Tensor, next_values: Tensor | None, discount: float, lam: float
) -> Tensor:
    """Return A_t = sum_k (discount * lam)^k delta_{t+k}, with delta = r + discount V(s') - V(s).

    V(s') is the next entry of `values` within an episode, `next_values` where the episode was cut
    short, and zero where it ended.
    """
    final = 0.0 if next_values is None else torch.where(rollouts.bootstrap, next_values, 0.0)
    following = torch.where(rollouts.last, final, values.roll(-1, 2))
    deltas = torch.where(rollouts.mask, rollouts.rewards + discount * following - values, 0.0)
    return discounted(deltas, discount * lam, rollouts.last)
