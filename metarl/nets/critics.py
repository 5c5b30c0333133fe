"""Networks that estimate the value of a state, or of an action in it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Params
from metarl.nets.linearized import Pullback, linearize
from metarl.nets.network import Layout, Network, nested


@dataclass(frozen=True)
class ValueNetwork:
    """V(x) = sum_i w_i V_i(x_i, t): one network for each component of the input.

    With one component it is just that network. Otherwise the weights `w` end the row of parameters.
    `t` is the last `clock` columns of the input, which every component sees.
    """

    parts: tuple[Network, ...]
    clock: int = 0
    widths: tuple[int, ...] = ()
    """Of the components, where there are several."""

    @property
    def layout(self) -> Layout:
        parts = nested({str(index): part.layout for index, part in enumerate(self.parts)})
        return {**parts, "weights": (self._weights,)} if self._weights else parts

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts) + self._weights

    def init(self, rng: np.random.Generator) -> Params:
        """Return the parameters of one member."""
        weights = torch.ones(self._weights) / len(self.parts)
        return torch.cat([*(part.init(rng) for part in self.parts), weights]).unsqueeze(0)

    def __call__(self, params: Params, inputs: Tensor) -> Tensor:
        """Map `[member, episode, time, feature]` to `[member, episode, time]`."""
        if len(self.parts) == 1:
            return self.parts[0](params, inputs).squeeze(-1)
        *own_params, weights = params.split([*(part.size for part in self.parts), self._weights], 1)
        *components, time = inputs.split([*self.widths, self.clock], -1)
        triples = zip(self.parts, own_params, components, strict=True)
        values = [part(own, torch.cat([component, time], -1)) for part, own, component in triples]
        return (torch.cat(values, -1) * weights[:, None, None]).sum(-1)

    @property
    def _weights(self) -> int:
        return len(self.parts) if len(self.parts) > 1 else 0


@dataclass(frozen=True)
class ActionValues:
    """`count` critics Q(s, a) for each member, whose parameters lie side by side in its row."""

    network: Network
    count: int

    def init(self, rng: np.random.Generator) -> Params:
        """Return the parameters of one member."""
        return torch.cat([self.network.init(rng) for _ in range(self.count)]).unsqueeze(0)

    def __call__(
        self, params: Params, observations: Tensor, actions: Tensor, only_first: bool = False
    ) -> Tensor:
        """Map `[member, sample, column]` inputs to `[member, critic, sample, output]`."""
        stacked, inputs = self._stacked(params, observations, actions, only_first)
        values = self.network(stacked, inputs)
        return values.view(len(params), -1, *values.shape[1:])

    def linearize(
        self,
        params: Params,
        observations: Tensor,
        actions: Tensor,
        only_first: bool = False,
        for_params: bool = True,
        for_inputs: bool = False,
    ) -> tuple[Tensor, Pullback]:
        """Return the values and their pullback, whose inputs are observation and action."""
        stacked, inputs = self._stacked(params, observations, actions, only_first)
        values, pull = linearize(self.network, stacked, inputs, for_params, for_inputs)
        by_critic = len(params), -1, inputs.size(1)

        def pullback(slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
            gradient, each = pull(slope.flatten(0, 1))
            return (
                None if gradient is None else gradient.reshape(len(params), -1),
                None if each is None else each.reshape(*by_critic, each.size(2)).sum(1),
            )

        return values.view(*by_critic, values.size(2)), pullback

    def _stacked(
        self, params: Params, observations: Tensor, actions: Tensor, only_first: bool
    ) -> tuple[Params, Tensor]:
        """Return the parameters and the inputs, with a member for each critic."""
        inputs, size = torch.cat([observations, actions], 2), self.network.size
        if only_first or self.count == 1:
            return params[:, :size], inputs
        return params.reshape(-1, size), torch.stack([inputs] * self.count, 1).flatten(0, 1)
