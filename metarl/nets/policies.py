"""The policy network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Distribution, Params
from metarl.core.rollouts import Rollouts
from metarl.nets.distributions import Gaussian
from metarl.nets.encoder import EncodedMLP, Encoder
from metarl.nets.heads import GaussianHead, Head
from metarl.nets.linearized import linearize
from metarl.nets.memory import Memory, unroll_from_zero
from metarl.nets.mlp import MLP
from metarl.nets.network import Layout, nested

T = TypeVar("T")


class Features(NamedTuple, Generic[T]):
    """What the policy computes on the way to its distribution, or how wide each of those is."""

    encoder: T
    """The encoder's output, or the observation where there is no encoder."""
    memory: T
    """What the MLP reads: the memory's output, or else the encoder's."""
    hidden: T
    """The MLP's last hidden layer."""


class PolicyParams(NamedTuple):
    """The parts of a row, each `[member, size]`. A part that the policy lacks has no columns."""

    encoder: Params
    cell: Params
    body: Params
    head: Params


@dataclass(frozen=True)
class NetworkPolicy:
    """observation -> (encoder) -> (memory) -> MLP -> distribution.

    A row of parameters holds theirs in that order. Columns after those belong to someone else,
    such as learned rates or a value function, and are ignored.
    """

    body: MLP
    head: Head
    cell: Memory | None = None
    encoder: Encoder | None = None
    bypass: int = 0
    """Leading columns of the memory's input that the MLP also reads, after the memory's output."""

    @cached_property
    def size(self) -> int:
        return sum(self._sizes)

    @cached_property
    def layout(self) -> Layout:
        """Each parameter's shape, by a name that begins with encoder, memory, mlp or head."""
        parts = {"encoder": self.encoder, "memory": self.cell, "mlp": self.body, "head": self.head}
        return nested({name: part.layout for name, part in parts.items() if part is not None})

    @property
    def hidden_width(self) -> int:
        """Of `features(...).hidden`."""
        return self.body.sizes[-2]

    def init(self, rng: np.random.Generator, head_gain: float = 1.0) -> Params:
        """Return the parameters of one member."""
        first = [part.init(rng) for part in (self.encoder, self.cell) if part is not None]
        return torch.cat([*first, self.body.init(rng, head_gain), self.head.init()]).unsqueeze(0)

    def head_mask(self) -> Tensor:
        """Return `[size]`: true for the last layer and the head's own parameters."""
        return torch.arange(self.size) >= self.size - self.head.size - self.body.head_size

    def log_std_mask(self) -> Tensor:
        """Return `[size]`: true for the head's own parameters, its learned standard deviations."""
        return torch.arange(self.size) >= self.size - self.head.size

    def __call__(self, params: Params, rollouts: Rollouts) -> Distribution:
        own = self.split(params)
        outputs = self.body(own.body, self.body_inputs(own, rollouts)[1])
        return self.distribution(own, outputs, rollouts.illegal)

    def at(
        self, params: Params, observations: Tensor, illegal: Tensor | None = None
    ) -> Distribution:
        """Return a feed-forward policy's distributions at `[member, ..., column]` states."""
        own = self.split(params)
        outputs = self.body(own.body, self._encoded(own, observations))
        return self.distribution(own, outputs, illegal)

    def linearize(
        self, params: Params, observations: Tensor
    ) -> tuple[Gaussian, Callable[[Tensor, Tensor], Tensor]]:
        """Return a Gaussian `at`, and a map from slopes in its mean and log_std to the gradient."""
        head, layers = self.head, self.body
        if not (type(self) is NetworkPolicy and type(head) is GaussianHead):
            packed, pull_packed = linearize(lambda *x: self.at(*x).pack(), params, observations)
            return Gaussian(*packed.chunk(2, -1)), lambda *x: _given(
                pull_packed(torch.cat(x, -1))[0]
            )
        network = layers if self.encoder is None else EncodedMLP(self.encoder, layers)
        own, spread, rest = params.tensor_split([network.size, self.size], 1)
        outputs, pull = linearize(network, own, observations)

        def pullback(for_mean: Tensor, for_log_std: Tensor) -> Tensor:
            for_outputs, for_spread = head.pullback(outputs, for_mean, for_log_std)
            parts = [_given(pull(for_outputs)[0]), *([] if for_spread is None else [for_spread])]
            parts += [torch.zeros_like(rest)] if rest.numel() else []
            return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

        return head(spread, outputs), pullback

    def along(
        self, params: Params, observations: Tensor, illegal: Tensor | None = None
    ) -> Distribution:
        """Return the distributions along `[member, row, time, column]`, from a blank memory."""
        own = self.split(params)
        inputs = self._encoded(own, observations)
        if self.cell is not None:
            inputs = self._with_bypass(unroll_from_zero(self.cell, own.cell, inputs), inputs)
        return self.distribution(own, self.body(own.body, inputs), illegal)

    def step(
        self,
        own: PolicyParams,
        observations: Tensor,
        state: Tensor | None,
        illegal: Tensor | None = None,
    ) -> tuple[Distribution, Tensor | None]:
        """Return the distributions at one time step, and the memory's state after it."""
        inputs = self._encoded(own, observations)
        if self.cell is not None and state is not None:
            outputs, state = self.cell(own.cell, inputs, state)
            inputs = self._with_bypass(outputs, inputs)
        return self.distribution(own, self.body(own.body, inputs), illegal), state

    def unpack(self, packed: Tensor) -> Distribution:
        return self.head.unpack(packed)

    def split(self, params: Params) -> PolicyParams:
        *own, _ = params.split_with_sizes([*self._sizes, params.size(1) - self.size], 1)
        return PolicyParams(*own)

    def features(self, params: Params, rollouts: Rollouts, ahead: bool = False) -> Features[Tensor]:
        """Return the features at each step, or at each step's next state if `ahead`."""
        own = self.split(params)
        encoded, inputs = self.body_inputs(own, rollouts, ahead)
        if len(self.body.sizes) == 2:
            return Features(encoded, inputs, inputs)
        trunk = replace(self.body, sizes=self.body.sizes[:-1])
        outputs = trunk(own.body[:, : trunk.size], inputs)
        return Features(encoded, inputs, trunk.activate(outputs))

    def from_hidden(self, params: Params, hidden: Tensor, illegal: Tensor | None) -> Distribution:
        """Finish the forward pass that `features` began."""
        own, last_layer = self.split(params), replace(self.body, sizes=self.body.sizes[-2:])
        return self.distribution(own, last_layer(own.body[:, -last_layer.size :], hidden), illegal)

    @cached_property
    def _sizes(self) -> list[int]:
        parts = (self.encoder, self.cell, self.body, self.head)
        return [0 if part is None else part.size for part in parts]

    def distribution(
        self, own: PolicyParams, outputs: Tensor, illegal: Tensor | None
    ) -> Distribution:
        return self.head(
            own.head, outputs if illegal is None else self.head.masked(outputs, illegal)
        )

    def _encoded(self, own: PolicyParams, observations: Tensor) -> Tensor:
        return observations if self.encoder is None else self.encoder(own.encoder, observations)

    def _with_bypass(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        return torch.cat([outputs, inputs[..., : self.bypass]], -1) if self.bypass else outputs

    def body_inputs(
        self, own: PolicyParams, rollouts: Rollouts, ahead: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the encoder's output, and what the MLP reads."""
        observations = rollouts.next_observations if ahead else rollouts.observations
        assert observations is not None
        encoded = self._encoded(own, observations)
        if self.cell is None:
            return encoded, encoded
        assert rollouts.memory is not None
        state, starts = rollouts.memory.squeeze(2), rollouts.time == 0
        if ahead:
            present = self._encoded(own, rollouts.observations)
            outputs = self.cell.unroll(own.cell, present, state, starts, following=encoded)
        else:
            outputs = self.cell.unroll(own.cell, encoded, state, starts)
        return encoded, self._with_bypass(outputs, encoded)


def _given(gradient: Tensor | None) -> Tensor:
    assert gradient is not None
    return gradient
