"""A multilayer perceptron as a function of one flat row of parameters per member."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from metarl.nets import tuned
from metarl.nets.activations import ACTIVATIONS
from metarl.nets.in_runs import in_runs
from metarl.nets.network import Layout

TUNED_ACTIVATIONS = ("relu", "tanh")


@dataclass(frozen=True)
class MLP:
    """h <- activation(h W + b) for each hidden layer, then h W + b.

    A row of parameters holds W1 [in, out] in row-major order, b1, W2, b2 and so on. Float32 on
    the CPU, with ReLU or tanh, goes through `metarl.nets.tuned`.
    """

    sizes: tuple[int, ...]  # inputs, hidden..., outputs
    activation: str  # after every layer but the last
    tuned: bool = True  # False forces plain autograd

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"activation must be one of {known}, not {self.activation!r}")

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.sizes))

    @property
    def layout(self) -> Layout:
        return {
            f"{index}.{name}": shape
            for index, (fan_in, fan_out) in enumerate(pairwise(self.sizes))
            for name, shape in (("weight", (fan_in, fan_out)), ("bias", (fan_out,)))
        }

    @property
    def head_size(self) -> int:
        """The number of parameters of the last layer, which end the row."""
        return (self.sizes[-2] + 1) * self.sizes[-1]

    def init(self, rng: np.random.Generator, head_gain: float = 1.0) -> Tensor:
        """Return [size] float32: Glorot-uniform weights, the last times head_gain; zero biases."""
        parts = []
        for fan_in, fan_out in pairwise(self.sizes):
            limit = np.sqrt(6 / (fan_in + fan_out))
            parts += [rng.uniform(-limit, limit, fan_in * fan_out), np.zeros(fan_out)]
        parts[-2] *= head_gain
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))

    def __call__(self, params: Tensor, inputs: Tensor) -> Tensor:
        """Map params [member, size] and inputs [member, ..., in] to [member, ..., out]."""
        if self.compiles(params, inputs):
            return tuned.call(self.sizes, self.activation, self.plain, params, inputs)
        return in_runs(self.plain, params, inputs)

    @cached_property
    def is_tuned(self) -> bool:
        """Whether the kernels serve this network, given float32 on the CPU."""
        fits = min(self.sizes) > 0 and max(self.sizes) <= tuned.WIDEST
        return self.tuned and fits and self.activation in TUNED_ACTIVATIONS

    def compiles(self, params: Tensor, inputs: Tensor) -> bool:
        """Tell whether this call takes the tuned path."""
        return self.is_tuned and tuned.suits(self.sizes, self.size, params, inputs)

    def activate(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation].function(values)

    def plain(self, params: Tensor, inputs: Tensor) -> Tensor:
        """The same function in ordinary torch operations, for any dtype and device."""
        layers = list(pairwise(self.sizes))
        parts = params.split([n for i, o in layers for n in (i * o, o)], dim=1)
        activation = ACTIVATIONS[self.activation].function
        hidden = inputs.unsqueeze(1).flatten(1, -2)
        for index, shape in enumerate(layers):
            weight, bias = parts[2 * index].unflatten(1, shape), parts[2 * index + 1].unsqueeze(1)
            hidden = torch.baddbmm(bias, activation(hidden) if index else hidden, weight)
        return hidden.view(*inputs.shape[:-1], self.sizes[-1])
