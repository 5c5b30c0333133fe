"""The encoder that holds CAVIA's context parameters."""

from typing import Any

import torch
from torch import Tensor, nn


class WithContext(nn.Module):
    """Follows what `encoder` gives with `size` parameters, which start at zero."""

    def __init__(self, encoder: nn.Module, size: int) -> None:
        super().__init__()
        self.encoder, self.context = encoder, nn.Parameter(torch.zeros(size))

    def forward(self, observations: Any) -> Tensor:
        features = self.encoder(observations)
        return torch.cat([features, self.context.expand(features.size(0), -1)], 1)
