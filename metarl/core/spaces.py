"""Gymnasium spaces as the flat columns that networks read and write."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from metarl.core.errors import UsageError
from metarl.core.tasks import Flags, Floats

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"


@dataclass(frozen=True, eq=False)
class Interval:
    """Continuous action columns, each between its bounds."""

    low: Floats
    high: Floats

    @property
    def bounded(self) -> Flags:
        """Which columns have both bounds. The largest float32 is a common way to write none."""
        return np.maximum(np.abs(self.low), np.abs(self.high)) < 1e30


@dataclass(frozen=True)
class Choice:
    """One action column that holds one of `count` integers, from `start`."""

    count: int
    start: int = 0


def action_parts(space: spaces.Space[Any]) -> list[Interval | Choice]:
    """Return the parts of an action, in column order."""
    if isinstance(space, spaces.Box) and np.issubdtype(space.low.dtype, np.floating):
        return [Interval(space.low.astype(float).ravel(), space.high.astype(float).ravel())]
    if isinstance(space, spaces.Discrete):
        return [Choice(int(space.n), int(space.start))]
    if isinstance(space, spaces.MultiDiscrete):
        return [
            Choice(int(n), int(s)) for n, s in zip(space.nvec.flat, space.start.flat, strict=True)
        ]
    if isinstance(space, spaces.MultiBinary):
        return [Choice(2)] * spaces.flatdim(space)
    if children := _children(space):
        return [part for child in children for part in action_parts(child)]
    raise UsageError(
        f"The action space {space} is not supported. Use a floating-point {_SUPPORTED}."
    )


def observation_sizes(space: spaces.Space[Any]) -> list[int]:
    """Return the flat width of each component of an observation: one, unless Dict or Tuple."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return [spaces.flatdim(space)]
    if children := _children(space):
        return [sum(observation_sizes(child)) for child in children]
    raise UsageError(f"The observation space {space} is not supported. Use a {_SUPPORTED}.")


def _children(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.values())
    return list(space.spaces) if isinstance(space, spaces.Tuple) else []
