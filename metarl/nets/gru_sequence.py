"""A GRU's steps through a whole sequence, as one node of the autograd graph.

Autograd would record a dozen small operations for each step. Here the forward loop writes into
buffers, and the backward loop has four operations a step, since all that does not depend on the
incoming gradient is computed for all steps at once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Plain = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


class GruSequence(torch.autograd.Function):
    """`from_inputs` is `[time, member, row, 3 * unit]`, and `starts` `[time, member, row]`.

    `plain` is the same function in ordinary operations, which serves higher derivatives.
    """

    @staticmethod
    def forward(
        ctx: Any,
        from_inputs: Tensor,
        state: Tensor,
        u: Tensor,
        c: Tensor,
        starts: Tensor,
        plain: Plain,
    ) -> Tensor:
        units, first = state.size(-1), state
        # Each step adds h U to `gates`, which leaves r's and z's arguments, and h U + c for n.
        gates = from_inputs + c
        gates[..., 2 * units :] = c[..., 2 * units :]
        candidates = from_inputs[..., 2 * units :].clone(memory_format=torch.contiguous_format)
        states, clears = torch.empty_like(candidates), starts.any((1, 2)).tolist()
        columns = (gates, gates[..., : 2 * units], *gates.chunk(3, -1), candidates, states)
        for t, (every, rz, r, z, from_memory, n, after) in enumerate(zip(*columns, strict=True)):
            if clears[t]:
                state = state * ~starts[t, ..., None]
            every.baddbmm_(state, u)
            rz.sigmoid_()
            state = torch.lerp(n.addcmul_(r, from_memory).tanh_(), state, z, out=after)
        ctx.save_for_backward(from_inputs, first, u, c, starts, gates, candidates, states)
        ctx.plain, ctx.clears = plain, clears
        return states

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        from_inputs, first, u, c, starts, gates, n, states = ctx.saved_tensors
        if torch.is_grad_enabled():
            inputs = [from_inputs, first, u, c]
            wanted = [x for x, needed in zip(inputs, ctx.needs_input_grad, strict=False) if needed]
            outputs = ctx.plain(*inputs, starts)
            found = iter(torch.autograd.grad(outputs, wanted, incoming, create_graph=True))
            return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)

        r, z, from_memory = gates.chunk(3, -1)
        before = torch.cat([first[None], states[:-1]]).mul_(~starts[..., None])
        # The slopes of h' in the argument of n's tanh, and in the three parts of h U + c.
        slope_n = (1 - z).mul_(1 - n * n)
        slope_memory = slope_n * r
        slope_r = (1 - r).mul_(from_memory).mul_(slope_memory)
        slopes = torch.stack([slope_r, (before - n).mul_(z).mul_(1 - z), slope_memory], -2)

        for_states = incoming[0].clone(memory_format=torch.contiguous_format)
        for_gates, carried, transposed = slopes.flatten(-2), torch.zeros_like(first), u.mT
        columns = (for_states, for_states.unsqueeze(-2), slopes, for_gates, z)
        for t, (own, spread, slope, flat, kept) in reversed(
            [*enumerate(zip(*columns, strict=True))]
        ):
            own.add_(carried)
            slope.mul_(spread)
            carried = (own * kept).baddbmm_(flat, transposed)
            if ctx.clears[t]:
                carried.mul_(~starts[t, ..., None])

        for_u = torch.einsum("tmri,tmrj->mij", before, for_gates)
        for_c = for_gates.sum((0, 2)).unsqueeze(1)
        slopes[..., 2, :] = slope_n.mul_(for_states)  # the input's share of n bypasses r
        return for_gates, carried, for_u, for_c, None, None
