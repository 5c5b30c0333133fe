import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metarl_envs.bandit import Bandit, Bandit10, Bandit50

rng = np.random.default_rng


def pull(tasks, seeds, arms):
    family = Bandit()
    family.open(*arms.shape)
    first = family.reset(np.arange(len(tasks)), tasks, [rng(seed) for seed in seeds])
    assert_array_equal(first, np.ones((*arms.shape, 1)))
    return family.step(arms[..., None].astype(np.float32), np.ones(arms.shape, bool))


@pytest.mark.parametrize(("make", "arms"), [(Bandit, 5), (Bandit10, 10), (Bandit50, 50)])
def test_means_are_uniform(make, arms):
    means = np.array(make().sample_tasks(1000, rng(0)))
    assert means.shape[1] == make().action_space.n == arms
    assert_allclose(np.quantile(means, [0, 0.25, 1]), [0, 0.25, 1], atol=0.02)


def test_each_arm_pays_one_with_its_probability_and_ends_the_episode():
    means = np.array([[0.0, 0.25, 0.5, 0.75, 1.0], [1.0, 0.1, 0.9, 0.3, 0.0]])
    outcome = pull(means, [0, 1], np.tile(np.arange(5), (2, 4000)))
    assert set(outcome.rewards.flat) == {0, 1}
    assert_allclose(outcome.rewards.reshape(2, -1, 5).mean(1), means, atol=0.03)
    assert outcome.terminated.all()


def test_a_slot_does_not_depend_on_its_neighbours():
    fair = np.full(5, 0.5)
    alone = pull([fair], [7], np.zeros((1, 64))).rewards
    among = pull([fair, fair], [3, 7], np.zeros((2, 64))).rewards
    assert_array_equal(among[1], alone[0])
    assert (among[0] != among[1]).any()
