import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import metarl
from metarl_envs.tabular import Tabular

rng = np.random.default_rng


def play(tasks, seeds, actions, active=None, family=None):
    """Return the states `[time + 1, slot, episode]` and rewards under `actions`."""
    if family is None:
        family = Tabular()
        family.open(*actions.shape[1:])
    first = family.reset(np.arange(len(tasks)), tasks, [rng(seed) for seed in seeds])
    masks = np.ones(actions.shape, bool) if active is None else active
    outcomes = [
        family.step(action[..., None].astype(np.float32), mask)
        for action, mask in zip(actions, masks, strict=True)
    ]
    assert not any(outcome.terminated.any() for outcome in outcomes)
    observations = np.array([first, *(outcome.observations for outcome in outcomes)])
    states = observations.argmax(-1)
    assert_array_equal(observations, np.eye(10)[states])
    return states, np.array([outcome.rewards for outcome in outcomes])


def test_mean_rewards_are_normal_and_transitions_flat_dirichlet():
    tasks = np.array(Tabular().sample_tasks(400, rng(0)))
    means, chances = tasks[..., 0], tasks[..., 1:]
    assert_allclose([means.mean(), means.std()], [1, 1], atol=0.02)
    assert_allclose(chances.sum(-1), 1)
    # Each chance is Beta(1, 9).
    assert_allclose([(chances > x).mean() for x in (0.1, 0.3)], [0.9**9, 0.7**9], atol=0.003)


def test_transitions_and_rewards_follow_each_slots_table():
    tasks = Tabular().sample_tasks(2, rng(0))
    actions = rng(1).integers(5, size=(10, 2, 20_000))
    states, rewards = play(tasks, [2, 3], actions)
    assert not states[0].any()
    for slot, table in enumerate(tasks):
        pairs = (states[:-1, slot], actions[:, slot])
        counts, totals = np.zeros((10, 5, 10)), np.zeros((10, 5))
        np.add.at(counts, (*pairs, states[1:, slot]), 1)
        np.add.at(totals, pairs, rewards[:, slot])
        visits = counts.sum(-1)
        assert_allclose(counts / visits[..., None], table[..., 1:], atol=0.035)
        assert_allclose(totals / visits, table[..., 0], atol=0.08)
        assert_allclose((rewards[:, slot] - table[..., 0][pairs]).std(), 1, atol=0.01)


def test_noise_is_fresh_at_every_step_even_past_the_horizon():
    table = np.full((10, 5, 11), 0.1)
    states, rewards = play([table], [0], np.zeros((25, 1, 3000), int))
    series = np.concatenate([states[1:, 0], rewards[:, 0]])
    assert_allclose(np.corrcoef(series), np.eye(50), atol=0.08)


def test_a_slot_depends_on_neither_neighbours_nor_history():
    family, actions = Tabular(), rng(0).integers(5, size=(10, 3, 4))
    tasks = family.sample_tasks(3, rng(1))
    alone = play(tasks[1:2], [5], actions[:, 1:2])
    family.open(3, 4)
    play(tasks[::-1], [1, 2, 3], actions[:3], family=family)
    among = play(tasks, [4, 5, 6], actions, family=family)
    for one, many in zip(alone, among, strict=True):
        assert_array_equal(many[:, 1], one[:, 0])


def test_an_inactive_slot_waits_whatever_its_action():
    tasks, actions = Tabular().sample_tasks(2, rng(0)), rng(1).integers(5, size=(14, 2, 4))
    active = np.ones(actions.shape, bool)
    active[[0, 5, 6, 9], 1] = False
    moves = active[:, 1, 0]
    states, rewards = play(tasks, [2, 3], np.where(active, actions, 99), active)
    unbroken_states, unbroken_rewards = play(tasks[1:], [3], actions[moves, 1:])
    assert_array_equal(states[1:][~moves, 1], states[:-1][~moves, 1])
    assert_array_equal(states[1:][moves, 1], unbroken_states[1:, 0])
    assert_array_equal(rewards[moves, 1], unbroken_rewards[:, 0])


def test_a_reset_leaves_other_slots_running():
    family, actions = Tabular(), rng(0).integers(5, size=(4, 2, 8))
    tasks = family.sample_tasks(2, rng(1))
    _, unbroken = play(tasks, [2, 3], actions)
    family.open(2, 8)
    play(tasks, [2, 3], actions[:3], family=family)
    family.reset(np.array([0]), tasks[1:], [rng(4)])
    outcome = family.step(actions[3, ..., None], np.ones((2, 8), bool))
    assert_array_equal(outcome.rewards[1], unbroken[3, 1])


def test_a_random_policy_earns_100_in_ten_episodes():
    family = Tabular()
    actions = rng(0).integers(5, size=(family.horizon, 2000, 10))
    _, rewards = play(family.sample_tasks(2000, rng(1)), range(2000), actions)
    assert_allclose(rewards.sum((0, 2)).mean(), 100, atol=1.5)


def test_maml_learns_to_adapt(tmp_path):
    run = metarl.train("maml-trpo", "tabular", out=tmp_path / "run", iterations=10)
    before, after = np.array(run.evaluation.task_returns[:2])
    assert (after - before).mean() > 1
