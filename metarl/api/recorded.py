"""Episodes that a user collected, in the environment's own values, as a sampler's `Rollouts`."""

import warnings
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.stats import truncnorm

from metarl.core.errors import UsageError
from metarl.core.protocols import Actor, decide
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Flags, Floats
from metarl.sampling.actions import ActionMap
from metarl.sampling.driver import Driver, Transition, update_memory
from metarl.sampling.gymnasium_values import flatten_observation

_KEYS = ("observations", "actions", "rewards")
_EDGE = 1e-6  # float32 cannot tell an action this close to its bound from a clipped one


class _Episode(NamedTuple):
    observations: Floats
    actions: Floats
    rewards: Floats
    terminated: bool | None
    illegal: Flags | None


@torch.no_grad()
def as_rollouts(
    episodes: Iterable[Mapping[str, Any]],
    actor: Actor,
    driver: Driver,
    gaussian: bool,
    rng: np.random.Generator,
) -> Rollouts:
    """Return what `driver` would have recorded as `actor` ran these episodes of one task."""
    read = _checked(episodes, driver)
    if driver.family.finite_horizon and not driver.finite_horizon and not driver.for_replay:
        read = [_with_ending(episode, driver.horizon) for episode in read]
    lengths = np.array([[len(episode.rewards) for episode in read]])
    observations, actions, rewards = (
        _padded([getattr(episode, key) for episode in read], lengths.max() + 1) for key in _KEYS
    )
    terminated = np.array([[bool(episode.terminated) for episode in read]])
    illegal = _illegal_by_time(read, driver)
    steps, blank = [], actor.blank_memory(1, len(read))
    memory = blank
    for t in range(lengths.max()):
        seen, taken = torch.as_tensor(observations[t], device=driver.device), actions[t]
        zero = seen.new_zeros(taken.shape)
        ruled_out = None if illegal is None else torch.as_tensor(illegal[t], device=driver.device)
        decision = decide(actor, seen, zero, memory, ruled_out)
        samples = _unmapped(taken, driver.actions)
        if gaussian and decision.behaviour.numel():
            mean = decision.actions.numpy(force=True)
            std = decide(actor, seen, zero + 1, memory, ruled_out).actions.numpy(force=True) - mean
            samples = _unclipped(samples, taken, driver.actions, mean, std, rng)
        last = lengths == t + 1
        memory = update_memory(actor, decision.memory, taken, rewards[t], last)
        step = Transition(
            observations=observations[t],
            actions=samples.astype(np.float32),
            behaviour=decision.behaviour.numpy(force=True),
            rewards=rewards[t],
            mask=t < lengths,
            time=np.full(lengths.shape, t, np.int32),
            terminated=last & terminated,
            truncated=last & ~terminated,
            next_observations=observations[t + 1],
            success=None,
            measures=None,
            illegal=None if illegal is None else illegal[t],
        )
        steps.append(step)
    rollouts = driver.record(actor, steps, blank)
    for index, episode in enumerate(read if rollouts.next_observations is not None else []):
        if episode.terminated is None or len(episode.observations) == len(episode.rewards):
            raise UsageError(
                f"This run learns from how episodes end, so episodes[{index}] needs the "
                "observation after its last step, and `terminated`: true if it ended by itself, "
                "and false if it was cut short."
            )
    return rollouts


def observation_columns(space: spaces.Space[Any], value: Any, name: str) -> Floats:
    """Return a user's observation, flat and in float32."""
    try:
        flat = flatten_observation(space, value)
    except UsageError:
        raise UsageError(f"{name} does not fit the observation space {space}.") from None
    return finite(flat, name)


def illegal_flags(driver: Driver, mask: Any, name: str) -> Flags:
    """Return what a user's action mask rules out, flat."""
    if not driver.masks.width:
        raise UsageError(f"This policy has no discrete actions to mask. Leave out {name}.")
    if driver.masks.has_dead_end(legal := driver.masks.read(mask, name)):
        raise UsageError(f"{name} allows no action.")
    return ~legal


def warn_unmasked(driver: Driver, advice: str) -> None:
    if driver.gives_masks:
        warnings.warn(
            "This policy was trained with the environment's action masks, and has not learned to "
            f"avoid illegal actions without them. {advice}",
            stacklevel=1,
        )


def finite(value: Any, name: str) -> Floats:
    """Return a user's numbers in float32."""
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(value).astype(np.float32)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be numeric.") from None
    if not np.isfinite(numbers).all():
        raise UsageError(f"{name} is NaN or infinite, or holds such a value.")
    return numbers


def _with_ending(episode: _Episode, horizon: int | None) -> _Episode:
    """Fill in what only `advantage.bootstrap` needs: the horizon tells how the episode ended, and
    the last observation given stands in for the one after it."""
    steps = len(episode.rewards)
    early = horizon is None or steps < horizon
    return episode._replace(
        observations=episode.observations.take(range(steps + 1), axis=0, mode="clip"),
        terminated=early if episode.terminated is None else episode.terminated,
    )


def _unmapped(actions: Floats, mapping: ActionMap) -> Floats:
    samples = mapping.inverse(actions)
    return np.arctanh(samples.clip(_EDGE - 1, 1 - _EDGE)) if mapping.squash else samples


