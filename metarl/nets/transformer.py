"""A causal transformer as a policy's memory, whose state is its cache of keys and values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from metarl.core.protocols import Params
from metarl.nets.network import Layout

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer's number and its queries, keys and values to what each token reads."""

_EXPANSION = 2
_HIDDEN = -1e9


@dataclass(frozen=True)
class Transformer:
    """A `Memory` of blocks with a norm before attention and before the MLP (Xiong et al. 2020).

    A step attends to itself and to the `window - 1` steps before it in its episode or trial. It
    knows its time from sinusoids, and every head but the first prefers recent steps (Press et al.
    2022). The state is a ring of `window` keys and values for each layer, then the time.
    """

    inputs: int
    units: int
    layers: int
    heads: int
    window: int

    @property
    def width(self) -> int:
        return 2 * self.layers * self.window * self.units + 1

    @property
    def outputs(self) -> int:
        return self.units

    @cached_property
    def layout(self) -> Layout:
        n, wide = self.units, _EXPANSION * self.units
        block = {"qkv": (n, 3 * n), "merge": (n, n), "expand": (n, wide), "reduce": (wide, n)}
        shapes = {"embedding": (self.inputs, n)}
        shapes |= {f"{k}.{name}": x for k in range(self.layers) for name, x in block.items()}
        return {
            f"{name}.{part}": shape
            for name, weight in shapes.items()
            for part, shape in (("weight", weight), ("bias", weight[1:]))
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.layout.values()))

    def init(self, rng: np.random.Generator) -> Tensor:
        """Return `[size]`: weights of variance 1 / fan-in, or less if they add to the residual."""
        parts = []
        for name, shape in self.layout.items():
            adds = name.endswith(("merge.weight", "reduce.weight"))
            limit = math.sqrt(3 / shape[0] / (2 * self.layers if adds else 1)) * (len(shape) - 1)
            parts.append(rng.uniform(-limit, limit, math.prod(shape)))
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))

    def __call__(self, params: Params, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        flat = state.flatten(1, -2)
        time, cache, ages = self._read(flat)
        bias, written = self._bias(ages.unsqueeze(2), (ages <= time).unsqueeze(2)), []

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            written.extend([keys.flatten(2), values.flatten(2)])
            return _to_past_and_self(cache[:, :, layer].unbind(2), bias, queries, keys, values)

        outputs = self._forward(params, inputs.flatten(1, -2).unsqueeze(2), time, attend)
        # One scatter, so that the cache is copied once.
        size = self.units // self.heads
        column = torch.arange(2 * self.layers * self.units, device=state.device)
        places = (column // size * self.window + time.long() % self.window) * size + column % size
        places = torch.cat([places, torch.full_like(places[..., :1], self.width - 1)], -1)
        after = flat.scatter(-1, places, torch.cat([*written, time + 1], -1))
        return outputs.reshape(*state.shape[:-1], self.units), after.view(state.shape)

    def unroll(
        self,
        params: Params,
        inputs: Tensor,
        state: Tensor,
        starts: Tensor,
        following: Tensor | None = None,
    ) -> Tensor:
        first, cache, ages = self._read(state)
        steps, episode = torch.arange(inputs.size(2), device=state.device), starts.cumsum(2)
        began = steps.where(starts, -first.long()).cummax(2).values
        time = steps - began
        distance, together = steps[:, None] - steps, episode[..., None] == episode[..., None, :]
        visible, carries_on = together & (distance >= 0), bool((first * ~starts[..., :1]).any())
        if carries_on:
            cached = (episode == 0)[..., None] & (ages <= first)[:, :, None]
            visible = torch.cat([cached, visible], -1)
            earlier = ages[:, :, None] + steps[:, None]
            distance = torch.cat([earlier, distance.expand_as(together)], -1)
        elif not starts[..., 1:].any():  # all rows have the same mask
            visible = distance >= 0
        bias, past = self._bias(distance.to(inputs), visible), []

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            if carries_on:
                keys, values = torch.cat(
                    [cache[:, :, layer], torch.stack([keys, values], 2)], 4
                ).unbind(2)
            past.append((keys, values))
            return (queries @ keys.mT + bias).softmax(-1) @ values

        outputs = self._forward(params, inputs, time, attend)
        if following is None:
            return outputs
        bias = self._bias(distance.to(inputs) + 1, visible)
        return self._forward(
            params, following, time + 1, lambda k, *own: _to_past_and_self(past[k], bias, *own)
        )

    def _forward(self, params: Params, inputs: Tensor, time: Tensor, attend: Attend) -> Tensor:
        """Map `[member, row, token, input]` to outputs. `attend` gets a head axis before token."""
        shapes = self.layout
        parts = params.split_with_sizes([math.prod(shape) for shape in shapes.values()], 1)
        own = dict(zip(shapes, parts, strict=True))

        def linear(name: str, x: Tensor) -> Tensor:
            weight = own[f"{name}.weight"].unflatten(1, shapes[f"{name}.weight"])
            found = torch.baddbmm(own[f"{name}.bias"].unsqueeze(1), x.flatten(1, 2), weight)
            return found.unflatten(1, x.shape[1:3])

        def norm(x: Tensor) -> Tensor:
            return functional.layer_norm(x, (self.units,))

        x = linear("embedding", inputs) + self._clock(time.to(inputs))
        for k in range(self.layers):
            qkv = linear(f"{k}.qkv", norm(x)).unflatten(3, (3, self.heads, -1))
            queries, keys, values = qkv.permute(3, 0, 1, 4, 2, 5).unbind(0)
            read = attend(k, queries / math.sqrt(self.units // self.heads), keys, values)
            x = x + linear(f"{k}.merge", read.transpose(2, 3).flatten(3))
            x = x + linear(f"{k}.reduce", linear(f"{k}.expand", norm(x)).relu())
        return norm(x)

    def _read(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the time, the cache, and how many steps before the next each slot was written.

        The cache is `[member, row, layer, 2, head, slot, size]`. Older than the time is empty.
        """
        time = state[..., -1:].detach()
        cache = state[..., :-1].unflatten(-1, (self.layers, 2, self.heads, self.window, -1))
        slots = torch.arange(self.window, device=state.device)
        return time, cache, (time - 1 - slots) % self.window + 1

    def _bias(self, distance: Tensor, visible: Tensor) -> Tensor:
        """Return what is added to `[..., head, query, key]` scores."""
        head = torch.arange(self.heads, device=distance.device).to(distance)
        slopes = torch.exp2(8 * (head / self.heads - 1)) * (head > 0)
        hidden = ~visible | (distance >= self.window)
        return (-slopes[:, None, None] * distance.unsqueeze(-3)).where(
            ~hidden.unsqueeze(-3), _HIDDEN
        )

    def _clock(self, time: Tensor) -> Tensor:
        """Return sines and cosines of the time, small enough to leave the input the larger part."""
        column = torch.arange(self.units, device=time.device).to(time)
        frequencies = torch.exp(-math.log(1000) / self.units * (column - column % 2))
        return 0.3 * torch.sin(time.unsqueeze(-1) * frequencies + column % 2 * (math.pi / 2))


def _to_past_and_self(
    past: Sequence[Tensor], bias: Tensor, queries: Tensor, keys: Tensor, values: Tensor
) -> Tensor:
    """Attend to earlier steps, and each token to itself but not to the others that come with it."""
    past_keys, past_values = past
    scores = [queries @ past_keys.mT + bias, (queries * keys).sum(-1, keepdim=True)]
    weights = torch.cat(scores, -1).softmax(-1)
    return weights[..., :-1] @ past_values + weights[..., -1:] * values
