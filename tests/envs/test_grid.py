"""The gridworld and the dark room."""

from collections import Counter

import numpy as np
import pytest

from metarl import UsageError
from metarl_envs.grid import DarkRoom, Gridworld

RNG = np.random.default_rng(0)


def walk(family, goal, actions):
    family.open(1, 1)
    first = family.reset(np.arange(1), [goal], [RNG])
    steps = [family.step(np.full((1, 1, 1), a), np.ones((1, 1), bool)) for a in actions]
    assert not any(step.terminated.any() for step in steps)
    cells = [first, *(step.observations for step in steps)]
    return [tuple(cell.ravel()) for cell in cells], [step.rewards.item() for step in steps]


def test_walls_stop_a_walk_and_each_step_on_the_goal_pays():
    cells, rewards = walk(Gridworld(), (2, 1), [3, 4, 2, 2, 1, 0, 1, 3])
    assert cells == [(0, 0), (0, 0), (0, 0), (1, 0), (2, 0), (2, 1), (2, 1), (2, 2), (2, 1)]
    assert rewards == [-0.1, -0.1, -0.1, -0.1, 1, 1, -0.1, 1]


def test_the_dark_room_starts_in_its_centre_and_pays_nothing_elsewhere():
    cells, rewards = walk(DarkRoom(), (4, 7), [1] * 5)
    assert cells == [(4, 4), (4, 5), (4, 6), (4, 7), (4, 8), (4, 8)]
    assert rewards == [0, 0, 1, 0, 0]


def counts(tasks):
    return Counter(map(tuple, tasks))


def test_the_gridworld_is_tested_on_each_of_its_21_goals_alike():
    tested = counts(Gridworld().sample_test_tasks(42, RNG))
    assert set(tested) == set(np.ndindex(5, 5)) - set(np.ndindex(2, 2))
    assert set(tested.values()) == {2}
    assert set(counts(Gridworld().sample_tasks(2000, RNG))) == set(tested)
    assert len(counts(Gridworld(size=7).sample_test_tasks(99, RNG))) == 45
    with pytest.raises(UsageError, match="at least 3"):
        Gridworld(size=2)


def test_the_dark_room_s_test_goals_are_never_trained_on_and_no_nearer():
    family = DarkRoom()
    trained, tested = (
        counts(family.sample_tasks(5000, RNG)),
        counts(family.sample_test_tasks(80, RNG)),
    )
    assert (len(trained), len(tested), len(trained | tested)) == (73, 8, 81)
    assert np.abs(np.array([*tested]) - 4).sum(1).mean() == 4.5


def test_an_inactive_walker_stays_and_a_reset_keeps_the_last_outcome():
    family = Gridworld()
    family.open(2, 1)
    family.reset(np.arange(2), [(4, 4), (4, 4)], [RNG, RNG])
    outcome = family.step(np.ones((2, 1, 1)), np.array([[True], [False]]))
    family.reset(np.arange(1), [(3, 3)], [RNG])
    assert outcome.observations.tolist() == [[[0, 1]], [[0, 0]]]
