"""What the built-in encoders do with the parts of an observation that they only pass on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from metarl.nets.observations import Space, leaves


class Flat(nn.Module):
    """Flattens a box, and makes choices one-hot."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.choices: list[range] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            pairs = zip(np.ravel(space.start), np.ravel(counts), strict=True)
            self.choices = [range(start, start + count) for start, count in pairs]

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(values.size(0), -1)
        if not self.choices:
            return values
        one_hot = [
            values[:, column, None] == torch.arange(own.start, own.stop, device=values.device)
            for column, own in enumerate(self.choices)
        ]
        return torch.cat(one_hot, 1).to(values.dtype)


def tensors(values: Any) -> list[Tensor]:
    """Return a batch of observations as a tensor for each of its space's `leaves`."""
    if not isinstance(values, Mapping | tuple):
        return [values]
    children = values.values() if isinstance(values, Mapping) else values
    return [tensor for child in children for tensor in tensors(child)]


class FlatObservation(nn.Module):
    """An encoder that gives what a policy without one reads: one row, with choices one-hot."""

    def __init__(self, observation_space: Space) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(Flat, leaves(observation_space)))

    def forward(self, observations: Any) -> Tensor:
        pairs = zip(self.parts, tensors(observations), strict=True)
        return torch.cat([part(values) for part, values in pairs], 1)
