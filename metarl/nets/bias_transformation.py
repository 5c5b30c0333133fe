"""The built-in encoder that gives an inner step more ways to move the first layer's bias."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from metarl.nets.flat import FlatObservation
from metarl.nets.observations import Space


class BiasTransformation(FlatObservation):
    """Appends `size` parameters z to the observation, so that the first layer's bias is b + W z.

    The policy can express nothing new. But a gradient step now moves that bias by (1 + W W^T)
    times its gradient while z is small, and the outer step learns W.

    Finn et al. (2017), https://arxiv.org/abs/1709.04905.
    """

    def __init__(self, observation_space: Space, size: PositiveInt = 4) -> None:
        super().__init__(observation_space)
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, observations: Any) -> Tensor:
        flat = super().forward(observations)
        return torch.cat([flat, self.bias.expand(flat.size(0), -1)], 1)