def _unclipped(
    samples: Floats,
    actions: Floats,
    mapping: ActionMap,
    mean: Floats,
    std: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Where an action is at a bound, draw its sample from the Gaussian's tail beyond that bound.

    The environment saw only the bound, so such a draw has the same joint distribution with the
    rewards as the sample that was lost. The bound itself would bias the policy gradient.
    """
    below, above = (
        (np.abs(actions - bound) <= _EDGE * (mapping.scale + np.abs(mapping.centre)))
        & (mapping.discrete == 0)
        & (std > 0)
        for bound in (mapping.low, mapping.high)
    )
    if not (clipped := below | above).any():
        return samples
    samples, mean, std = samples.copy(), mean[clipped], std[clipped]
    edge = (samples[clipped] - mean) / std
    low, high = np.where(below[clipped], -np.inf, edge), np.where(above[clipped], np.inf, edge)
    samples[clipped] = truncnorm.rvs(low, high, mean, std, random_state=rng)
    return samples


def _illegal_by_time(episodes: list[_Episode], driver: Driver) -> Flags | None:
    given = [episode.illegal for episode in episodes if episode.illegal is not None]
    if not given:
        warn_unmasked(driver, "Give each episode its `action_masks`.")
        return None
    if len(given) < len(episodes):
        raise UsageError("Only some of the episodes have `action_masks`. Give them for all.")
    return _padded(given, max(map(len, given)))


def _padded(arrays: list[NDArray[Any]], length: int) -> NDArray[Any]:
    """Return `[time, 1, episode, ...]`, with each array's last entry repeated up to `length`."""
    return np.stack([x.take(range(length), axis=0, mode="clip") for x in arrays], 1)[:, None]


def _checked(episodes: Iterable[Mapping[str, Any]], driver: Driver) -> list[_Episode]:
    listed = list(episodes) if isinstance(episodes, Iterable) else []
    if not listed or not all(isinstance(episode, Mapping) for episode in listed):
        raise UsageError(
            "episodes must be a list of one or more dictionaries, each with an episode's "
            "observations, actions and rewards."
        )
    return [_episode(episode, driver, f"episodes[{i}]") for i, episode in enumerate(listed)]


def _episode(given: Mapping[str, Any], driver: Driver, name: str) -> _Episode:
    for key in _KEYS:
        if not isinstance(given.get(key), Sized) or getattr(given[key], "ndim", 1) == 0:
            raise UsageError(f"{name} needs `{key}`: a list or an array with an entry per step.")
    seen, taken, paid = (len(given[key]) for key in _KEYS)
    if not taken or paid != taken or seen not in (taken, taken + 1):
        raise UsageError(
            f"{name} has {seen} observations, {taken} actions and {paid} rewards. It needs at "
            "least one step, one of each per step, and at most one more observation."
        )
    rewards = finite(given["rewards"], f"{name}['rewards']")
    if rewards.size != taken:
        raise UsageError(f"{name}['rewards'] has shape {rewards.shape}. Give one number per step.")
    terminated = given.get("terminated")
    if not isinstance(terminated, bool | np.bool_ | None):
        raise UsageError(f"{name}['terminated'] must be one True or False, for its last step.")
    observations = [
        observation_columns(driver.family.observation_space, value, f"{name}['observations'][{t}]")
        for t, value in enumerate(given["observations"])
    ]
    actions = [
        _action_columns(driver, value, f"{name}['actions'][{t}]")
        for t, value in enumerate(given["actions"])
    ]
    ended = None if terminated is None else bool(terminated)
    columns, masks = np.stack(actions), given.get("action_masks")
    illegal = None if masks is None else _episode_masks(masks, columns, driver, name)
    return _Episode(np.stack(observations), columns, rewards.ravel(), ended, illegal)


def _episode_masks(masks: Any, actions: Floats, driver: Driver, name: str) -> Flags:
    """A mask after the last step may allow nothing, and is not read."""
    steps = len(actions)
    listed = list(masks) if np.iterable(masks) else []
    if len(listed) not in (steps, steps + 1):
        raise UsageError(f"{name}['action_masks'] needs a mask for each of its {steps} steps.")
    illegal = np.stack(
        [illegal_flags(driver, listed[t], f"{name}['action_masks'][{t}]") for t in range(steps)]
    )
    for t in np.flatnonzero(driver.masks.forbids(illegal, actions)):
        raise UsageError(
            f"{name}['actions'][{t}] is ruled out by {name}['action_masks'][{t}]. Give each step "
            "the mask that came with its observation."
        )
    return illegal


def _action_columns(driver: Driver, value: Any, name: str) -> Floats:
    space, mapping = driver.family.action_space, driver.actions
    try:
        columns = _flat_action(space, value)
    except (TypeError, ValueError, LookupError):
        raise UsageError(f"{name} does not fit the action space {space}.") from None
    if not (np.isfinite(columns).all() and mapping.allows(columns)):
        raise UsageError(
            f"{name} is {value}, which is outside the action space {space}. "
            "Give the actions that the environment got."
        )
    return columns.clip(mapping.low, mapping.high)


def _flat_action(space: spaces.Space[Any], value: Any) -> Floats:
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flat_action(space[key], value[key]) for key in space])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([_flat_action(*pair) for pair in zip(space, value, strict=True)])
    return np.asarray(value, float).reshape(space.shape or ()).ravel()
