"""The kernels as nodes of torch's autograd.

With outputs f(params), the scalar u.f has the gradient J^T u in the parameters, and in
(params, u) it has the Hessian [[H(u), J^T], [J, 0]]. These are `Forward`, `Pullback` and
`Curvature`. The Hessian is symmetric, so `Curvature` is its own adjoint, and graphs can be
differentiated in their vector arguments any number of times. Third derivatives of the network
come from the plain formula.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from metarl.nets.tuned.launch import Kernels

Plain = Callable[[Tensor, Tensor], Tensor]
Pair = tuple[Tensor | None, Tensor | None]  # shaped like the parameters, and like the outputs


class Network(NamedTuple):
    kernels: Kernels
    plain: Plain


def _needed(ctx: Any, position: int) -> bool:
    """Tell whether the running backward pass uses the gradient of a tensor argument.

    `ctx.needs_input_grad` says only that some pass could. Absent tensors have no position.
    """
    node = ctx.next_functions[position][0]
    if node is None:
        return False
    is_leaf = hasattr(node, "variable")  # the engine refuses the question for leaves
    return is_leaf or torch._C._will_engine_execute_node(node)


class Forward(Function):
    """params -> f(params)."""

    @staticmethod
    def forward(ctx: Any, params: Tensor, inputs: Tensor, network: Network) -> Tensor:
        kept = network.kernels.new_kept(inputs)
        ctx.network = network
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept)
        return network.kernels.forward(params, inputs, kept)

    @staticmethod
    def backward(ctx: Any, u: Tensor | None) -> tuple[Tensor | None, ...]:
        params, inputs, kept = ctx.saved_tensors
        return None if u is None else _pullback(ctx.network, params, inputs, kept, u), None, None


class Pullback(Function):
    """(params, u) -> J^T u."""

    @staticmethod
    def forward(
        ctx: Any, params: Tensor, u: Tensor, inputs: Tensor, kept: Tensor, network: Network
    ) -> Tensor:
        ctx.network = network
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept, u)
        return network.kernels.pullback(params, kept, u)

    @staticmethod
    def backward(ctx: Any, v: Tensor | None) -> tuple[Tensor | None, ...]:
        params, inputs, kept, u = ctx.saved_tensors
        u = u if _needed(ctx, 0) else None
        return *_curvature(ctx.network, params, inputs, kept, u, v, None), None, None, None


class Curvature(Function):
    """(params, u, v, w) -> (H(u) v + J^T w, J v), where an absent u or w is zero."""

    @staticmethod
    def forward(
        ctx: Any,
        params: Tensor,
        u: Tensor | None,
        v: Tensor,
        w: Tensor | None,
        inputs: Tensor,
        kept: Tensor,
        network: Network,
    ) -> Pair:
        ctx.network = network
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept, u, v, w)
        shape = (*inputs.shape[:-1], network.kernels.sizes[-1])
        return network.kernels.curvature(params, kept, shape, u, v, w)

    @staticmethod
    def backward(ctx: Any, z: Tensor | None, y: Tensor | None) -> tuple[Tensor | None, ...]:
        params, inputs, kept, u, v, w = ctx.saved_tensors
        for_v, for_w = _curvature(ctx.network, params, inputs, kept, u, z, y)
        for_params = for_u = None
        if _needed(ctx, 0) or (u is not None and _needed(ctx, 1)):
            for_params, for_u = _third(ctx.network.plain, params, inputs, u, (v, w), (z, y))
        for_u, for_w = None if u is None else for_u, None if w is None else for_w
        return for_params, for_u, for_v, for_w, None, None, None


def forward(network: Network, params: Tensor, inputs: Tensor) -> Tensor:
    """Return f(params), with a graph."""
    if params.is_leaf:  # so that `_needed` can ask about the parameters
        params = params.view_as(params)
    outputs: Tensor = _apply(Forward, params, inputs, network)
    return outputs


def _apply(function: Any, *arguments: object) -> Any:
    """Call `Function.apply`, which torch leaves without annotations."""
    return function.apply(*arguments)


def _pullback(network: Network, params: Tensor, inputs: Tensor, kept: Tensor, u: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return network.kernels.pullback(params, kept, u)
    gradient: Tensor = _apply(Pullback, params, u, inputs, kept, network)
    return gradient


def _curvature(
    network: Network,
    params: Tensor,
    inputs: Tensor,
    kept: Tensor,
    u: Tensor | None,
    v: Tensor | None,
    w: Tensor | None,
) -> Pair:
    if v is None:
        return None if w is None else _pullback(network, params, inputs, kept, w), None
    product: Pair = _apply(Curvature, params, u, v, w, inputs, kept, network)
    return product


def _third(plain: Plain, params: Tensor, inputs: Tensor, u: Tensor | None, *along: Pair) -> Pair:
    """Return the gradient in (params, u) of the derivative of u.f along each pair in turn."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh nodes make these partial derivatives, even though u depends on the parameters.
        params = params.view_as(params)
        outputs = plain(params, inputs)
        u = torch.zeros_like(outputs) if u is None else u
        u = u.view_as(u) if u.requires_grad else u.detach().requires_grad_()
        zero = 0 * (params.square().sum() + u.square().sum()).square()  # keeps a graph to both
        scalar = (u * outputs).sum()
        for pair in along:
            slopes = torch.autograd.grad(scalar + zero, (params, u), create_graph=True)
            terms = [(s * d).sum() for s, d in zip(slopes, pair, strict=True) if d is not None]
            scalar = sum(terms, start=zero)
        for_params, for_u = torch.autograd.grad(scalar, (params, u), create_graph=create_graph)
    return for_params, for_u
