"""The kernels as nodes of torch's autograd.

With outputs f(p), where p is the parameters and the inputs together, the scalar u.f has the
gradient J^T u in p, and in (p, u) it has the Hessian [[H(u), J^T], [J, 0]]. These are `Forward`,
`Pullback` and `Curvature`. The Hessian is symmetric, so `Curvature` is its own adjoint, and graphs
can be differentiated in their vector arguments any number of times. Third derivatives of the
network come from the plain formula.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd import Function

from metarl.nets.tuned import memory
from metarl.nets.tuned.compiled import Pair, Triple

Plain = Callable[[Tensor, Tensor], Tensor]

RELAYED_WORK = 2_000_000  # parameters x samples that repay a `Relay`


class Derivatives(Protocol):
    """A network's kernels. With M members, `params` and v are [M, size], `inputs` and dx are
    [M, ..., in], and u and w are [M, ..., out]. All are float32, and `None` stands for zero."""

    @property
    def outputs(self) -> int: ...

    def new_kept(self, inputs: Tensor) -> Tensor: ...

    def forward(self, params: Tensor, inputs: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return the outputs, and fill `kept` (from `new_kept`) for the derivatives."""

    def pullback(
        self, params: Tensor, kept: Tensor, w: Tensor, for_params: bool, for_inputs: bool
    ) -> Pair:
        """Return the parts of J^T w that are asked for."""

    def curvature(
        self,
        params: Tensor,
        kept: Tensor,
        shape: tuple[int, ...],
        u: Tensor | None,
        v: Tensor,
        dx: Tensor | None,
        w: Tensor | None,
        for_inputs: bool,
        kept_tangent: Tensor | None = None,
    ) -> Triple:
        """Return the parts of H(u) (v, dx) + J^T w, and J (v, dx) in the outputs' `shape`.

        With `kept_tangent`, which is like `kept`, it works in halves. A call without u and w fills
        that, and gives only J (v, dx). A second one reads it, and gives only the rest.
        """


class Network(NamedTuple):
    kernels: Derivatives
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


class Relay(NamedTuple):
    """Empty outputs of `Forward`, whose gradients bring it the second half of a Hessian product.

    A loss's Hessian along v is H(u) v + J^T w, where w depends on J v. `Pullback` gives J v first,
    and leaves H(u) v until w reaches `Forward`, where one backward pass serves both terms.
    The engine would add up what two senders sent, so only the first `Pullback` gets the relay.
    """

    u: Tensor
    v: Tensor
    dx: Tensor
    kept_tangent: Tensor


class Forward(Function):
    """p -> f(p), and then a `Relay` if there is enough work."""

    @staticmethod
    def forward(ctx: Any, params: Tensor, inputs: Tensor, network: Network) -> tuple[Tensor, ...]:
        kept = network.kernels.new_kept(inputs)
        outputs, relay = network.kernels.forward(params, inputs, kept), []
        if params.size(1) * inputs.shape[1:-1].numel() >= RELAYED_WORK:
            relay = [x.new_zeros(()).expand_as(x) for x in (outputs, params, inputs, kept)]
        ctx.network, ctx.relay_is_free = network, True
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept, *relay)
        return outputs, *relay

    @staticmethod
    def backward(ctx: Any, w: Tensor | None, *relayed: Any) -> tuple[Tensor | None, ...]:
        params, inputs, kept, *relay = ctx.saved_tensors
        wanted = (_needed(ctx, 0), _needed(ctx, 1)) if ctx.needs_input_grad[1] else (True, False)
        if relayed and (sent := Relay(*relayed)).u is not None:
            along = sent.u, sent.v, sent.dx, w, inputs.requires_grad, sent.kept_tangent
            return *ctx.network.kernels.curvature(params, kept, sent.u.shape, *along)[:2], None
        if w is not None and torch.is_grad_enabled():
            relay, ctx.relay_is_free = relay * ctx.relay_is_free, False
        return *_pullback(ctx.network, params, inputs, kept, w, wanted, *relay), None


class Pullback(Function):
    """(p, u) -> J^T u, in the parameters and in the inputs as far as each is `wanted`."""

    @staticmethod
    def forward(
        ctx: Any,
        params: Tensor,
        inputs: Tensor,
        u: Tensor,
        kept: Tensor,
        network: Network,
        wanted: tuple[bool, bool],
        *relay: Tensor,
    ) -> Pair:
        ctx.network, ctx.relay_width = network, len(relay)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept, u)
        return network.kernels.pullback(params, kept, u, *wanted)

    @staticmethod
    def backward(ctx: Any, v: Tensor | None, dx: Tensor | None) -> tuple[Tensor | None, ...]:
        params, inputs, kept, u = ctx.saved_tensors
        u = u if _needed(ctx, 0) or _needed(ctx, 1) else None
        if ctx.relay_width and u is not None and v is not None and not torch.is_grad_enabled():
            tangent = memory.large(*kept.shape)
            if dx is None and inputs.requires_grad:  # the second half will read its tangent
                dx = torch.zeros_like(inputs)
            along = None, v, dx, None, False, tangent
            *_, pushed = ctx.network.kernels.curvature(params, kept, u.shape, *along)
            return None, None, pushed, None, None, None, u, v, dx, tangent
        found = _curvature(ctx.network, params, inputs, kept, u, (v, dx, None))
        return *found, *[None] * (3 + ctx.relay_width)


