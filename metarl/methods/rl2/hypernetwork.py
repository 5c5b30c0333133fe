"""A policy whose weights are a linear map of its memory (Beck et al. 2023)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Distribution, Params
from metarl.core.rollouts import Rollouts
from metarl.nets.mlp import MLP
from metarl.nets.network import Layout
from metarl.nets.policies import Features, NetworkPolicy


@dataclass(frozen=True)
class Hypernetwork(MLP):
    """Projects the first `remembered` inputs to z, and gives the rest to an MLP of `sizes[1:]`.

    That MLP's parameters are theta + sum_k z_k G_k. A row holds the projection, and then for each
    layer theta's part followed by the G_k's, side by side as further outputs of that layer. The
    G_k start at zero and theta as an ordinary MLP, so the first policy is an ordinary one.
    """

    remembered: int = 0
    embedding: int = 0

    @cached_property
    def generated(self) -> MLP:
        return MLP((self.sizes[0] - self.remembered, *self.sizes[1:]), self.activation)

    @cached_property
    def _maps(self) -> dict[str, MLP]:
        shapes = {"projection": (self.remembered, self.embedding)}
        for k, (fan_in, fan_out) in enumerate(pairwise(self.generated.sizes)):
            shapes[str(k)] = (fan_in, (1 + self.embedding) * fan_out)
        return {name: MLP(shape, "relu", tuned=False) for name, shape in shapes.items()}

    @cached_property
    def size(self) -> int:
        return sum(layer.size for layer in self._maps.values())

    @property
    def layout(self) -> Layout:
        return {
            f"{name}.{part.removeprefix('0.')}": shape
            for name, layer in self._maps.items()
            for part, shape in layer.layout.items()
        }

    @property
    def head_size(self) -> int:
        return [*self._maps.values()][-1].size

    def init(self, rng: np.random.Generator, head_gain: float = 1.0) -> Tensor:
        parts, shapes = [self._maps["projection"].init(rng)], self.generated.layout.values()
        theta = self.generated.init(rng, head_gain).split_with_sizes(
            [int(np.prod(x)) for x in shapes]
        )
        for values, shape in zip(theta, shapes, strict=True):
            padded = torch.nn.functional.pad(values.view(shape), (0, self.embedding * shape[-1]))
            parts.append(padded.flatten())
        return torch.cat(parts)

    def __call__(self, params: Tensor, inputs: Tensor) -> Tensor:
        return self.last_layer(params, self.hidden(params, inputs))

    def hidden(self, params: Params, inputs: Tensor) -> Tensor:
        """Return z, followed by what the generated MLP's last layer reads."""
        memory, x = inputs.tensor_split([self.remembered], -1)
        z = self._maps["projection"](self._own(params, "projection"), memory)
        for k in range(len(self.sizes) - 2):
            x = self.activate(self._layer(params, k, z, x))
        return torch.cat([z, x], -1)

    def last_layer(self, params: Params, hidden: Tensor) -> Tensor:
        return self._layer(params, len(self.sizes) - 2, *hidden.tensor_split([self.embedding], -1))

    def _layer(self, params: Params, k: int, z: Tensor, x: Tensor) -> Tensor:
        """The layer is linear in its weights, so each step's own weights are never formed."""
        outputs = self._maps[str(k)](self._own(params, str(k)), x)
        shares = torch.nn.functional.pad(z, (1, 0), value=1.0).unsqueeze(-2)
        return (shares @ outputs.unflatten(-1, (1 + self.embedding, -1))).squeeze(-2)

    def _own(self, params: Params, name: str) -> Params:
        sizes = [layer.size for layer in self._maps.values()]
        return params.split_with_sizes(sizes, 1)[[*self._maps].index(name)]


@dataclass(frozen=True)
class HyperPolicy(NetworkPolicy):
    """Its `hidden` features, which a value head reads, are z and the last generated layer."""

    body: Hypernetwork

    @property
    def hidden_width(self) -> int:
        return self.body.embedding + self.body.generated.sizes[-2]

    def features(self, params: Params, rollouts: Rollouts, ahead: bool = False) -> Features[Tensor]:
        own = self.split(params)
        encoded, inputs = self.body_inputs(own, rollouts, ahead)
        return Features(encoded, inputs, self.body.hidden(own.body, inputs))

    def from_hidden(self, params: Params, hidden: Tensor, illegal: Tensor | None) -> Distribution:
        own = self.split(params)
        return self.distribution(own, self.body.last_layer(own.body, hidden), illegal)


def with_hypernetwork(policy: NetworkPolicy, embedding: int) -> HyperPolicy:
    """Return a policy whose MLP read a memory and the observation, with that MLP generated."""
    assert policy.cell is not None
    body = Hypernetwork(
        policy.body.sizes, policy.body.activation, False, policy.cell.outputs, embedding
    )
    return HyperPolicy(body, policy.head, policy.cell, policy.encoder, policy.bypass)
