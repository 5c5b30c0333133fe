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
    width: int

    @property
    def size(self) -> int:
        return (self.inputs + self.width + 2) * 3 * self.width

    def init(self, rng: np.random.Generator) -> Tensor:
        """Return `[size]`: each matrix uniform with variance 1 / fan-in, and zero biases."""
        parts = []
        for fan_in in (self.inputs, self.width):
            limit = np.sqrt(3 / fan_in)
            parts += [rng.uniform(-limit, limit, fan_in * 3 * self.width), np.zeros(3 * self.width)]
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))

    def __call__(self, params: Params, inputs: Tensor, memory: Tensor) -> Tensor:
        """Advance `memory`, `[member, ..., width]`, by one step."""
        w, b, u, c = self._unpack(params)
        from_input = torch.baddbmm(b, inputs.flatten(1, -2), w)
        return _advance(from_input, memory.flatten(1, -2), u, c).view_as(memory)

    def unroll(self, params: Params, inputs: Tensor, memory: Tensor, starts: Tensor) -> Tensor:
        """Return the memory after each step of `inputs`, `[member, row, time, width]`.

        It begins as `memory`, `[member, row, width]`, and is cleared wherever `starts` is true.
        """
        w, b, u, c = self._unpack(params)
        from_inputs = torch.baddbmm(b, inputs.flatten(1, 2), w).unflatten(1, inputs.shape[1:3])
        memories = []
        for from_input, start in zip(from_inputs.unbind(2), starts.unbind(2), strict=True):
            memory = _advance(from_input, memory * ~start.unsqueeze(-1), u, c)
            memories.append(memory)
        return torch.stack(memories, 2)

    def _unpack(self, params: Params) -> list[Tensor]:
        gates = 3 * self.width
        parts = params.split([self.inputs * gates, gates, self.width * gates, gates], 1)
        return [part.unflatten(1, (-1, gates)) for part in parts]


def _advance(from_input: Tensor, memory: Tensor, u: Tensor, c: Tensor) -> Tensor:
    input_r, input_z, input_n = from_input.chunk(3, -1)
    memory_r, memory_z, memory_n = torch.baddbmm(c, memory, u).chunk(3, -1)
    candidate = torch.tanh(input_n + torch.sigmoid(input_r + memory_r) * memory_n)
    return candidate + torch.sigmoid(input_z + memory_z) * (memory - candidate)
