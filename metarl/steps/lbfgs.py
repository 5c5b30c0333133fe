"""L-BFGS for all members at once, each with its own history and step length.

The libraries' versions treat everything as one vector, which would couple the members.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from metarl.core.protocols import Params
from metarl.steps.linear_maps import dot

_SUFFICIENT_DECREASE = 1e-4


def lbfgs(
    function: Callable[[Params], tuple[Tensor, Tensor]],
    params: Params,
    iterations: int,
    first_length: float,
) -> Params:
    """Minimise `function`, which gives each member's value and gradient.

    Each iteration is one evaluation. A member whose trial does not lower its value enough stays
    where it is and tries a quarter of the step next.
    """
    value, gradient = function(params)
    scale = first_length / dot(gradient, gradient).sqrt().clamp(min=1e-12)
    length = torch.ones_like(scale)
    history: list[tuple[Tensor, Tensor, Tensor]] = []
    for _ in range(iterations):
        move = -length * _inverse_hessian(gradient, history, scale)
        trial_value, trial_gradient = function(params + move)
        wanted = value + _SUFFICIENT_DECREASE * dot(gradient, move).squeeze(1)
        better = ((trial_value <= wanted) & trial_gradient.isfinite().all(1)).unsqueeze(1)

        change = torch.where(better, trial_gradient - gradient, 0.0)
        curved = dot(move, change) > 1e-20
        history.append((move, change, torch.where(curved, 1 / dot(move, change), 0.0)))
        scale = torch.where(curved, dot(move, change) / dot(change, change), scale)
        length = torch.where(better, torch.where(curved, 1.0, 2 * length), length / 4)
        params = torch.where(better, params + move, params)
        gradient = torch.where(better, trial_gradient, gradient)
        value = torch.where(better.squeeze(1), trial_value, value)
    return params


def _inverse_hessian(
    vector: Tensor, history: list[tuple[Tensor, Tensor, Tensor]], scale: Tensor
) -> Tensor:
    """The two-loop recursion over (s, y, 1 / s.y). A zero last entry skips that pair."""
    alphas = []
    for s, y, rho in reversed(history):
        alphas.append(rho * dot(s, vector))
        vector = vector - alphas[-1] * y
    vector = scale * vector
    for (s, y, rho), alpha in zip(history, reversed(alphas), strict=True):
        vector = vector + (alpha - rho * dot(y, vector)) * s
    return vector
