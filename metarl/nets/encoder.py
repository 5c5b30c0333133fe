"""A module that turns observations into features, in front of a policy, a critic or a baseline."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from metarl.core.errors import UsageError
from metarl.core.protocols import Params
from metarl.nets.in_runs import in_runs
from metarl.nets.mlp import MLP
from metarl.nets.modules import Apply, ModuleFunction
from metarl.nets.network import Layout, nested
from metarl.nets.observations import Space, unflatten


def encoding(space: Space) -> Apply:
    """Return what gives a module flat observations of `space` in their own shape."""
    return partial(_encode, space)


def _encode(space: Space, module: nn.Module, columns: Tensor) -> Tensor:
    # The module may view its input in another shape, or change it in place.
    own = tree_map(
        partial(torch.clone, memory_format=torch.contiguous_format), unflatten(space, columns)
    )
    features = module(own)
    if not (isinstance(features, Tensor) and features.shape[:-1] == columns.shape[:1]):
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise UsageError(
            f"The encoder {type(module).__name__} returned {found} for a batch of "
            f"{len(columns)}. It must return one tensor, [batch, features]."
        )
    return features


class Encoder:
    """Replaces the leading columns of its inputs, a flat observation, by their features.

    Later columns pass through, such as RL2's last action and reward, or a critic's action.
    """

    def __init__(self, function: ModuleFunction, space: Space, features: int) -> None:
        self.function, self.space, self.apply = function, space, encoding(space)
        self.size, self.layout = function.size, function.layout
        self.columns, self.features = spaces.flatdim(space), features

    def init(self, rng: np.random.Generator) -> Tensor:
        return self.function.init(rng)

    def outputs(self, inputs: int) -> int:
        """Return how many columns come out where `inputs` go in."""
        return inputs - self.columns + self.features

    def __call__(self, params: Params, inputs: Tensor) -> Tensor:
        observations = inputs[..., : self.columns].reshape(len(params), -1, self.columns)
        features = in_runs(partial(self.function, apply=self.apply), params, observations)
        features = features.reshape(*inputs.shape[:-1], self.features)
        if inputs.size(-1) == self.columns:
            return features
        return torch.cat([features, inputs[..., self.columns :]], -1)


@dataclass(frozen=True)
class EncodedMLP:
    """An MLP behind an encoder of its own. A row holds the encoder's parameters first."""

    encoder: Encoder
    mlp: MLP

    @property
    def size(self) -> int:
        return self.encoder.size + self.mlp.size

    @property
    def layout(self) -> Layout:
        return nested({"encoder": self.encoder.layout, "mlp": self.mlp.layout})

    def init(self, rng: np.random.Generator) -> Tensor:
        return torch.cat([self.encoder.init(rng), self.mlp.init(rng)])

    def __call__(self, params: Params, inputs: Tensor) -> Tensor:
        encoder, mlp = params.split_with_sizes([self.encoder.size, self.mlp.size], 1)
        return self.mlp(mlp, self.encoder(encoder, inputs))
