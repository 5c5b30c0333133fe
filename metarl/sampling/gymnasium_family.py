"""Any Gymnasium environment as a task family, one copy for each episode of the batch."""

import copy
import math
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from metarl.core.errors import RunError, UsageError
from metarl.core.seeds import Seed
from metarl.core.spaces import observation_sizes
from metarl.core.tasks import Family, Flags, Floats, Indices, Outcome, Pixels, Task
from metarl.sampling.frames import gymnasium_frame
from metarl.sampling.gymnasium_seeding import (
    BorrowedGlobals,
    draw_seed,
    seed_everything,
    seed_globals,
)
from metarl.sampling.gymnasium_values import flatten_observation, neutral_action, unflatten_actions

Env = gymnasium.Env[Any, Any]

_NEW_API = (
    "Use Gymnasium's API: `reset(self, *, seed=None, options=None)` returns `(observation, info)`, "
    "and `step` returns `(observation, reward, terminated, truncated, info)`."
)
# How the old Gym API shows itself, whether we or one of Gymnasium's wrappers make the call.
_OLD_API = re.compile(r"reset\(\) got an unexpected keyword|\(expected 5, got 4\)")


class UnfitError(UsageError):
    """An environment that was found, but cannot be used as it is written."""


class GymnasiumFamily(Family):
    """A family over the environments that `factory` makes, wrapped or not.

    An environment has tasks if it has `sample_tasks(n)` and `set_task(task)` or
    `reset_task(task)`. It may also have `sample_test_tasks(n)` and the attributes `action_scale`,
    `finite_horizon` and `held_out`. Every copy is constructed under the same `seed`, and one extra
    copy draws the tasks. That copy plays one step at once, so that mistakes surface early.
    """

    def __init__(
        self, factory: Callable[[], Any], seed: Seed, player: "type[EnvCopy] | None" = None
    ) -> None:
        self.factory, self._player = factory, player or EnvCopy
        self._seed = seed
        self._globals = BorrowedGlobals()
        self._copies: list[EnvCopy] = []
        self._source = EnvCopy(construct(factory, seed))
        try:
            self._describe()
            self.open(1, 1)
            self._rehearse()
        except BaseException as error:
            self.close()
            if isinstance(error, UsageError):
                raise UnfitError(str(error)) from error
            raise

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self._draw("sample_tasks", count, rng)

    def sample_test_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        if self._source.find("sample_test_tasks") is None:
            return self.sample_tasks(count, rng)
        return self._draw("sample_test_tasks", count, rng)

    def open(self, slots: int, episodes: int) -> None:
        # Spare copies are kept, since training and evaluation alternate between two shapes.
        while len(self._copies) < slots * episodes:
            made = self._player(construct(self.factory, self._seed))
            if any(made.layers[-1] is other.layers[-1] for other in (self._source, *self._copies)):
                raise UsageError(
                    "The factory returned the same environment twice. Have it build a new one on "
                    "each call, or pass the instance itself, which is then copied."
                )
            self._copies.append(made)
        self._episodes = episodes
        self._streams = [random.Random(0) for _ in range(slots)]

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        observations = np.empty((len(slots), self._episodes, self._features))
        with self._globals:
            for slot, task, rng, rows in zip(slots, tasks, rngs, observations, strict=True):
                stream = self._streams[slot]
                stream.seed(int(rng.integers(2**63)))
                task_seed = stream.getrandbits(32)
                for episode in range(self._episodes):
                    env = self._copies[slot * self._episodes + episode]
                    first = env.start(task, task_seed, stream.getrandbits(32))
                    rows[episode] = flatten_observation(self.observation_space, first)
        return observations

    def step(self, actions: Floats, active: Flags) -> Outcome:
        observations = np.zeros((*active.shape, self._features))
        rewards = np.zeros(active.shape)
        terminated, truncated, success = np.zeros((3, *active.shape), bool)
        slots, episodes = np.nonzero(active)
        values = unflatten_actions(self.action_space, actions[slots, episodes])
        seeded, has_success = None, False
        with self._globals:
            for slot, episode, action in zip(
                slots.tolist(), episodes.tolist(), values, strict=True
            ):
                if slot != seeded:
                    seed_globals(self._streams[slot].getrandbits(32))
                    seeded = slot
                at = slot, episode
                env = self._copies[slot * self._episodes + episode].env
                observation, reward, terminated[at], truncated[at], info = env.step(action)
                observations[at] = flatten_observation(self.observation_space, observation)
                rewards[at] = np.asarray(reward).item()
                if info and (flag := info.get("success", info.get("is_success"))) is not None:
                    success[at], has_success = bool(flag), True
        return Outcome(
            observations, rewards, terminated, truncated, success if has_success else None
        )

    def frame(self) -> Pixels | None:
        with self._globals:
            return gymnasium_frame(self._copies[0].env)

    def close(self) -> None:
        while self._copies:
            self._copies.pop().env.close()
        self._source.env.close()

    def _describe(self) -> None:
        """Read the family's attributes off the environment."""
        source = self._source
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(source.env, name, None), gymnasium.Space):
                raise UsageError(f"{source} has no `{name}`. Set it to a Gymnasium space.")
        self.observation_space = source.env.observation_space
        self.action_space = source.env.action_space
        self._features = sum(observation_sizes(self.observation_space))
        self.horizon = source.time_limit()
        self.frame_rate = source.env.metadata.get("render_fps") or self.frame_rate

        self.has_tasks = source.find("sample_tasks") is not None
        if self.has_tasks != (source.set_task is not None):
            missing = "set_task(task)" if self.has_tasks else "sample_tasks(n)"
            raise UsageError(f"{source} has only one of the two task methods. Add `{missing}`.")
        self.finite_horizon = bool(source.find("finite_horizon", default=self.has_tasks))
        self.held_out = bool(source.find("held_out", default=True))
        if (scale := source.find("action_scale")) is not None:
            if not isinstance(scale, Real) or not 0 < float(scale) < math.inf:
                raise UsageError(
                    f"`action_scale` of {source} is {scale!r}. It scales a Gaussian policy's "
                    "output: make it one positive number, or rename it if it means something else."
                )
            self.action_scale = float(scale)

    def _rehearse(self) -> None:
        """Play one step on the copy that draws tasks."""
        action = unflatten_actions(self.action_space, neutral_action(self.action_space)[None])[0]
        (task,) = self.sample_tasks(1, self._seed.rng())
        with self._globals, self._explained("its first step"):
            flatten_observation(self.observation_space, self._source.start(task, 0, 1))
            result: Any = self._source.env.step(action)
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise UsageError(f"`step` of {self._source} must return five values. {_NEW_API}")
            flatten_observation(self.observation_space, result[0])
            if np.size(result[1]) != 1 or result[1] is None:
                raise UsageError(
                    f"`step` of {self._source} gave the reward {result[1]!r}. Return one number."
                )

    def _draw(self, method: str, count: int, rng: np.random.Generator) -> list[Task]:
        if not self.has_tasks:
            return [None] * count
        with self._globals, self._explained(f"`{method}({count})`"):
            seed_everything(self._source.layers, draw_seed(rng))
            drawn = self._source.find(method)(count)
            is_list = np.iterable(drawn) and not isinstance(drawn, Mapping)
            tasks = [_duplicate(task) for task in drawn] if is_list else []
        if len(tasks) != count:
            found = f"{len(tasks)} tasks" if is_list else f"a {type(drawn).__name__}"
            raise UsageError(
                f"`{method}({count})` of {self._source} returned {found}. Return a list of "
                "exactly n tasks, with repeats if there are too few."
            )
        return tasks

    @contextmanager
    def _explained(self, during: str) -> Iterator[None]:
        """Turn what the environment raises into an error that says where."""
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            if _OLD_API.search(str(error)):
                raise UsageError(
                    f"{self._source} follows the old Gym API ({error}). {_NEW_API}"
                ) from error
            raise RunError(
                f"{self._source} failed in {during}: {type(error).__name__}: {error}"
            ) from error