class Curvature(Function):
    """(p, u, v, dx, w) -> (H(u) (v, dx) + J^T w, J (v, dx)), where an absent vector is zero."""

    @staticmethod
    def forward(
        ctx: Any,
        params: Tensor,
        inputs: Tensor,
        u: Tensor | None,
        v: Tensor | None,
        dx: Tensor | None,
        w: Tensor | None,
        kept: Tensor,
        network: Network,
    ) -> Triple:
        ctx.network = network
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(params, inputs, kept, u, v, dx, w)
        shape = (*inputs.shape[:-1], network.kernels.outputs)
        v = torch.zeros_like(params[:1]).expand_as(params) if v is None else v
        return network.kernels.curvature(params, kept, shape, u, v, dx, w, inputs.requires_grad)

    @staticmethod
    def backward(
        ctx: Any, z: Tensor | None, zx: Tensor | None, y: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        params, inputs, kept, u, v, dx, w = ctx.saved_tensors
        for_vectors = _curvature(ctx.network, params, inputs, kept, u, (z, zx, y))
        for_point: Triple = None, None, None
        if _needed(ctx, 0) or _needed(ctx, 1) or (u is not None and _needed(ctx, 2)):
            for_point = _third(ctx.network.plain, params, inputs, u, (v, dx, w), (z, zx, y))
        results = zip((*for_point, *for_vectors, None, None), ctx.needs_input_grad, strict=True)
        return tuple(result if needed else None for result, needed in results)


def forward(network: Network, params: Tensor, inputs: Tensor) -> Tensor:
    """Return f(p), with a graph if one is wanted."""
    if not ((params.requires_grad or inputs.requires_grad) and torch.is_grad_enabled()):
        return network.kernels.forward(params, inputs)
    outputs: Tensor = _apply(Forward, _not_leaf(params), _not_leaf(inputs), network)[0]
    return outputs


def _not_leaf(tensor: Tensor) -> Tensor:
    """Return the tensor in a form that `_needed` can ask about."""
    return tensor.view_as(tensor) if tensor.requires_grad and tensor.is_leaf else tensor


def _apply(function: Any, *arguments: object) -> Any:
    """Call `Function.apply`, which torch leaves without annotations."""
    return function.apply(*arguments)


def _pullback(
    network: Network,
    params: Tensor,
    inputs: Tensor,
    kept: Tensor,
    u: Tensor | None,
    wanted: tuple[bool, bool],
    *relay: Tensor,
) -> Pair:
    if u is None:
        return None, None
    if not torch.is_grad_enabled():
        return network.kernels.pullback(params, kept, u, *wanted)
    gradients: Pair = _apply(Pullback, params, inputs, u, kept, network, wanted, *relay)
    return gradients


def _curvature(
    network: Network, params: Tensor, inputs: Tensor, kept: Tensor, u: Tensor | None, along: Triple
) -> Triple:
    v, dx, w = along
    if v is None and dx is None:
        return *_pullback(network, params, inputs, kept, w, (True, inputs.requires_grad)), None
    product: Triple = _apply(Curvature, params, inputs, u, v, dx, w, kept, network)
    return product


def _third(
    plain: Plain, params: Tensor, inputs: Tensor, u: Tensor | None, *along: Triple
) -> Triple:
    """Return the gradient in (p, u) of the derivative of u.f along each triple in turn."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        params, inputs = _variable(params), _variable(inputs)
        outputs = plain(params, inputs)
        u = _variable(torch.zeros_like(outputs) if u is None else u)
        point = params, inputs, u
        zero = 0 * torch.stack([x.square().sum() for x in point]).sum().square()  # a graph to all
        scalar = (u * outputs).sum()
        for triple in along:
            slopes = torch.autograd.grad(scalar + zero, point, create_graph=True)
            terms = [(s * d).sum() for s, d in zip(slopes, triple, strict=True) if d is not None]
            scalar = sum(terms, start=zero)
        for_params, for_x, for_u = torch.autograd.grad(scalar, point, create_graph=create_graph)
    return for_params, for_x, for_u


def _variable(tensor: Tensor) -> Tensor:
    """Return a fresh node, whose derivatives are partial even if the others depend on `tensor`."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
