"""A gated recurrent unit as a function of one flat row of parameters per member."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Params
from metarl.nets import tuned
from metarl.nets.network import Layout


@dataclass(frozen=True)
class GRU:
    """A `Memory`: the cell of Cho et al. (2014). Torch's own kernels have no member axis.

    r, z = sigmoid(x W + b + h U + c);  n = tanh(x W + b + r (h U + c));  h' = n + z (h - n).
    A row of parameters holds W, b, U and c, each with the gates r, z, n side by side.
    """

    inputs: int
    units: int
    span: int = 0
    """Start with units that remember for up to this many steps (Tallec and Ollivier 2018)."""
    tuned: bool = True
    """Float32 on the CPU goes through `metarl.nets.tuned`. False forces plain autograd."""

    @property
    def width(self) -> int:
        return self.units

    @property
    def outputs(self) -> int:
        return self.units

    @property
    def layout(self) -> Layout:
        gates = 3 * self.units
        return {
            "input_weight": (self.inputs, gates),
            "input_bias": (gates,),
            "hidden_weight": (self.units, gates),
            "hidden_bias": (gates,),
        }

    @property
    def size(self) -> int:
        return (self.inputs + self.units + 2) * 3 * self.units

    def init(self, rng: np.random.Generator) -> Tensor:
        """Return `[size]`: each matrix uniform with variance 1 / fan-in, and the biases."""
        parts = []
        for fan_in in (self.inputs, self.units):
            limit = np.sqrt(3 / fan_in)
            parts += [rng.uniform(-limit, limit, fan_in * 3 * self.units), np.zeros(3 * self.units)]
        if self.span:
            parts[-1][self.units : -self.units] = np.log(rng.uniform(1, self.span, self.units))
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))

    def __call__(self, params: Params, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sequences, before = inputs.flatten(1, -2).unsqueeze(2), state.flatten(1, -2)
        state = self._along(params, sequences, before, None).view(state.shape)
        return state, state

    def unroll(
        self,
        params: Params,
        inputs: Tensor,
        state: Tensor,
        starts: Tensor,
        following: Tensor | None = None,
    ) -> Tensor:
        outputs = self._along(params, inputs, state, starts)
        return outputs if following is None else self(params, following, outputs)[0]

    def unpack(self, params: Params) -> list[Tensor]:
        gates = 3 * self.units
        parts = params.split([self.inputs * gates, gates, self.units * gates, gates], 1)
        return [part.unflatten(1, (-1, gates)) for part in parts]

    def _along(
        self, params: Params, inputs: Tensor, state: Tensor, starts: Tensor | None
    ) -> Tensor:
        plain = partial(self._plain, state=state, starts=starts)
        if (
            self.tuned
            and tuned.suits((self.inputs, self.units), self.size, params, inputs)
            and tuned.is_constant(state, (*inputs.shape[:2], self.units))
        ):
            return tuned.unroll(plain, params, inputs, state, starts)
        return plain(params, inputs)

    def _plain(
        self, params: Params, inputs: Tensor, state: Tensor, starts: Tensor | None
    ) -> Tensor:
        """The same function in ordinary torch operations, for any dtype and device."""
        w, b, u, c = self.unpack(params)
        from_inputs = torch.baddbmm(b, inputs.flatten(1, 2), w).unflatten(1, inputs.shape[1:3])
        states, clears = [], [] if starts is None else starts.any((0, 1)).tolist()
        for t, from_input in enumerate(from_inputs.unbind(2)):
            if starts is not None and clears[t]:
                state = state * ~starts[:, :, t, None]
            state = _advance(from_input, state, u, c)
            states.append(state)
        return torch.stack(states, 2)


def _advance(from_input: Tensor, memory: Tensor, u: Tensor, c: Tensor) -> Tensor:
    sizes = [2 * memory.size(-1), memory.size(-1)]
    input_gates, input_n = from_input.split_with_sizes(sizes, -1)
    memory_gates, memory_n = torch.baddbmm(c, memory, u).split_with_sizes(sizes, -1)
    r, z = torch.sigmoid(input_gates + memory_gates).chunk(2, -1)
    candidate = 2 * torch.sigmoid(2 * input_n.addcmul(r, memory_n)) - 1  # a quicker tanh
    return candidate.lerp(memory, z)
