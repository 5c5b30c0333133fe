"""Passes of minibatch Adam: the step of VPG, the PPOs and value functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np
import torch
from torch import Tensor

from metarl.core.problem import Problem, StepState, Update, report
from metarl.core.protocols import Params


def adam(
    params: Params, gradient: Tensor, state: StepState, lr: SupportsFloat, epsilon: float = 1e-8
) -> tuple[Params, StepState]:
    """Return one Adam update (betas 0.9 and 0.999) as new values, which are constants."""
    if "count" not in state:
        zeros = torch.zeros_like(params)
        state = {**state, "count": 0, "mean": zeros, "square": zeros}
    count, params = state["count"] + 1, params.detach().clone(memory_format=torch.contiguous_format)

    def alike(values: Tensor) -> Tensor:
        """The kernel checks neither shapes nor strides."""
        if values.shape != params.shape or values.dtype is not params.dtype:
            values = values.to(params).expand_as(params)
        return values.contiguous()

    # Without the 1e-30, a dead unit's square turns subnormal, where sqrt is thirty times slower.
    mean, square = alike(state["mean"]).clone(), alike(state["square"]) + 1e-30
    torch._fused_adam_(  # the kernel of torch.optim.Adam, which itself takes seconds to import
        [params],
        [alike(gradient)],
        [mean],
        [square],
        [],
        [torch.scalar_tensor(count, dtype=torch.float32, device=params.device)],
        lr=float(lr),
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
    )
    return params, {**state, "count": count, "mean": mean, "square": square}


@dataclass(frozen=True)
class Epochs:
    """Minimise `loss + penalty * kl` by Adam. A "penalty" in the state overrides the default."""

    lr: SupportsFloat = 1e-3
    epochs: int = 1
    minibatches: int = 1
    max_grad_norm: float = 0.0
    penalty: float = 0.0
    epsilon: float = 1e-8

    def __call__(
        self, problem: Problem, params: Params, state: StepState, rng: np.random.Generator
    ) -> Update:
        penalty = state.get("penalty", params.new_tensor(self.penalty)) if self.penalty else None
        with torch.no_grad():
            before = problem.evaluate(params)
        for minibatch in self._minibatches(problem, params.device, rng):
            _, gradient = minibatch.gradient(params, penalty)
            if self.max_grad_norm:
                gradient = gradient.renorm(2, 0, self.max_grad_norm)
            params, state = adam(params, gradient, state, self.lr, self.epsilon)
        with torch.no_grad():
            after = problem.evaluate(params)
            if penalty is not None:
                state = {**state, "kl": after.kl}
        return Update(params, state, report(before, after))

    def _minibatches(
        self, problem: Problem, device: torch.device, rng: np.random.Generator
    ) -> Iterator[Problem]:
        count = min(self.minibatches, problem.units)
        for _ in range(self.epochs):
            if count == 1:
                yield problem
            else:
                order = torch.as_tensor(rng.permutation(problem.units), device=device)
                yield from map(problem.minibatch, order.tensor_split(count))
