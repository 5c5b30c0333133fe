"""Tasks with a known optimum that are learned in about a second, and learners to run on them."""

from contextlib import ExitStack

import numpy as np
import torch
from gymnasium import spaces

from metarl.api.job import Job
from metarl.config.options import flatten
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.core.tasks import Family, Outcome
from metarl.methods import registry
from metarl.methods.build import build_learner
from metarl.methods.kit import Kit
from metarl.methods.method import Method
from metarl.methods.resolve import resolve
from metarl.methods.samplers import build_sampler
from metarl.nets.actors import PolicyActor
from metarl.run.few_shot import Evaluator
from metarl.tasks.families import open_family

INNER_METHODS, OUTER_METHODS = tuple(registry.INNER), tuple(registry.OUTER)
OFF_POLICY = tuple(name for name in INNER_METHODS if registry.INNER[name].replays)


def is_meta(name):
    return registry.find(name).kind == "meta"


# The plain on-policy names. The other methods need other sizes and rates, and have their own tests.
OTHERS = {*OFF_POLICY, "dnc", "meta-dnc", "gmps", "imitation", "cavia"}
OTHERS |= {name for name, method in registry.METHODS.items() if method.kind == "context"}
BASE = [name for name in registry.METHODS if not is_meta(name) and name not in OTHERS]
META = [name for name in registry.METHODS if is_meta(name) and name not in OTHERS]
INNER = [name for name in INNER_METHODS if name not in OTHERS]
OUTER = [name for name in OUTER_METHODS if name not in OTHERS]


def box(size, bound=np.inf):
    return spaces.Box(-bound, bound, (size,), np.float32)


def points_along(actions, angle):
    return actions[..., 1] * np.cos(angle) + actions[..., 2] * np.sin(angle) > 0


class Tiny(Family):
    """Each environment has a clock, its slot's task, and two signs drawn at every reset."""

    observation_space = box(2)
    action_space = box(1, 1.0)
    horizon = 2
    has_tasks = False

    def observe(self):
        return self.signs.copy()

    def reward(self, actions):
        raise NotImplementedError

    def terminated(self):
        return np.zeros(self.clock.shape, bool)

    def sample_tasks(self, count, rng):
        return [0.0] * count

    def open(self, slots, episodes):
        self.task, self.clock = np.zeros((2, slots, episodes))
        self.signs = np.zeros((slots, episodes, 2))

    def reset(self, slots, tasks, rngs):
        for slot, task, rng in zip(slots, tasks, rngs, strict=True):
            self.task[slot], self.clock[slot] = task, 0
            self.signs[slot] = rng.choice([-1.0, 1.0], self.signs.shape[1:])
        return self.observe()[slots]

    def step(self, actions, active):
        rewards = self.reward(actions)
        self.clock += active
        return Outcome(self.observe(), rewards, self.terminated())


class Aim(Tiny):
    """Act at half the first sign. The best return is 1, and 0.5 without looking."""

    def reward(self, actions):
        return (1 - np.abs(actions[..., 0] - self.signs[..., 0] / 2)) / self.horizon


class Pick(Tiny):
    """Pick the one choice of four that the signs spell. The best return is 1, and 0.25 blind."""

    action_space = spaces.Discrete(4)

    def reward(self, actions):
        return (actions[..., 0] == (self.signs > 0) @ [1, 2]) / self.horizon


class Recall(Tiny):
    """The first sign shows once, and is asked for at the end. Without memory 0.5, with it 1."""

    action_space = spaces.Discrete(2)
    horizon = 3

    def observe(self):
        return np.stack([self.signs[..., 0] * (self.clock == 0), self.clock == 2], -1)

    def reward(self, actions):
        return 1.0 * (self.clock == 2) * (actions[..., 0] == (self.signs[..., 0] > 0))


class Heading(Tiny):
    """Score by holding one action over 0.5 and pointing two more along a hidden direction.

    The first part is the same in every task and the second is not, so the best return is 1 after
    adapting and 0.5 without. The test directions come in opposite pairs, which makes that exact.
    """

    action_space = box(3)
    has_tasks = True

    def observe(self):
        return np.stack([np.ones_like(self.clock), self.clock / 2], -1)

    def reward(self, actions):
        return ((actions[..., 0] > 0.5) & points_along(actions, self.task)) / self.horizon

    def sample_tasks(self, count, rng):
        return list(rng.uniform(0, 2 * np.pi, count))

    def sample_test_tasks(self, count, rng):
        return list(np.linspace(0, 2 * np.pi, count, endpoint=False))


class Lever(Heading):
    """One of the first two levers in eight pays: 1 at best after adapting, and 0.5 without."""

    action_space = spaces.Discrete(8)

    def reward(self, actions):
        return (actions[..., 0] == self.task) / self.horizon

    def sample_tasks(self, count, rng):
        return [index % 2 for index in range(count)]

    sample_test_tasks = sample_tasks


