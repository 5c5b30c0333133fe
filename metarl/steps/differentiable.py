"""A gradient step that the outer gradient can pass through. The only importer of `higher`."""

from collections.abc import Callable

import higher
import torch
from torch import Tensor

from metarl.core.protocols import Params


def descend(
    loss: Callable[[Params], Tensor],
    params: Params,
    rate: float | Tensor,
    estimate: Callable[[Params], Tensor] | None = None,
) -> Params:
    """Return `params - rate * grad loss(params)`, differentiable if `params` is.

    Member losses are summed, so each member's step is the one it would take alone. The derivative
    is taken in the argument that `loss` is given: whatever else `loss` computed from `params` is
    constant for this step and still live for the outer gradient.

    With `estimate`, a cheaper version of `loss`, the result keeps its value and takes its
    derivative, `I - rate * Hessian`, from the estimate.
    """
    exact = torch.is_grad_enabled() and params.requires_grad
    with torch.enable_grad():
        here = params.clone() if exact else params.detach().requires_grad_()
        callback = None
        if estimate is not None:
            leaf = here.detach().requires_grad_()
            (value,) = torch.autograd.grad(loss(leaf).sum(), leaf)
            loss, callback = estimate, lambda grads: [value + (g - g.detach()) for g in grads]
        optimizer = higher.create_diff_optim(
            torch.optim.SGD, params=[here], override={"lr": [rate]}, track_higher_grads=exact
        )
        stepped: Params = optimizer.step(loss(here).sum(), [here], grad_callback=callback)[0]
    return stepped if exact else stepped.detach()
