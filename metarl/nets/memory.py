"""A policy's memory: the contract, an LSTM, and any recurrent module behind that contract."""

from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from metarl.core.errors import UsageError
from metarl.core.protocols import Params
from metarl.nets.modules import ModuleFunction
from metarl.nets.network import Layout


class Memory(Protocol):
    """A recurrence over a flat state, which is all zeros at the start of an episode."""

    @property
    def size(self) -> int:
        """The number of parameters."""

    @property
    def layout(self) -> Layout: ...

    @property
    def inputs(self) -> int:
        """How many columns it reads."""

    @property
    def width(self) -> int:
        """Of the state."""

    @property
    def outputs(self) -> int:
        """How many features it gives to the layers after it."""

    def init(self, rng: np.random.Generator) -> Tensor: ...

    def __call__(self, params: Params, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step on `[member, ..., column]`, and return the outputs and the new state."""

    def unroll(
        self,
        params: Params,
        inputs: Tensor,
        state: Tensor,
        starts: Tensor,
        following: Tensor | None = None,
    ) -> Tensor:
        """Return the outputs at each step of `inputs`, `[member, row, time, output]`.

        `state` is `[member, row, width]`, and is cleared wherever `starts` is true. With
        `following`, return instead the outputs that those inputs would give after each step.
        """


def unroll_from_zero(memory: Memory, params: Params, inputs: Tensor) -> Tensor:
    """Return the outputs along `[member, row, time, column]` inputs, from a blank state."""
    state = inputs.new_zeros(()).expand(*inputs.shape[:2], memory.width)
    return memory.unroll(
        params, inputs, state, inputs.new_zeros(inputs.shape[:3], dtype=torch.bool)
    )


class Lstm(nn.Module):
    """The cell of Hochreiter and Schmidhuber (1997), in layers that `torch.vmap` can batch."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.state_size = 2 * units
        self.from_input = nn.Linear(inputs, 4 * units)
        self.from_hidden = nn.Linear(units, 4 * units, bias=False)
        for layer in (self.from_input, self.from_hidden):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
        with torch.no_grad():  # an open forget gate, so that it starts out remembering
            self.from_input.bias.zero_()[units : 2 * units] = 1

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.chunk(2, 1)
        gates = self.from_input(inputs) + self.from_hidden(hidden)
        admit, forget, candidate, emit = gates.chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], 1)


class ModuleMemory:
    """A `Memory` of a module that maps `(inputs, state)` to a state, or to `(outputs, state)`."""

    def __init__(self, function: ModuleFunction, inputs: int, width: int, outputs: int) -> None:
        self.function, self.inputs, self.width, self.outputs = function, inputs, width, outputs
        self.size, self.layout = function.size, function.layout

    def init(self, rng: np.random.Generator) -> Tensor:
        return self.function.init(rng)

    def __call__(self, params: Params, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        flat = (x.reshape(len(params), -1, x.size(-1)) for x in (inputs, state))
        outputs, after = self.function(params, *flat, apply=step)
        return outputs.reshape(*state.shape[:-1], -1), after.reshape(state.shape)

    def unroll(
        self,
        params: Params,
        inputs: Tensor,
        state: Tensor,
        starts: Tensor,
        following: Tensor | None = None,
    ) -> Tensor:
        sequences = [inputs, state, starts, *([] if following is None else [following])]
        clears = starts.any((0, 1)).tolist()
        return self.function(params, *sequences, apply=partial(_unroll, clears))


def state_size(module: nn.Module, units: int) -> int:
    """Return the width of a module's flat state: its `state_size`, or else `units`."""
    if isinstance(module, nn.RNNBase):
        if module.bidirectional or module.proj_size:
            raise UsageError("A memory cannot be bidirectional, or have a proj_size.")
        return module.num_layers * module.hidden_size * (2 if isinstance(module, nn.LSTM) else 1)
    if isinstance(module, nn.RNNCellBase):
        return module.hidden_size * (2 if isinstance(module, nn.LSTMCell) else 1)
    return int(getattr(module, "state_size", units))


def step(module: nn.Module, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs and the new flat state. Torch's own recurrent layers fit as they are."""
    if isinstance(module, nn.LSTMCell):
        hidden, cell = module(inputs, state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)
    if isinstance(module, nn.RNNBase):
        layers = state.unflatten(1, (-1, module.hidden_size)).transpose(0, 1).contiguous()
        paired, time = isinstance(module, nn.LSTM), int(module.batch_first)
        outputs, layers = module(inputs.unsqueeze(time), layers.chunk(2) if paired else layers)
        layers = torch.cat(layers) if paired else layers
        return outputs.squeeze(time), layers.transpose(0, 1).flatten(1)
    found = module(inputs.clone(), state.clone())  # which it may change in place
    pair = tuple(found) if isinstance(found, tuple | list) else (found, found)
    tensors = len(pair) == 2 and all(isinstance(x, Tensor) and x.dim() == 2 for x in pair)
    if not tensors or pair[1].shape != state.shape:
        raise UsageError(
            f"The memory {type(module).__name__} must return its new state, or the pair (outputs, "
            f"state), where outputs are [batch, features] and the state is [batch, "
            f"{state.size(1)}]. Give it the attribute `state_size` if its state has another width."
        )
    return pair[0], pair[1]


def _unroll(
    clears: list[bool],
    module: nn.Module,
    inputs: Tensor,
    state: Tensor,
    starts: Tensor,
    following: Tensor | None = None,
) -> Tensor:
    found = []
    for t, now in enumerate(inputs.unbind(1)):
        if clears[t]:
            state = state * ~starts[:, t, None]
        outputs, state = step(module, now, state)
        found.append(outputs if following is None else step(module, following[:, t], state)[0])
    return torch.stack(found, 1)
