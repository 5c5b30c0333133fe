from unittest.mock import Mock

import numpy as np
import pytest
from torch.testing import assert_close

import tiny
from metarl import RunError
from metarl.core.seeds import Seed
from metarl.sampling.driver import Driver
from metarl.sampling.stream import Stream


class Triples(tiny.Countdown):
    def sample_tasks(self, count, rng):
        return [3] * count


def stream(family, envs=1, length=7, horizon=None):
    return Stream(Driver(family, horizon), envs, length, Seed(0))


def segments(source, count, **policy):
    actor = tiny.actor(source.driver.family, **policy)
    return [source.collect(actor, Seed(1).child(index)) for index in range(count)]


def positions(flags):
    return flags.flatten().nonzero().flatten().tolist()


def test_an_episode_goes_on_in_the_next_segment():
    (first, first_returns), (second, second_returns) = segments(stream(Triples()), 2)
    assert first.observations[0, 0, :, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert second.observations[0, 0, :, 0].tolist() == [1, 2, 0, 1, 2, 0, 1]
    assert second.time.flatten().tolist() == [1, 2, 0, 1, 2, 0, 1]
    assert first_returns == second_returns == [9, 9]


@pytest.mark.parametrize(
    ("horizon", "finite_horizon", "last", "bootstrap"),
    [
        (9, False, [2, 5, 6], [6]),
        (3, False, [2, 5, 6], [6]),
        (2, False, [1, 3, 5, 6], [1, 3, 5, 6]),
        (2, True, [1, 3, 5, 6], [6]),
    ],
    ids=["terminated", "both", "truncated", "finite by design"],
)
def test_which_ends_bootstrap(horizon, finite_horizon, last, bootstrap):
    family = Triples()
    family.finite_horizon = finite_horizon
    [(rollouts, _)] = segments(stream(family, horizon=horizon), 1)
    assert positions(rollouts.last) == last
    assert positions(rollouts.bootstrap) == bootstrap


def test_the_next_state_of_a_last_step_is_the_final_one_and_not_the_reset():
    [(rollouts, _)] = segments(stream(Triples(), horizon=2), 1)
    assert rollouts.next_observations[0, 0, :, 0].tolist() == [1, 2, 1, 2, 1, 2, 1]


def test_each_episode_has_a_task_of_its_own():
    [(_, returns)] = segments(stream(tiny.Countdown(), length=80), 1)
    assert set(returns) == {2 * 2, 3 * 3, 4 * 4, 5 * 5}


def test_a_time_step_is_one_actor_call_and_one_environment_call():
    family = tiny.Countdown()
    family.step, actor = Mock(wraps=family.step), Mock(wraps=tiny.actor(family))
    stream(family, envs=5).collect(actor, Seed(1))
    assert actor.call_count == family.step.call_count == 7


def test_an_environment_does_not_depend_on_its_neighbours():
    alone, among = (segments(stream(tiny.Countdown(), envs), 3, memory=4)[-1][0] for envs in (1, 4))
    assert_close(alone.observations[0], among.observations[0])
    assert_close(alone.actions[0], among.actions[0])
    assert len(among.actions.unique()) == among.steps


def test_replay_gives_the_sampled_log_probabilities_across_episodes_and_segments():
    family = tiny.Countdown()
    network, params = tiny.network(family, memory=4)
    for rollouts, _ in segments(stream(family, envs=4), 3, memory=4):
        pooled = rollouts.pooled()
        assert_close(network(params, pooled).log_prob(pooled.actions), pooled.log_prob)


def test_memory_carries_within_an_episode_and_clears_at_its_end():
    collected = segments(stream(Triples(), length=2), 4, memory=4)
    assert [bool(rollouts.memory.any()) for rollouts, _ in collected] == [False, True, True, False]


def test_collecting_leaves_earlier_segments_as_they_were():
    source = stream(tiny.Countdown(), envs=4, length=1)
    rollouts, _ = segments(source, 2, memory=4)[-1]
    kept = rollouts.memory.clone(), rollouts.observations.clone()
    segments(source, 5, memory=4)
    assert_close((rollouts.memory, rollouts.observations), kept)


def test_the_saved_state_holds_only_unfinished_episodes():
    source = stream(Triples(), envs=2)
    segments(source, 20)
    assert source.state_dict()["history"].shape == (2, 20 * 7 % 3, 1)


def test_an_episode_too_long_to_play_again_starts_afresh(monkeypatch):
    monkeypatch.setattr("metarl.sampling.stream.REPLAY_LIMIT", 1)
    source, restored = stream(Triples(), length=2), stream(Triples())
    segments(source, 1)
    restored.load_state_dict(source.state_dict())
    with pytest.warns(UserWarning, match="start afresh"):
        [(rollouts, _)] = segments(restored, 1)
    assert rollouts.time[0, 0, :3].tolist() == [0, 1, 2]


def test_a_failure_in_a_later_reset_is_reported_with_its_cause():
    source = stream(Triples(), length=2)
    segments(source, 1)
    source.driver.family.reset = Mock(side_effect=OSError("cable loose"))
    with pytest.raises(RunError, match="reset raised OSError: cable loose"):
        segments(source, 1)


def test_env_steps_counts_each_step_once():
    trial = tiny.Trial("ppo", tiny.Countdown, batch={"segment": 7, "envs": 3}).train(2)
    assert [line["env_steps"] for line in trial.metrics] == [21, 42]


def test_logged_returns_stay_raw():
    preprocess = {"normalize_rewards": True, "reward_scale": 0.1, "reward_clip": 0.01}
    trial = tiny.Trial("ppo", Triples, batch={"segment": 7}, preprocess=preprocess).train(2)
    assert np.unique([line["return/step_0"] for line in trial.metrics]).tolist() == [9]
