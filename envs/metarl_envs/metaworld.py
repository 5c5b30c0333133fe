"""Meta-World's ML1, ML10 and ML45 (Yu et al. 2019), played by the `metaworld` package.

Every ML1 benchmark is an attribute of this module: `ML1DoorOpen` is that of `door-open-v3`.
"""

import copy
import difflib
import pickle
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from metarl.core.errors import UsageError
from metarl.core.tasks import Family, Flags, Floats, Indices, Outcome, Pixels, Task
from metarl_envs.camera import Camera

BENCHMARK_SEED = 0
"""Fixes the goals, so that every run and every process has the same split."""


class MetaWorld(Family):
    """A Sawyer arm whose goal is hidden.

    A task is a dictionary. Its `positions` place the objects and the goal. Where a benchmark has
    several of the package's environments, its `name` is one of them. Episodes have no randomness
    of their own.
    """

    benchmark: tuple[str, ...]
    """The package's benchmark class, then its arguments."""
    horizon = 500
    frame_rate = 80.0
    _camera: Camera | None = None

    def __init__(self) -> None:
        self._name = self.benchmark[1] if self.benchmark[1:] else None
        env = _prototype(self._name or "reach-v3")  # all of them have the same spaces
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._slots: list[list[Any]] = []

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self._spread(_benchmark(*self.benchmark).train_tasks, count, rng)

    def sample_test_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self._spread(_benchmark(*self.benchmark).test_tasks, count, rng)

    def open(self, slots: int, episodes: int) -> None:
        self._slots, self._episodes = [[] for _ in range(slots)], episodes

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        observations = []
        for slot, task in zip(slots, tasks, strict=True):
            name = self._name or task["name"]
            self._slots[slot], first = _start(name, task["positions"], self._episodes)
            observations.append(first)
        return np.array(observations)

    def step(self, actions: Floats, active: Flags) -> Outcome:
        observations = np.zeros((*active.shape, *(self.observation_space.shape or ())))
        rewards = np.zeros(active.shape)
        terminated, truncated, success = np.zeros((3, *active.shape), bool)
        actions = actions.astype(np.float32)
        for slot, episode in np.argwhere(active).tolist():
            at, env = (slot, episode), self._slots[slot][episode]
            observations[at], rewards[at], _, truncated[at], info = env.step(actions[at])
            success[at] = info["success"]
        return Outcome(observations, rewards, terminated, truncated, success)

    def frame(self) -> Pixels:
        env = self._slots[0][0]
        if self._camera is None or self._camera.data is not env.data:
            self._camera = Camera(env.model, env.data, 215.0, -25.0, 1.3, (0.0, 0.65, 0.15))
        return self._camera()

    def close(self) -> None:
        self._slots, self._camera = [], None

    def _spread(self, tasks: Sequence[Any], count: int, rng: np.random.Generator) -> list[Task]:
        """Draw from the environments in turn, and repeat no goal until all have been drawn."""
        names = rng.permutation(sorted({task.env_name for task in tasks}))
        goals = [[task for task in tasks if task.env_name == name] for name in names]
        orders = [rng.permutation(len(own)) for own in goals]
        drawn = []
        for index in range(count):
            turn, kind = divmod(index, len(names))
            task = goals[kind][orders[kind][turn % len(orders[kind])]]
            named = {} if self._name else {"name": task.env_name}
            drawn.append(named | {"positions": pickle.loads(task.data)["rand_vec"].tolist()})
        return drawn


class ML1Reach(MetaWorld):
    """Meta-World ML1: move a robot's hand to a hidden goal."""

    benchmark = ("ML1", "reach-v3")


class ML1Push(MetaWorld):
    """Meta-World ML1: push a puck to a hidden goal."""

    benchmark = ("ML1", "push-v3")


class ML1PickPlace(MetaWorld):
    """Meta-World ML1: pick up a puck and hold it at a hidden goal."""

    benchmark = ("ML1", "pick-place-v3")


class ML10(MetaWorld):
    """Meta-World ML10: train on 10 kinds of manipulation, and test on 5 others."""

    benchmark = ("ML10",)


class ML45(MetaWorld):
    """Meta-World ML45: train on 45 kinds of manipulation, and test on 5 others."""

    benchmark = ("ML45",)


def __getattr__(name: str) -> type[MetaWorld]:
    """Define the family of any other ML1 benchmark when it is first named."""
    if not name.startswith("ML1"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    environment = re.sub(r"(?<=.)(?=[A-Z])", "-", name.removeprefix("ML1")).lower() + "-v3"
    members = {"benchmark": ("ML1", environment), "__module__": __name__}
    return globals().setdefault(name, type(name, (MetaWorld,), members))


def _start(name: str, positions: Sequence[float], episodes: int) -> tuple[list[Any], list[Floats]]:
    """Return new environments at the start of a task, and their first observations.

    They share one model, since a model takes 20 MB and a tenth of a second to load.
    """
    from metarl_envs.sawyer import on_model

    prototype = _prototype(name)
    kind: Any = type(prototype)
    model = copy.copy(prototype.model)
    settings = {
        "env_cls": kind,
        "rand_vec": np.array(positions),
        "partially_observable": True,
    }
    encoded = _import_metaworld().Task(name, pickle.dumps(settings))
    envs, observations, settled = [], [], list[Floats]()
    for _ in range(episodes):
        # Each finds the model as it was loaded, not as the last reset left it.
        model.body_pos, model.site_pos = prototype.model.body_pos, prototype.model.site_pos
        env = on_model(kind, model, settled)
        env.set_task(encoded)
        observations.append(env.reset()[0])
        envs.append(env)
    return envs, observations


@cache
def _prototype(name: str) -> Any:
    """Return an environment that is never reset, so that its model stays as it was loaded."""
    known = _import_metaworld().ALL_V3_ENVIRONMENTS
    if name not in known:
        nearest = difflib.get_close_matches(name, known, cutoff=0)
        spelled = ("ML1" + near.removesuffix("-v3").title().replace("-", "") for near in nearest)
        raise UsageError(f"Meta-World has no {name}. Did you mean {', '.join(spelled)}?")
    return known[name]()


@cache
def _benchmark(kind: str, *arguments: str) -> Any:
    """Have the package draw its goals, which takes half a second for each environment."""
    return getattr(_import_metaworld(), kind)(*arguments, seed=BENCHMARK_SEED)


def _import_metaworld() -> Any:
    try:
        import metaworld
    except ImportError as error:
        raise UsageError(
            f"This family needs Meta-World ({error}), which pins an older MuJoCo and so has an "
            "environment of its own. Run `make install-metaworld` in your clone of metarl, then "
            "use `.venv-metaworld/bin/metarl`."
        ) from error
    return metaworld
