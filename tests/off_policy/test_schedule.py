"""When a base learner updates, and what its updates see."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

from frozen import assert_close
from metarl.algorithms.actor_critic import ActorCritic
from off_policy.trials import Far, Trial, Walk, stored, unit


@pytest.mark.parametrize(
    ("options", "updates"),
    [
        ({"replay.warmup": 0}, [10, 20, 30]),
        ({"replay.warmup": 14}, [0, 6, 16]),
        ({"replay.warmup": 14, "replay.capacity": 5}, [0, 6, 16]),
        ({"replay.warmup": 14, "replay.updates_per_step": 2}, [0, 12, 32]),
        ({"replay.warmup": 4, "replay.updates_per_step": 0.25}, [1, 4, 6]),
        ({"replay.warmup": 4, "replay.updates_per_step": 1.5}, [9, 24, 39]),
        ({"replay.warmup": 40, "replay.updates_per_step": 0.5, "batch.envs": 3}, [0, 10, 25]),
        ({"replay.warmup": 14, "batch.per_task": True, "batch.tasks": 3}, [0, 6, 16]),
    ],
    ids=str,
)
def test_updates_follow_the_steps_after_the_warm_up(options, updates):
    trial = Trial("alone", "ddpg", Walk, options).train(3)
    assert [line["updates"] for line in trial.metrics] == updates


def test_the_actor_takes_over_as_the_warm_up_ends_and_acts_on_each_update():
    actors, update = [], ActorCritic.update

    def recording(core, agent, *rest):
        actors.append(agent.actor)
        return update(core, agent, *rest)

    trial = Trial("alone", "ddpg", Walk, {"replay.warmup": 4, "off_policy.exploration_std": 0})
    with patch.object(ActorCritic, "update", recording):
        states = stored(trial.train(1).learner.replay).observations[0]
    actors = torch.cat(actors[:1] * 4 + actors)
    greedy = trial.learner.policy.at(actors, states[:, None]).mean.tanh()[:, 0]
    same = np.isclose(unit(np.concatenate(trial.family.received))[:, 0], greedy, atol=1e-5)
    assert same.all(1).tolist() == [False] * 4 + [True] * 6


def last_batch(trial):
    """Train one more iteration, and return what its last update saw."""
    with patch.object(ActorCritic, "update", autospec=True, side_effect=ActorCritic.update) as spy:
        trial.train(1)
    return spy.call_args.args[2]


def assert_drawn_from(rows, table):
    assert (rows[0, :, None] - table[0]).abs().amax(2).amin(1).max() < 1e-4


def test_replay_stays_raw_and_is_filtered_by_the_latest_statistics():
    trial = Trial("alone", "sac", Far, {"preprocess.normalize_observations": True}).train(2)
    variance, mean = torch.var_mean(stored(trial.learner.replay).observations, 1, correction=0)
    seen, raw = last_batch(trial), stored(trial.learner.replay)
    assert raw.observations.min() > 500
    assert_drawn_from(seen.observations, (raw.observations - mean) / variance.sqrt())
    assert_drawn_from(seen.next_observations, (raw.next_observations - mean) / variance.sqrt())


def test_the_actor_acts_on_filtered_observations():
    options = {
        "preprocess.normalize_observations": True,
        "replay.warmup": 10,
        "off_policy.exploration_std": 0.3,
    }
    near, far = (Trial("alone", "td3", family, options).train(2) for family in (Walk, Far))
    assert_close(np.stack(far.family.received), np.stack(near.family.received), 1e-3)
    assert_close(far.evaluate().returns, near.evaluate().returns, 1e-3)


def test_rewards_are_scaled_for_learning_and_logged_raw():
    scaled, unscaled = (
        Trial("alone", "sac", Walk, {"preprocess.reward_scale": scale, "replay.warmup": 10})
        for scale in (5, 1)
    )
    assert scaled.train(1).metrics[0]["return/step_0"] == pytest.approx(
        stored(unscaled.train(1).learner.replay).rewards[0, :7].sum().item()
    )
    assert_drawn_from(last_batch(scaled).rewards, 5 * stored(scaled.learner.replay).rewards)
