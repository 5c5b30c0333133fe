"""From rewards to the weight that each action gets."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from metarl.algorithms.baselines import Baseline
from metarl.core.masked import centre, masked_std
from metarl.core.protocols import Params
from metarl.core.rollouts import Rollouts
from metarl.losses.diagnostics import explained_variance
from metarl.losses.returns import gae
from metarl.steps.chunks import split


class Estimate(NamedTuple):
    rollouts: Rollouts
    """With `advantages` and `returns` filled in."""
    scale: Tensor
    """What each task's advantages were divided by, `[task]`; 0 if they do not vary."""
    explained_variance: float


@dataclass(frozen=True)
class Advantages:
    """GAE against a baseline, for each task separately. Advantages are constants to autograd."""

    baseline: Baseline
    discount: float = 0.99
    gae_lambda: float = 1.0
    weights: Literal["to-go", "episode"] = "to-go"
    standardize: bool = True
    chunk: int = 100_000

    @torch.no_grad()
    def __call__(self, params: Params, rollouts: Rollouts) -> Estimate:
        mask = rollouts.mask
        runs = split(len(mask), mask.numel(), self.chunk, mask.device)
        if len(runs) == 1:
            advantages, returns = self._gae(params, rollouts)
        else:
            parts = [self._gae(params[run], rollouts.tasks(run)) for run in runs]
            advantages, returns = (torch.cat(column) for column in zip(*parts, strict=True))
        rollouts = rollouts.replace(advantages=advantages, returns=returns)
        explained = explained_variance(rollouts)

        if self.weights == "episode":
            advantages = advantages[..., :1] * mask
        scale = advantages.new_ones(len(mask))
        if self.standardize:
            # A spread within the returns' rounding error is no signal, and must not become one.
            std = masked_std(advantages, mask)
            varies = std > 1e-6 * returns.abs().flatten(1).amax(1)
            scale = torch.where(varies, std, 0.0)
            divisor = torch.where(varies, std, torch.inf)
            advantages = centre(advantages, mask) / divisor.view(-1, 1, 1)
        return Estimate(rollouts.replace(advantages=advantages), scale, explained)

    def _gae(self, params: Params, rollouts: Rollouts) -> tuple[Tensor, Tensor]:
        values, next_values = self.baseline(params, rollouts)
        advantages = gae(rollouts, values, next_values, self.discount, self.gae_lambda)
        return advantages, (advantages + values) * rollouts.mask
