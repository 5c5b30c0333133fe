"""Tiny off-policy learners in each of their three roles, and families to run them on."""

import io

import numpy as np
import torch
from gymnasium import spaces
from torch.utils._pytree import tree_map_only

import tiny
from frozen import normal
from metarl.algorithms.agent import Agent
from metarl.config.options import flatten
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.core.transitions import Transitions
from metarl.methods.build import build_learner
from metarl.methods.resolve import resolve
from metarl.methods.samplers import build_sampler
from metarl.run.few_shot import Evaluator
from metarl.tasks.families import open_family

METHODS = ("ddpg", "td3", "sac", "top")
ROLES = ("alone", "inner", "outer")
NORMALISED = {"preprocess.normalize_observations": True, "preprocess.normalize_rewards": True}
LOW, HIGH = np.array([1.0, -30.0]), np.array([3.0, -10.0])

_SMALL = {
    "policy": {"hidden": [8], "activation": "tanh", "head_gain": 1.0},
    "off_policy": {"critic_hidden": [8], "actor_lr": 0.01, "critic_lr": 0.02, "tau": 0.1},
    "advantage": {"discount": 0.9},
    "replay": {"capacity": 1000, "batch": 8, "updates": 4},
    "eval": {"tasks": 2, "episodes": 2, "final": False},
}


def call(role, method, *layers):
    """Return the algorithm's name and the flat settings that put `method` in `role`."""
    meta = {"batch.tasks": 3, "batch.episodes": 4}
    own = {
        "alone": {"batch.segment": 10, "replay.warmup": 4},
        "inner": meta | {"inner": method, "outer": "reptile"},
        "outer": meta | {"inner": "vpg", "outer": method},
    }[role]
    chosen = {}
    for layer in (_SMALL, own, *layers):
        chosen |= flatten(layer)
    return method if role == "alone" else "maml", chosen


class Trial(tiny.Trial):
    """A learner with no run folder."""

    def __init__(self, role, method, source, *layers, **sections):
        algorithm, chosen = call(role, method, *layers, sections)
        self.settings = resolve(algorithm, "tiny", overrides=chosen)
        self.source, self.family = source, open_family(source, Seed(0))
        self.learner = build_learner(self.settings, self.family)
        self.metrics = []

    @property
    def agent(self):
        return Agent(**self.learner.state)

    def evaluate(self, steps=0, tasks=8, episodes=8, chunk=100_000):
        sampler = build_sampler(self.settings, open_family(self.source, Seed(0)))
        fixed, deterministic = self.learner.own_tasks, self.settings.eval.deterministic
        evaluator = Evaluator(sampler, Seed(9), steps, tasks, episodes, chunk, deterministic, fixed)
        return evaluator(self.learner.few_shot(Schedule()))

    def saved(self):
        file = io.BytesIO()
        torch.save(self.learner.state_dict(), file)
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def plain(state):
    """Return `state` in a form that `==` compares exactly."""
    return tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.tolist()), state)


def stored(replay):
    """Return all that `replay` holds, in the order of its rings."""
    return Transitions(*torch.tensor(replay.rows[:, : len(replay)]).split(replay.widths, 2))


def batch(members=1, size=6, seed=0):
    """Return random float64 transitions that suit `Walk`. Every third one is an ending."""
    observations, actions, rewards, following = normal(members, size, 7, seed=seed).split(
        [2, 2, 1, 2], 2
    )
    ended = (torch.arange(size) % 3 == 0).double().view(1, size, 1).expand(members, -1, -1)
    return Transitions(observations, actions.tanh(), rewards, following, ended)


def core_and_agent(method, members=1, **options):
    """Return the update that `off_policy` options give on `Walk`, and a float64 agent for it."""
    core = Trial("alone", method, Walk, off_policy=options).learner.core
    rng = np.random.default_rng(0)
    actors = torch.cat([core.policy.init(rng) for _ in range(members)])
    return core, core.start(actors.double(), rng)


def unit(actions):
    """Map the uneven box onto [-1, 1]."""
    return 2 * (actions - LOW) / (HIGH - LOW) - 1


class Walk(tiny.Tiny):
    """Walk toward a goal with actions from an uneven box, until a time limit. Keeps the actions."""

    action_space = spaces.Box(LOW, HIGH, dtype=np.float64)
    horizon, finite_horizon, has_tasks = 7, False, True

    def sample_tasks(self, count, rng):
        return list(rng.uniform(-1, 1, count))

    def open(self, slots, episodes):
        super().open(slots, episodes)
        self.received = []

    def step(self, actions, active):
        self.received.append(actions)
        self.signs += 0.3 * unit(actions) * active[..., None]
        return super().step(actions, active)

    def reward(self, actions):
        return -np.abs(self.signs - self.task[..., None]).sum(-1)


class Far(Walk):
    """The same, with observations centred on 1000."""

    def observe(self):
        return 1000 + 50 * self.signs


class Named(Walk):
    """Every reward is the task."""

    def reward(self, actions):
        return self.task.copy()
