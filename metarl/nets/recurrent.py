"""A gated recurrent unit as a function of one flat row of parameters per member."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Params


@dataclass(frozen=True)
class GRU:
    """The cell of `torch.nn.GRUCell`, whose own kernels have no member axis.

    r, z = sigmoid(x W + b + h U + c);  n = tanh(x W + b + r (h U + c));  h' = n + z (h - n).
    A row of parameters holds W, b, U and c, each with the gates r, z, n side by side.
    """

    inputs: int
    units: int
    carried: int = 0
    """Leading input columns that are copied to the memory's end, for the layers after it."""
    span: int = 0
    """Start with units that remember for up to this many steps (Tallec and Ollivier 2018)."""

    @property
    def width(self) -> int:
        """Of the memory: h, then the carried columns."""
        return self.units + self.carried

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

    def __call__(self, params: Params, inputs: Tensor, memory: Tensor) -> Tensor:
        """Advance `memory`, `[member, ..., width]`, by one step."""
        w, b, u, c = self.unpack(params)
        from_input = torch.baddbmm(b, inputs.flatten(1, -2), w)
        state = _advance(from_input, memory[..., : self.units].flatten(1, -2), u, c)
        return self._with_carried(state.view(*memory.shape[:-1], -1), inputs)

    def unroll(self, params: Params, inputs: Tensor, memory: Tensor, starts: Tensor) -> Tensor:
        """Return the memory after each step of `inputs`, `[member, row, time, width]`.

        It begins as `memory`, `[member, row, width]`, and is cleared wherever `starts` is true.
        """
        w, b, u, c = self.unpack(params)
        from_inputs = torch.baddbmm(b, inputs.flatten(1, 2), w).unflatten(1, inputs.shape[1:3])
        state, states, clears = memory[..., : self.units], [], starts.any((0, 1)).tolist()
        for t, from_input in enumerate(from_inputs.unbind(2)):
            if clears[t]:
                state = state * ~starts[:, :, t, None]
            state = _advance(from_input, state, u, c)
            states.append(state)
        return self._with_carried(torch.stack(states, 2), inputs)

    def _with_carried(self, state: Tensor, inputs: Tensor) -> Tensor:
        return torch.cat([state, inputs[..., : self.carried]], -1) if self.carried else state

    def unpack(self, params: Params) -> list[Tensor]:
        gates = 3 * self.units
        parts = params.split([self.inputs * gates, gates, self.units * gates, gates], 1)
        return [part.unflatten(1, (-1, gates)) for part in parts]


def _advance(from_input: Tensor, memory: Tensor, u: Tensor, c: Tensor) -> Tensor:
    sizes = [2 * memory.size(-1), memory.size(-1)]
    input_gates, input_n = from_input.split_with_sizes(sizes, -1)
    memory_gates, memory_n = torch.baddbmm(c, memory, u).split_with_sizes(sizes, -1)
    r, z = torch.sigmoid(input_gates + memory_gates).chunk(2, -1)
    candidate = 2 * torch.sigmoid(2 * input_n.addcmul(r, memory_n)) - 1  # a quicker tanh
    return candidate.lerp(memory, z)
