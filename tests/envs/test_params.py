import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metarl_envs.params import HopperParams, WalkerParams

pytest.importorskip("mujoco.batch")
mujoco = pytest.importorskip("mujoco")
rng = np.random.default_rng

TWINS = [(HopperParams, "Hopper-v5"), (WalkerParams, "Walker2d-v5")]


def edited(name, task):
    """Return a new Gymnasium environment, with the task written into its model."""
    env = gymnasium.make(name).unwrapped
    model, exponents = env.model, iter(task)
    for body in range(1, model.nbody):
        model.body_mass[body] *= np.power(1.5, next(exponents))
    for body in range(1, model.nbody):
        model.body_inertia[body] *= np.power(1.5, next(exponents))
    for geom in range(model.ngeom):
        model.geom_friction[geom] *= np.power(1.5, next(exponents))
    for joint in model.actuator_trnid[:, 0]:
        model.dof_damping[joint] *= np.power(1.3, next(exponents))
    assert next(exponents, None) is None
    mujoco.mj_setConst(model, env.data)
    return env


@pytest.mark.parametrize(("make", "name"), TWINS)
def test_matches_gymnasium_with_the_same_edits_through_masks_and_partial_resets(make, name):
    family, envs, draw = make(), {}, rng(0)
    family.open(3, 1)
    due, endings = [2, 0, 1], 0
    for _ in range(80):
        if due:
            seeds = draw.integers(10**6, size=len(due)).tolist()
            tasks = family.sample_tasks(len(due), draw)
            first = family.reset(np.array(due), tasks, [rng(seed) for seed in seeds])
            for slot, task, seed, observation in zip(due, tasks, seeds, first, strict=True):
                envs[slot] = edited(name, task)
                assert_array_equal(observation[0], envs[slot].reset(seed=seed)[0])
        actions = draw.uniform(-1, 1, (3, 1, *family.action_space.shape))
        active, due = draw.random((3, 1)) < 0.8, []
        outcome = family.step(actions, active)
        for slot in np.flatnonzero(active).tolist():
            observation, reward, terminated, _, info = envs[slot].step(actions[slot, 0])
            assert_array_equal(outcome.observations[slot, 0], observation)
            assert_allclose(outcome.rewards[slot, 0], reward, atol=1e-12)
            assert_allclose(outcome.measures[slot, 0], [0.008 * info["x_velocity"]], atol=1e-12)
            assert outcome.terminated[slot, 0] == terminated
            due += [slot] * terminated
        endings += len(due)
    assert endings > 3


@pytest.mark.parametrize(("make", "size"), [(HopperParams, 16), (WalkerParams, 28)])
def test_exponents_are_independent_and_uniform(make, size):
    family = make()
    assert (family.has_tasks, family.finite_horizon, family.horizon) == (True, True, 200)
    tasks = np.array(family.sample_tasks(3000, rng(0)))
    assert_allclose(np.quantile(tasks, [0, 0.25, 1]), [-3, -1.5, 3], atol=0.05)
    assert_allclose(np.corrcoef(tasks.T), np.eye(size), atol=0.08)


def test_each_kind_of_exponent_moves_every_episode_of_its_own_slot():
    family = HopperParams()
    tasks = np.zeros((6, 16))
    for task, kind in zip(tasks[1:], np.split(np.arange(16), [4, 8, 13]), strict=False):
        task[kind] = -3
    family.open(6, 2)
    family.reset(np.arange(6), list(tasks), [rng(0) for _ in tasks])
    for _ in range(30):
        final = family.step(np.full((6, 2, 3), 0.3), np.ones((6, 2), bool)).observations
    assert_array_equal(final[5], final[0])
    assert (np.abs(final[1:5] - final[0]).max(-1) > 1e-3).all()
