"""A memory that reads an embedding of each part of its input."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Params
from metarl.nets.memory import Memory
from metarl.nets.mlp import MLP
from metarl.nets.network import NetworkGroup


class EmbeddedMemory:
    """A `Memory` behind a ReLU layer for each part, so that one reward counts beside many sensors.

    `parts` gives each one's columns and its embedding's width, in order. Width 0 leaves it out.
    `make` builds the memory for a number of inputs.
    """

    def __init__(self, parts: Mapping[str, tuple[int, int]], make: Callable[[int], Memory]) -> None:
        self.columns = {name: columns for name, (columns, _) in parts.items()}
        self.layers = {name: MLP(x, "relu", tuned=False) for name, x in parts.items() if x[1]}
        self.cell = make(sum(width for _, width in parts.values()))
        self.group = NetworkGroup(**self.layers, cell=self.cell)
        self.size, self.layout = self.group.size, self.group.layout
        self.width, self.outputs = self.cell.width, self.cell.outputs
        self.inputs = sum(self.columns.values())

    def init(self, rng: np.random.Generator) -> Tensor:
        # With zero biases, a part that is zero, as most sparse rewards are, would get no gradient.
        rows = [layer.init(rng) for layer in self.layers.values()]
        for row, layer in zip(rows, self.layers.values(), strict=True):
            inputs, width = layer.sizes
            row[-width:] = torch.from_numpy(rng.uniform(-1, 1, width) / np.sqrt(inputs))
        return torch.cat([*rows, self.cell.init(rng)])

    def __call__(self, params: Params, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        own = self.group.split(params)
        return self.cell(own["cell"], self._embedded(own, inputs), state)

    def unroll(
        self,
        params: Params,
        inputs: Tensor,
        state: Tensor,
        starts: Tensor,
        following: Tensor | None = None,
    ) -> Tensor:
        own = self.group.split(params)
        following = None if following is None else self._embedded(own, following)
        return self.cell.unroll(own["cell"], self._embedded(own, inputs), state, starts, following)

    def _embedded(self, own: Mapping[str, Params], inputs: Tensor) -> Tensor:
        split = inputs.split_with_sizes([*self.columns.values()], -1)
        parts = dict(zip(self.columns, split, strict=True))
        found = [layer(own[name], parts[name]) for name, layer in self.layers.items()]
        return torch.cat(found, -1).relu()
