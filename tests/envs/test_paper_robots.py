"""The robots of PEARL's paper, against Gymnasium's with the paper's definitions written out."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metarl_envs.ant import AntGoalPearl
from metarl_envs.cheetah import CheetahDirection200, CheetahVelocity200
from metarl_envs.params import HopperRandParams, WalkerRandParams

pytest.importorskip("mujoco.batch")
rng = np.random.default_rng


class Cheetah:
    def __init__(self, task):
        self.task, self.env = task, gymnasium.make("HalfCheetah-v5").unwrapped

    def observe(self):
        data = self.env.data
        return np.concatenate([data.qpos[1:], data.qvel, data.body("torso").xpos])

    def advance(self, action):
        before = self.env.data.qpos[0]
        self.env.do_simulation(action, self.env.frame_skip)
        return (self.env.data.qpos[0] - before) / self.env.dt


class Direction(Cheetah):
    def step(self, action):
        return self.task * self.advance(action) - 0.05 * action @ action, False


class Velocity(Cheetah):
    def step(self, action):
        return -abs(self.advance(action) - self.task) - 0.05 * action @ action, False


class Goal:
    def __init__(self, task):
        self.task, self.env = task, gymnasium.make("Ant-v5").unwrapped

    def observe(self):
        data = self.env.data
        return np.concatenate([data.qpos, data.qvel, data.cfrc_ext.clip(-1, 1).ravel()])

    def step(self, action):
        self.env.do_simulation(action, 5)
        distance = np.abs(self.env.data.body("torso").xpos[:2] - self.task).sum()
        return -distance - 0.1 * action @ action - 5e-4 * (self.observe()[29:] ** 2).sum(), False


class Hopper(Cheetah):
    name, changes = "Hopper-v5", {"frame_skip": 4}

    def __init__(self, task):
        self.env = gymnasium.make(self.name, **self.changes).unwrapped
        model, exponents = self.env.model, iter(task)
        model.opt.timestep = 0.004
        for values, base in (
            (model.body_mass[1:], 1.5),
            (model.body_inertia[1:], 1.5),
            (model.geom_friction, 1.5),
            (model.dof_damping[3:], 1.3),
        ):
            for row in range(len(values)):
                values[row] *= np.power(base, next(exponents))

    def observe(self):
        return np.concatenate([self.env.data.qpos[1:], self.env.data.qvel.clip(-10, 10)])

    def step(self, action):
        return self.advance(action) + 1 - 1e-3 * action @ action, not self.env.is_healthy


class Walker(Hopper):
    name, changes = "Walker2d-v5", {"frame_skip": 5, "xml_file": "walker2d.xml"}


@pytest.mark.parametrize(
    ("make", "twin", "features", "seconds"),
    [
        (CheetahDirection200, Direction, 20, 10.0),
        (CheetahVelocity200, Velocity, 20, 10.0),
        (AntGoalPearl, Goal, 113, 10.0),
        (HopperRandParams, Hopper, 11, 3.2),
        (WalkerRandParams, Walker, 17, 4.0),
    ],
)
def test_matches_the_definition_through_masks_and_partial_resets(make, twin, features, seconds):
    family, twins, draw = make(), {}, rng(0)
    assert family.observation_space.shape == (features,)
    assert family.horizon == 200
    assert family.horizon / family.frame_rate == pytest.approx(seconds)
    family.open(3, 1)
    due, endings = [2, 0, 1], 0
    for time in range(50):
        if due:
            seeds = draw.integers(10**6, size=len(due)).tolist()
            tasks = family.sample_tasks(len(due), draw)
            first = family.reset(np.array(due), tasks, [rng(seed) for seed in seeds])
            for slot, task, seed, observation in zip(due, tasks, seeds, first, strict=True):
                twins[slot] = twin(task)
                twins[slot].env.reset(seed=seed)
                assert_array_equal(observation[0], twins[slot].observe())
        actions = draw.uniform(-1, 1, (3, 1, *family.action_space.shape))
        active, due = draw.random((3, 1)) < 0.8, [1] if time == 30 else []
        outcome = family.step(actions, active)
        for slot in np.flatnonzero(active).tolist():
            reward, ended = twins[slot].step(actions[slot, 0])
            assert_allclose(outcome.observations[slot, 0], twins[slot].observe(), 0, 1e-13)
            assert_allclose(outcome.rewards[slot, 0], reward, 0, 1e-12)
            assert outcome.terminated[slot, 0] == ended
            due += [slot] * (ended and slot not in due)
            endings += ended
    assert (endings > 0) == issubclass(twin, Hopper)


def test_the_walker_s_feet_have_the_older_model_s_unequal_friction():
    model = WalkerRandParams().model
    assert [model.geom(foot).friction[0] for foot in ("foot_geom", "foot_left_geom")] == [0.9, 1.9]


def test_target_speeds_span_0_to_3():
    speeds = CheetahVelocity200().sample_tasks(2000, rng(0))
    assert_allclose(np.quantile(speeds, [0, 0.5, 1]), [0, 1.5, 3], atol=0.08)
