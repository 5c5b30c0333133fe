"""From a network's outputs to an action distribution."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from metarl.core.protocols import Distribution, Params
from metarl.nets.distributions import Beta, Categorical, Gaussian, Product
from metarl.nets.network import Layout, nested

ILLEGAL_LOGIT = -1e9
"""Its probability is exactly 0. Unlike -inf it keeps 0 * log 0, and its derivatives, at 0."""
OFFSETS = (-12, 4)  # how far a state may move the logarithm of the standard deviation


class Head(ABC):
    """Builds the distribution of some action columns."""

    columns: int
    """Action columns that it fills."""
    inputs: int
    """Network outputs that it reads."""
    width: int
    """Width of its packed distribution."""
    size: int = 0
    """Parameters of its own."""
    choices: int = 0
    """Flags of an action mask that it reads."""

    @property
    def layout(self) -> Layout:
        return {"log_std": (self.size,)} if self.size else {}

    def init(self) -> Tensor:
        return torch.zeros(self.size)

    def mode(self, values: Tensor, packed: bool = False) -> Tensor:
        """Return the mean or the likeliest choice, from outputs or a `packed` distribution."""
        return values[..., : self.columns]

    def masked(self, outputs: Tensor, illegal: Tensor) -> Tensor:
        """Return outputs that leave `illegal` choices no probability, and no gradient.

        Huang and Ontanon (2020), https://arxiv.org/abs/2006.14171.
        """
        return outputs

    def __call__(self, params: Params, outputs: Tensor) -> Distribution:
        return self.unpack(outputs)

    @abstractmethod
    def unpack(self, packed: Tensor) -> Distribution:
        """Invert `Distribution.pack`. Values near a packed one must give a distribution too."""


class GaussianHead(Head):
    """A mean from the network, and a standard deviation: learned, fixed or an output."""

    def __init__(
        self,
        columns: int,
        std_mode: Literal["learned", "fixed", "state"] = "learned",
        std: float = 1,
    ) -> None:
        self.columns, self.width = columns, 2 * columns
        self.inputs = 2 * columns if std_mode == "state" else columns
        self.size = columns if std_mode == "learned" else 0
        self.std_mode, self.log_std = std_mode, math.log(std)

    def init(self) -> Tensor:
        return torch.full((self.size,), self.log_std)

    def __call__(self, params: Params, outputs: Tensor) -> Gaussian:
        if self.std_mode == "state":
            mean, offset = outputs.chunk(2, -1)
            return Gaussian(mean, self.log_std + offset.clamp(*OFFSETS))
        if self.std_mode == "fixed":
            return Gaussian(outputs, outputs.new_full((self.columns,), self.log_std))
        return Gaussian(outputs, params.view(-1, *[1] * (outputs.dim() - 2), self.columns))

    def pullback(
        self, outputs: Tensor, for_mean: Tensor, for_log_std: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Map slopes at `[member, sample]` to those in the outputs and in its parameters."""
        if self.std_mode == "state":
            offset = outputs[..., self.columns :]
            return torch.cat([for_mean, for_log_std * (offset.clamp(*OFFSETS) == offset)], 2), None
        return for_mean, for_log_std.sum(1) if self.size else None

    def unpack(self, packed: Tensor) -> Gaussian:
        return Gaussian(*packed.chunk(2, -1))


class CategoricalHead(Head):
    """A softmax over `choices`."""

    def __init__(self, choices: int) -> None:
        self.columns, self.inputs, self.width = 1, choices, choices
        self.choices = choices

    def masked(self, outputs: Tensor, illegal: Tensor) -> Tensor:
        return outputs.masked_fill(illegal, ILLEGAL_LOGIT)

    def unpack(self, packed: Tensor) -> Categorical:
        return Categorical(packed.log_softmax(-1))

    def mode(self, values: Tensor, packed: bool = False) -> Tensor:
        return values.argmax(-1, keepdim=True).float()


class BetaHead(Head):
    """Two concentrations for each column."""

    def __init__(self, columns: int) -> None:
        self.columns, self.inputs, self.width = columns, 2 * columns, 2 * columns

    def unpack(self, packed: Tensor) -> Beta:
        return Beta(packed)

    def mode(self, values: Tensor, packed: bool = False) -> Tensor:
        concentrations = 1 + torch.nn.functional.softplus(values)
        alpha, beta = concentrations[..., : self.columns], concentrations[..., self.columns :]
        return (alpha - beta) / (alpha + beta)


class ProductHead(Head):
    """Several heads side by side, for Dict, Tuple and multi-discrete actions."""

    def __init__(self, parts: Sequence[Head]) -> None:
        self.parts = parts
        self.columns = sum(part.columns for part in parts)
        self.inputs = sum(part.inputs for part in parts)
        self.width = sum(part.width for part in parts)
        self.size = sum(part.size for part in parts)
        self.choices = sum(part.choices for part in parts)

    @property
    def layout(self) -> Layout:
        return nested({str(index): part.layout for index, part in enumerate(self.parts)})

    def init(self) -> Tensor:
        return torch.cat([part.init() for part in self.parts])

    def mode(self, values: Tensor, packed: bool = False) -> Tensor:
        own = values.split([part.width if packed else part.inputs for part in self.parts], -1)
        return torch.cat([part.mode(own[i], packed) for i, part in enumerate(self.parts)], -1)

    def masked(self, outputs: Tensor, illegal: Tensor) -> Tensor:
        own = outputs.split([part.inputs for part in self.parts], -1)
        flags = illegal.split([part.choices for part in self.parts], -1)
        return torch.cat([part.masked(own[i], flags[i]) for i, part in enumerate(self.parts)], -1)

    def __call__(self, params: Params, outputs: Tensor) -> Product:
        own_params = params.split([part.size for part in self.parts], -1)
        own_outputs = outputs.split([part.inputs for part in self.parts], -1)
        triples = zip(self.parts, own_params, own_outputs, strict=True)
        return self._product([part(own, output) for part, own, output in triples])

    def unpack(self, packed: Tensor) -> Product:
        pairs = zip(self.parts, packed.split([part.width for part in self.parts], -1), strict=True)
        return self._product([part.unpack(own) for part, own in pairs])

    def _product(self, distributions: Sequence[Distribution]) -> Product:
        return Product(distributions, [part.columns for part in self.parts])
