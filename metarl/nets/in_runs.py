"""Plain autograd on the CPU, a few members at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

RUN_SAMPLES = 8000
"""A hidden layer of this many samples stays in the cache, and in memory that was used before."""


def in_runs(function: Callable[[Tensor, Tensor], Tensor], params: Tensor, inputs: Tensor) -> Tensor:
    """Return `function(params, inputs)`, where both have a leading member axis.

    A backward pass finishes one run before it starts the next, so derivatives gain as well.
    """
    if not (type(inputs) is Tensor and inputs.is_cpu and len(params) == len(inputs) > 1):
        return function(params, inputs)
    members = max(1, RUN_SAMPLES // max(inputs.shape[1:-1].numel(), 1))
    if members >= len(params):
        return function(params, inputs)
    runs = zip(params.split(members), inputs.split(members), strict=True)
    return torch.cat([function(*run) for run in runs])