def construct(factory: Callable[[], Any], seed: Seed) -> Any:
    """Return `factory()`, with whatever it draws at random fixed by `seed`."""
    with BorrowedGlobals():
        seed_globals(draw_seed(seed.rng()))
        try:
            return factory()
        except (UsageError, RunError):
            raise
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise UsageError(
                f"The environment needs a package that is missing. Install it first: {error}"
            ) from error
        except Exception as error:
            raise UnfitError(
                f"The environment could not be built: {type(error).__name__}: {error}. "
                "Give a class or function that builds it when called with no arguments."
            ) from error


class EnvCopy:
    """One environment, seen through its wrappers."""

    def __init__(self, env: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(
                f"Expected an environment, but got a {type(env).__name__}. "
                "Subclass `gymnasium.Env`, not the old `gym.Env`, or `metarl.core.tasks.Family`."
            )
        self.env: Env = env
        self.layers = _layers(env)
        self.set_task = self.find("set_task", "reset_task")

    def __str__(self) -> str:
        return type(self.layers[-1]).__name__

    def find(self, *names: str, default: Any = None) -> Any:
        """Return the outermost attribute that has one of `names`."""
        found = (
            getattr(layer, name) for layer in self.layers for name in names if hasattr(layer, name)
        )
        return next(found, default)

    def time_limit(self) -> int | None:
        """Return the tightest limit among the layers' specs and `TimeLimit` wrappers."""
        limits = [getattr(layer.spec, "max_episode_steps", None) for layer in self.layers]
        limits += [
            layer._max_episode_steps
            for layer in self.layers
            if isinstance(layer, gymnasium.wrappers.TimeLimit)
        ]
        return min(
            (int(limit) for limit in limits if limit is not None and limit > 0), default=None
        )

    def start(self, task: Task, task_seed: int, episode_seed: int) -> Any:
        """Begin an episode of `task`, and return its first observation."""
        self.assign(task, task_seed)
        return self.reset(episode_seed)

    def assign(self, task: Task, seed: int) -> None:
        if self.set_task is not None:
            seed_everything(self.layers, seed)
            self.set_task(_duplicate(task))
            self.layers = _layers(self.env)  # a wrapper may have built another environment

    def reset(self, seed: int) -> Any:
        seed_everything(self.layers, seed)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError(f"`reset` of {self} returned no info. {_NEW_API}")
        return result[0]


def _layers(env: Env) -> list[Env]:
    """Return `env` and all that it wraps, outermost first."""
    layers = [env]
    while isinstance(inner := vars(layers[-1]).get("env"), gymnasium.Env):
        layers.append(inner)
    return layers if any(layer is env.unwrapped for layer in layers) else [*layers, env.unwrapped]


def _duplicate(task: Task) -> Task:
    """Return a copy that the environment is free to change, or the task if it cannot be copied."""
    try:
        return copy.deepcopy(task)
    except TypeError:
        return task
