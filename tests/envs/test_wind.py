"""The wind, and the semi-circle."""

import numpy as np
import pytest

from metarl_envs.sparse_point import SemiCircle
from metarl_envs.wind import Wind

RNG = np.random.default_rng(0)


def test_the_wind_adds_to_each_move_of_the_active_points():
    family = Wind()
    family.open(2, 1)
    family.reset(np.arange(2), [(0.05, -0.02)] * 2, [RNG, RNG])
    outcome = family.step(np.tile([1.0, 0.5], (2, 1, 1)), np.array([[True], [False]]))
    np.testing.assert_allclose(outcome.observations[:, 0], [[0.15, 0.03], [0, 0]])


def test_knowing_the_wind_earns_the_published_62():
    family, winds = Wind(), np.array(Wind().sample_tasks(4000, RNG))
    assert np.abs(winds).max() == pytest.approx(0.08, abs=1e-3)
    family.open(len(winds), 1)
    position, total = family.reset(np.arange(len(winds)), winds, [RNG] * len(winds)), 0
    for _ in range(family.horizon):
        actions = (10 * ((0, 1) - position - winds[:, None])).clip(-1, 1)
        position, rewards, *_ = family.step(actions, np.ones((len(winds), 1), bool))
        total += rewards.mean()
    assert total == pytest.approx(62, abs=0.5)


def test_the_semi_circle_starts_anywhere_and_pays_1_near_its_goal():
    family, goal = SemiCircle(), np.array([0.6, 0.8])
    family.open(1, 5000)
    starts = family.reset(np.arange(1), [goal], [RNG])[0]
    np.testing.assert_allclose(
        [starts.min(0), starts.max(0)], [[-1.5, -0.5], [1.5, 1.5]], atol=0.01
    )
    outcome = family.step(np.ones((1, 5000, 2)), np.ones((1, 5000), bool))
    near = np.linalg.norm(starts + 0.1 - goal, axis=1) <= 0.2
    assert near.sum() > 50
    np.testing.assert_array_equal(outcome.rewards[0], near)
