"""Jacobian and Hessian products whose graphs are built once and applied many times."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from metarl.core.problem import LinearMap
from metarl.core.protocols import Params


def pullback(outputs: Tensor, inputs: Tensor) -> LinearMap:
    """Return u -> J^T u, for J = d outputs / d inputs."""
    return lambda u: torch.autograd.grad(outputs, inputs, u, retain_graph=True)[0]


def pushforward(outputs: Tensor, inputs: Tensor) -> LinearMap:
    """Return v -> J v: the pullback of the pullback, which is linear in its argument."""
    u = torch.zeros_like(outputs, requires_grad=True)
    (pulled,) = torch.autograd.grad(outputs, inputs, u, create_graph=True)
    return pullback(pulled, u)


def hessian(function: Callable[[Params], Tensor], params: Params) -> LinearMap:
    """Return v -> H v, for each member's Hessian of `function` at `params`."""
    params = params.detach().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(function(params).sum(), params, create_graph=True)
    return pullback(gradient, params)


def gauss_newton(
    network: Callable[[Params], Tensor],
    distance: Callable[[Tensor, Tensor], Tensor],
    params: Params,
) -> LinearMap:
    """Return the Hessian of `distance(network(params), network(moved))` at moved = params.

    A distance has no slope there, so this is J^T H J, without the network's second derivative.
    """
    params = params.detach().requires_grad_()
    with torch.enable_grad():
        outputs = network(params)
        jacobian, transposed = pushforward(outputs, params), pullback(outputs, params)
    middle = hessian(partial(distance, outputs.detach()), outputs)
    return lambda v: transposed(middle(jacobian(v)))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return each member's inner product, `[member, 1]`."""
    return (a * b).sum(1, keepdim=True)
