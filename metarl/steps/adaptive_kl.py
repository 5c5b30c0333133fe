"""The penalty weight of PPO-penalty, steered by the KL that it produced."""

from dataclasses import dataclass

import numpy as np
import torch

from metarl.core.problem import Problem, StepState, Update
from metarl.core.protocols import Params
from metarl.steps.epochs import Epochs


@dataclass(frozen=True)
class AdaptiveKL:
    """Run `epochs`, then scale each member's penalty if its KL left the band around `target`."""

    epochs: Epochs
    target: float = 0.01
    factor: float = 2.0
    tolerance: float = 1.5

    def __call__(
        self, problem: Problem, params: Params, state: StepState, rng: np.random.Generator
    ) -> Update:
        used = state.get("penalty", params.new_full((len(params),), self.epochs.penalty))
        params, state, metrics = self.epochs(problem, params, state, rng)
        penalty = torch.where(state["kl"] > self.target * self.tolerance, used * self.factor, used)
        penalty = torch.where(
            state["kl"] < self.target / self.tolerance, used / self.factor, penalty
        )
        # Unbounded, a long quiet stretch would take as long again to undo.
        state = {
            **state,
            "penalty": penalty.clamp(min(1e-4, self.epochs.penalty), max(1e4, self.epochs.penalty)),
        }
        return Update(params, state, metrics | {"step/penalty": used.mean().item()})
