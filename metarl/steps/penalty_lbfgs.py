"""The constrained step of NPO: L-BFGS on a KL penalty, whose weight is searched."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metarl.core.problem import Problem, StepState, Update, report
from metarl.core.protocols import Params
from metarl.steps.lbfgs import lbfgs


@dataclass(frozen=True)
class PenaltyLBFGS:
    """Minimise `loss + penalty * kl`, adjusting the penalty until the KL is just inside `max_kl`.

    Near the old parameters the minimiser's KL falls as 1 / penalty^2, which predicts the next
    weight to try until one that fits and one that does not are known; then it bisects. The search
    ends at a KL between half of `max_kl` and all of it. Each member keeps its best result that
    fits, or else its old parameters, and starts from that weight next time.
    """

    max_kl: float = 0.01
    iterations: int = 10
    searches: int = 8

    def __call__(
        self, problem: Problem, params: Params, state: StepState, rng: np.random.Generator
    ) -> Update:
        penalty = state.get("penalty", params.new_ones(len(params)))
        with torch.no_grad():
            before = problem.evaluate(params)
            best, best_loss, best_penalty = params, before.loss, penalty
            searching, tries = torch.ones_like(penalty, dtype=torch.bool), 0
            too_low, enough = torch.zeros_like(penalty), torch.full_like(penalty, torch.inf)
            while tries < self.searches and searching.any():
                penalised = partial(_penalised, problem, penalty)
                candidate = lbfgs(penalised, params, self.iterations, first_length=self.max_kl**0.5)
                result, tries = problem.evaluate(candidate), tries + 1

                fits = result.kl <= self.max_kl
                improved = searching & fits & (result.loss < best_loss)
                best = torch.where(improved.unsqueeze(1), candidate, best)
                best_loss = torch.where(improved, result.loss, best_loss)
                best_penalty = torch.where(improved, penalty, best_penalty)

                too_low = torch.where(fits, too_low, penalty)
                enough = torch.where(fits, penalty, enough)
                # If a lower weight gains nothing and none has failed, the KL is not the limit.
                slack = ~improved & (too_low == 0)
                searching &= ~(fits & (slack | (result.kl >= self.max_kl / 2)))
                excess = (result.kl / (0.75 * self.max_kl)).nan_to_num(16).clamp(1 / 16, 16)
                bracketed = (too_low > 0) & enough.isfinite()
                penalty = torch.where(bracketed, (too_low * enough).sqrt(), penalty * excess.sqrt())
                penalty = penalty.clamp(1e-4, 1e6)
            after = problem.evaluate(best)
        moved = best_loss < before.loss
        metrics = {
            "step/tries": tries,
            "step/rejected": (~moved).float().mean().item(),
            "step/penalty": best_penalty.mean().item(),
        }
        state = {"penalty": torch.where(searching & ~moved, penalty, best_penalty)}
        return Update(best, state, report(before, after) | metrics)


def _penalised(problem: Problem, penalty: Tensor, params: Params) -> tuple[Tensor, Tensor]:
    result, gradient = problem.gradient(params, penalty)
    return (result.loss + penalty * result.kl).detach(), gradient
