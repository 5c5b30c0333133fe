"""Each method finds a known optimum: alone, on many tasks, and inside meta-learning."""

import numpy as np
import pytest

import tiny
from metarl.methods.pairs import cell
from off_policy.trials import METHODS, Trial, Walk, unit
from tiny import INNER_METHODS, OUTER_METHODS

SHARED = {
    "policy": {"hidden": [16], "activation": "relu", "head_gain": 0.1},
    "off_policy": {
        "critic_hidden": [32, 32],
        "actor_lr": 0.01,
        "critic_lr": 0.01,
        "tau": 0.1,
        "exploration_std": 0.4,
        "temperature": 0.02,
        "quantiles": 4,
    },
    "replay": {"batch": 64, "capacity": 5000},
}
ALONE = {
    "batch": {"envs": 8, "segment": 25},
    "replay": {"warmup": 400, "updates_per_step": 0.5},
    "off_policy": {"actor_lr": 0.003},
}


class Order(Walk):
    """The first step's actions are paid a step later: 1 at (0.5 * sign, -0.5), and 0.5 blind.

    Only bootstrapping can credit them, since the second step's actions count for nothing.
    """

    horizon, has_tasks = 5, False
    observation_space = tiny.box(3)

    def observe(self):
        shown = np.where(self.clock[..., None] == 0, self.signs * [1, 0], self.signs)
        return np.concatenate([shown, self.clock[..., None]], -1)

    def wanted(self):
        return np.stack([self.signs[..., 0] / 2, np.full_like(self.clock, -0.5)], -1)

    def step(self, actions, active):
        first = self.clock[..., None] == 0
        self.signs = np.where(first, unit(actions) - self.wanted(), self.signs)
        return tiny.Tiny.step(self, actions, active)

    def reward(self, actions):
        return (self.clock == 1) * (1 - 2 * np.square(self.signs).sum(-1))

    def terminated(self):
        return self.clock == 2


class Spot(Walk):
    """One step, which pays 1 at (task, -task). The three tasks are far apart, and hidden."""

    def observe(self):
        return np.ones_like(self.signs)

    def sample_tasks(self, count, rng):
        return list(rng.permutation([-0.6, 0.0, 0.6])[:count])

    def reward(self, actions):
        return 1 - np.square(unit(actions) - self.task[..., None] * [1, -1]).sum(-1)

    def terminated(self):
        return self.clock == 1


class ShownSpot(Spot):
    """The task is in view. A policy that ignores it earns 0.52."""

    def observe(self):
        return self.task[..., None] * [1, 1]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("method", METHODS)
def test_learns_a_delayed_reward_on_an_uneven_box(method):
    trial = Trial("alone", method, Order, SHARED, ALONE)
    assert trial.evaluate().returns[0] < 0.2
    assert trial.train(6).evaluate().returns[0] > 0.85


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("method", ["sac", "top"])
def test_each_expert_solves_its_own_hidden_task(method):
    experts = {"batch.per_task": True, "batch.tasks": 3}
    trial = Trial("alone", method, Spot, SHARED, ALONE, experts).train(4)
    assert min(trial.evaluate(chunk=1).task_returns[0]) > 0.9


def test_one_policy_learns_all_the_tasks_that_it_can_see():
    trial = Trial("alone", "td3", ShownSpot, SHARED, ALONE).train(6)
    assert min(trial.evaluate(tasks=3).task_returns[0]) > 0.9


class Heading(tiny.Heading):
    """Score by raising one action, the same in every task, and pointing two along a hidden angle.

    The test angles come in opposite pairs, so no policy earns over 0.5 without adapting.
    """

    action_space = tiny.box(3, 1.0)

    def reward(self, actions):
        along = actions[..., 1] * np.cos(self.task) + actions[..., 2] * np.sin(self.task)
        return ((1 + actions[..., 0]) / 2) ** 4 * (1 + along) / 2

    def terminated(self):
        return self.clock == 1


INNER = {
    "none": {},
    "vpg": {"lr": 0.4},
    "vpg-gae": {"lr": 0.4},
    "ppo": {"lr": 0.3, "epochs": 2, "clip": 0.8},
    "ppo-penalty": {"lr": 0.15, "epochs": 2, "kl_penalty": 0.1},
    "trpo": {"max_kl": 2.0},
    "npo": {"max_kl": 2.0},
    "adam": {"lr": 0.08, "epochs": 2, "clip": 0.8},
}
# Too few to reach a good return from an untrained start.
UPDATES = {"ddpg": 18, "td3": 24, "sac": 14, "top": 24}
CELLS = [
    (inner, outer)
    for inner in INNER_METHODS
    for outer in OUTER_METHODS
    if cell(inner, outer).valid and {inner, outer} & set(METHODS)
]
USUAL = [
    *[(method, "reptile") for method in METHODS],
    *zip(["vpg", "trpo", "ppo", "adam"], METHODS, strict=True),
]
OTHERS = [pytest.param(*pair, marks=pytest.mark.exhaustive) for pair in CELLS if pair not in USUAL]


def meta_trial(inner, outer):
    sizes = {"batch.tasks": 8, "batch.episodes": 48}
    if outer == "reptile":
        options = {
            "outer.lr": 1.0,
            "replay.updates": UPDATES[inner],
            "off_policy.exploration_std": 0.7,
        }
        return Trial("inner", inner, Heading, SHARED, sizes, options)
    options = {"inner": {"method": inner, **INNER[inner]}, "policy.std": 0.7, "replay.updates": 8}
    if (inner, outer) == ("ppo-penalty", "sac"):
        options["inner.estimator"] = "maml"  # as the manual advises: it does not learn with lvc
    return Trial("outer", outer, Heading, SHARED, sizes, options)


@pytest.mark.parametrize(("inner", "outer"), USUAL + OTHERS)
def test_cell_learns(inner, outer):
    """Both scores come after the same adaptation to new tasks, so the gain is the outer's."""
    trial = meta_trial(inner, outer)
    sizes = {"steps": trial.settings.inner.steps, "tasks": 16, "episodes": 48}
    untrained = trial.evaluate(**sizes).returns[-1]
    quick = cell(inner, outer).label == "exact" and inner != "trpo"
    trained = trial.train(12 if quick else 20).evaluate(**sizes).returns[-1]
    assert trained > untrained + 0.2
    assert trained > (0.4 if inner == "none" else 0.55)