class Countdown(Tiny):
    """A task is a number: an episode's length, and its reward per step. The clock is in view."""

    horizon = 100
    has_tasks = True

    def observe(self):
        return np.stack([self.clock, self.signs[..., 0]], -1)

    def reward(self, actions):
        return self.task.copy()

    def terminated(self):
        return self.clock >= self.task

    def sample_tasks(self, count, rng):
        return list(rng.integers(2, 6, count))


class Drift(Countdown):
    """Episodes of uneven length, in which no two actions earn the same."""

    def reward(self, actions):
        return -np.abs(actions[..., 0] - self.task / 5)


def network(family, members=1, **policy):
    """Return a small policy, and different parameters for each of its members."""
    family = family() if isinstance(family, type) else family
    chosen = resolve(
        "maml", "tiny", overrides={"policy": {"hidden": [8], "encoder": None} | policy}
    )
    built = Kit(Method(), chosen, build_sampler(chosen, family)).policy
    rng = np.random.default_rng(0)
    return built, torch.cat([built.init(rng) for _ in range(members)])


def actor(family, members=1, **policy):
    return PolicyActor(*network(family, members, **policy))


_SHARED = {
    "policy": {"hidden": [16], "activation": "tanh", "std": 1.0, "head_gain": 0.1},
    "preprocess": {"normalize_observations": False, "normalize_rewards": False},
    "advantage": {"discount": 0.99},
    "baseline": {"kind": "linear", "hidden": [16], "lr": 0.02, "epochs": 5, "minibatches": 1},
    "outer": {"max_kl": 0.05, "cg_iterations": 5, "lbfgs_iterations": 4, "damping": 1e-3},
}
_BASE = {"batch": {"tasks": 2, "episodes": 64, "segment": 0}, "baseline": {"joint": False}}
_META = {"batch": {"tasks": 8, "episodes": 24}, "inner": {"max_kl": 1.0}}
_INNER = {
    "vpg": {"lr": 0.5},
    "vpg-gae": {"lr": 0.5},
    "ppo": {"lr": 0.3, "epochs": 2, "clip": 0.8},
    "ppo-penalty": {"lr": 0.15, "epochs": 2, "kl_penalty": 0.1},
    "adam": {"lr": 0.05, "epochs": 2, "clip": 0.8},
}
_OUTER = {
    "vpg": {"lr": 0.025, "epochs": 1, "minibatches": 1},
    "vpg-gae": {"lr": 0.025, "epochs": 1, "minibatches": 1},
    "ppo": {"lr": 0.01, "epochs": 2, "minibatches": 2},
    "ppo-penalty": {"lr": 0.01, "epochs": 2, "minibatches": 2},
    "reptile": {"lr": 1.0},
}


def settings(algorithm, *layers):
    """Resolve `algorithm` with sizes and rates that suit these tasks, whatever the presets say."""
    chosen = {}
    for layer in (_SHARED, _META if is_meta(algorithm) else _BASE, *layers):
        chosen |= flatten(layer)
    named = resolve(algorithm, "tiny", overrides=chosen)
    inner, outer = _INNER.get(named.inner.method, {}), _OUTER.get(named.outer.method, {})
    return resolve(algorithm, "tiny", overrides=flatten({"inner": inner, "outer": outer}) | chosen)


def start(settings, source):
    """Go as far as a new run does before it samples, which is where it warns of idle settings."""
    with ExitStack() as resources:
        Job(settings, source, resources, new=True)


class Trial:
    """A learner on a family, an environment or a name, with no run folder."""

    def __init__(self, algorithm, source, *layers, **sections):
        self.settings = settings(algorithm, *layers, sections)
        self.source, self.family = source, open_family(source, Seed(0))
        self.learner = build_learner(self.settings, self.family)
        self.metrics = []

    def train(self, iterations):
        """Iterate, and keep the metrics other than wall-clock times."""
        for _ in range(iterations):
            line = self.learner.iterate()
            self.metrics.append({k: v for k, v in line.items() if not k.startswith("time/")})
        return self

    def returns(self, steps, tasks=16, source=None, episodes=24, deterministic=False):
        """Return the mean return on test tasks after 0 to `steps` adaptation steps."""
        sampler = build_sampler(self.settings, open_family(source or self.source, Seed(0)))
        evaluator = Evaluator(sampler, Seed(99), steps, tasks, episodes, 100_000, deterministic)
        return evaluator(self.learner.few_shot(Schedule(1.0, 0.0))).returns

    def score(self):
        """Return the mean return on test tasks, after as much adaptation as training used."""
        return self.returns(self.settings.inner.steps)[-1]
