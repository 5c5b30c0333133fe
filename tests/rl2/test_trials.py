"""The trial as a decision process: what the agent is shown, and when the trial ends."""

import numpy as np
from gymnasium import spaces

import tiny
from metarl.core.seeds import Seed
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.trials import Feedback, Trials


def collect(trials, tasks, seeds):
    return EpisodeSampler(Driver(trials)).collect(tiny.actor(trials), tasks, seeds, 1)


def test_feedback_is_the_flag_the_reward_and_the_encoded_action():
    family = tiny.Aim()
    family.action_space = spaces.Tuple([spaces.Discrete(3, start=5), tiny.box(2, 1.0)])
    step = np.array([[2.0, 3.0]]), np.array([[6, 0.5, -1]]), np.array([10.0]), np.array([True])
    action = [0, 1, 0, 0.5, -1]
    assert Feedback(family)(*step).tolist() == [[1, 10, *action]]
    pairs = [0, 2, 0, 1, -2, 0, 3, 0, 1.5, -3]
    paired = Feedback(family, pairs=True)
    assert paired(*step).tolist() == [[1, 10, *action, *pairs, *(10 * x for x in pairs)]]
    assert paired.width == 27


def test_each_step_shows_the_one_before_and_the_trial_ends_with_its_last_episode():
    rollouts = collect(Trials(tiny.Countdown(), 2, 100), [2, 3], Seed(0).split(2))
    clock, _, ended, reward, action = rollouts.observations[:, 0].unbind(-1)
    assert rollouts.mask.sum((1, 2)).tolist() == [4, 6]
    assert clock.tolist() == [[0, 1, 0, 1, 0, 0], [0, 1, 2, 0, 1, 2]]
    assert ended.tolist() == [[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0]]
    assert reward.tolist() == [[0, 2, 2, 2, 0, 0], [0, 3, 3, 3, 3, 3]]
    assert action[1].tolist() == [0, *rollouts.actions[1, 0, :-1, 0].clamp(-1, 1).tolist()]
    assert rollouts.last[:, 0].nonzero().tolist() == [[0, 3], [1, 5]]
    assert not rollouts.bootstrap.any()


def test_the_time_limit_ends_each_episode():
    rollouts = collect(Trials(tiny.Countdown(), 3, 2), [5], Seed(0).split(1))
    assert rollouts.observations[0, 0, :, 0].tolist() == [0, 1] * 3


def test_episodes_start_differently_and_do_not_depend_on_other_tasks():
    seeds = Seed(0).split(2)
    both = collect(Trials(tiny.Countdown(), 12, 100), [3, 2], seeds)
    alone = collect(Trials(tiny.Countdown(), 12, 100), [2], seeds[1:])
    assert set(alone.observations[..., 1].flatten().tolist()) == {-1, 1}
    np.testing.assert_allclose(both.observations[1:, :, :24], alone.observations, atol=1e-6)


def test_the_observation_that_a_reset_hides_comes_with_the_feedback():
    trials = Trials(tiny.Countdown(), 2, 100, reached=True)
    step = trials.feedback.split(collect(trials, [2], Seed(0).split(1)).observations[0, 0])
    assert step.observation[:, 0].tolist() == [0, 1, 0, 1]
    assert step.reached[:, 0].tolist() == [0, 1, 2, 1]


def test_with_time_limits_a_cut_trial_looks_as_if_it_went_on():
    trials = Trials(tiny.Countdown(), 2, 3, time_limits=True)
    sampler = EpisodeSampler(Driver(trials, for_replay=True))
    rollouts = sampler.collect(tiny.actor(trials), [3, 5], Seed(0).split(2), 1)
    assert rollouts.terminated[:, 0, -1].tolist() == [True, False]
    ended = trials.feedback.split(rollouts.next_observations).ended[:, 0, :, 0]
    assert ended.tolist() == [[0, 0, 1, 0, 0, 1], [0, 0, 1, 0, 0, 0]]
