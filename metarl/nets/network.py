"""What every network is here: a function of one flat row of parameters for each member."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Params

Layout = Mapping[str, tuple[int, ...]]
"""The name and shape of each parameter, in the order in which a row holds them."""


class Parametrized(Protocol):
    """Anything whose parameters a row can hold."""

    @property
    def size(self) -> int:
        """The number of parameters."""

    @property
    def layout(self) -> Layout: ...

    def init(self, rng: np.random.Generator) -> Tensor:
        """Return the parameters of one member, `[size]`."""


class Network(Parametrized, Protocol):
    """A feed-forward network."""

    def __call__(self, params: Params, inputs: Tensor, /) -> Tensor:
        """Map `[member, ..., input]` to `[member, ..., output]`."""


class NetworkGroup:
    """Several networks, by name, whose parameters lie side by side in one row. `None` has none."""

    def __init__(self, **parts: Parametrized | None) -> None:
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self.size = sum(part.size for part in self.parts.values())
        self.layout = nested({name: part.layout for name, part in self.parts.items()})

    def init(self, rng: np.random.Generator) -> Tensor:
        return torch.cat([part.init(rng) for part in self.parts.values()])

    def split(self, params: Params) -> dict[str, Params]:
        """Return each network's columns of `params`."""
        sizes = [part.size for part in self.parts.values()]
        return dict(zip(self.parts, params.split_with_sizes(sizes, 1), strict=True))


def nested(layouts: Mapping[str, Layout]) -> Layout:
    """Return the layouts one after another, each under its name, as in "encoder.weight"."""
    return {
        f"{prefix}.{name}": shape
        for prefix, layout in layouts.items()
        for name, shape in layout.items()
    }


def columns_where(layout: Layout, chosen: Callable[[str], bool]) -> Tensor:
    """Return `[size]`: true for the columns of each parameter whose name is `chosen`."""
    flags = torch.tensor([bool(chosen(name)) for name in layout], dtype=torch.bool)
    sizes = torch.tensor([math.prod(shape) for shape in layout.values()], dtype=torch.long)
    return flags.repeat_interleave(sizes)
