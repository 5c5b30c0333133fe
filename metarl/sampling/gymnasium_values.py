"""Between the values that a Gymnasium environment exchanges and flat columns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from metarl.core.errors import UsageError
from metarl.core.spaces import Interval, action_parts
from metarl.core.tasks import Floats


def flatten_observation(space: spaces.Space[Any], value: Any) -> NDArray[Any]:
    """Return `gymnasium.spaces.flatten(space, value)`, or refuse a value that does not fit.

    The result may share memory with `value`. The bounds of a box are not checked.
    """
    if isinstance(space, spaces.Box):
        return _as_array(space, value).ravel()
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or any(key not in value for key in space):
            raise _misfit(space, f"without the keys {list(space)}")
        return np.concatenate([flatten_observation(space[key], value[key]) for key in space])
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
            raise _misfit(space, f"that is not a tuple of {len(space)}")
        return np.concatenate(
            [flatten_observation(*pair) for pair in zip(space, value, strict=True)]
        )
    array = _as_array(space, value)
    if not space.contains(array):
        raise _misfit(space, f"{value}")
    return np.asarray(spaces.flatten(space, array))


def unflatten_actions(space: spaces.Space[Any], columns: Floats) -> list[Any]:
    """Return a member of `space` for each row of `columns`, sharing no memory with them."""
    return _take(space, columns)[0]


def neutral_action(space: spaces.Space[Any]) -> Floats:
    """Return the columns of one valid action: the nearest to zero, and each first choice."""
    return np.hstack(
        [
            np.clip(0.0, part.low, part.high) if isinstance(part, Interval) else float(part.start)
            for part in action_parts(space)
        ]
    )


def _take(space: spaces.Space[Any], columns: Floats) -> tuple[list[Any], Floats]:
    """Return the values of `space` in the leading columns, and the columns left over."""
    if isinstance(space, spaces.Discrete):
        return [int(choice) for choice in columns[:, 0].tolist()], columns[:, 1:]
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        width = math.prod(space.shape)
        values = columns[:, :width].astype(space.dtype).reshape(len(columns), *space.shape)
        if isinstance(space, spaces.Box):
            # A bound that was rounded to another precision can lie just outside the box.
            np.minimum(np.maximum(values, space.low, out=values), space.high, out=values)
        return [values[row, ...] for row in range(len(values))], columns[:, width:]
    assert isinstance(space, spaces.Dict | spaces.Tuple)
    parts = []
    for child in space.values() if isinstance(space, spaces.Dict) else space:
        part, columns = _take(child, columns)
        parts.append(part)
    rows = list(zip(*parts, strict=True))
    if isinstance(space, spaces.Dict):
        return [dict(zip(space, row, strict=True)) for row in rows], columns
    return rows, columns


def _as_array(space: spaces.Space[Any], value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value, space.dtype)
    except (TypeError, ValueError) as error:
        raise _misfit(space, f"that is not an array of numbers ({error})") from error
    if array.shape != space.shape:
        raise _misfit(space, f"of shape {array.shape}")
    return array


def _misfit(space: spaces.Space[Any], what: str) -> UsageError:
    return UsageError(
        f"The environment returned an observation {what}, which does not fit {space}. "
        "Make `observation_space` and the observations agree."
    )
