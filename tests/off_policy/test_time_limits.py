"""What an ending does to the target, through the real sampler and replay, in every role."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tiny
from frozen import assert_close
from metarl.algorithms.actor_critic import ActorCritic
from metarl.core.transitions import Transitions
from off_policy.trials import ROLES, Trial


class Three(tiny.Countdown):
    """Three steps of reward 1, with the clock in view."""

    horizon, finite_horizon, length = 3, False, 100

    def reward(self, actions):
        return np.ones_like(self.clock)

    def terminated(self):
        return self.clock >= self.length


def values(params, observations, actions):
    """V is 10 in a final state, and -5 anywhere else."""
    return torch.where(observations[:, None, :, :1] == 3, 10.0, -5.0)


@pytest.fixture
def learned_from(monkeypatch):
    """A function from a trial to all the transitions that its first iteration's updates drew."""
    batches, update = [], ActorCritic.update

    def recording(core, agent, batch, *rest):
        batches.append([field.flatten(0, 1) for field in batch])
        return update(core, agent, batch, *rest)

    def run(trial):
        trial.train(1)
        return Transitions(*(torch.cat(field)[None] for field in zip(*batches, strict=True)))

    monkeypatch.setattr(ActorCritic, "update", recording)
    return run


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("attributes", "target"),
    [
        pytest.param({}, 10, id="truncated"),
        pytest.param({"length": 3, "horizon": 5}, 1, id="terminated"),
        pytest.param({"length": 3}, 1, id="both"),
        # The critics are not given the time, so even a limit that is part of the task bootstraps.
        pytest.param({"finite_horizon": True}, 10, id="finite horizon"),
    ],
)
def test_the_target_of_the_last_step(learned_from, role, attributes, target):
    steps = learned_from(Trial(role, "ddpg", type("Ending", (Three,), attributes)))
    judge = Trial("alone", "ddpg", Three)
    core = replace(judge.learner.core, critics=values)
    targets, last = core.targets(judge.agent, steps, steps.actions), steps.observations[..., 0] == 2
    assert_close(targets[last].unique(), [target], 1e-6)
    assert_close(targets[~last].unique(), [1 - 0.9 * 5], 1e-6)


@pytest.mark.parametrize("role", ROLES)
def test_no_transition_is_padding_or_joins_a_final_state_to_a_reset(learned_from, role):
    class Uneven(Three):
        horizon = 4

        def terminated(self):
            return self.clock >= np.where(self.signs[..., 0] > 0, 2, 9)

    steps = learned_from(Trial(role, "ddpg", Uneven, {"replay.batch": 32, "batch.envs": 2}))
    change = steps.next_observations - steps.observations
    assert change[0].unique(dim=0).tolist() == [[1, 0]]
    assert steps.next_observations[..., 0].max() == 4


def test_four_episodes_of_three_steps_are_twelve_transitions():
    trial = Trial("alone", "ddpg", Three, batch={"envs": 2, "segment": 2}).train(3)
    assert [line["replay/size"] for line in trial.metrics] == [4, 8, 12]
    assert [line["episodes"] for line in trial.metrics] == [0, 2, 2]
    assert not trial.learner.replay.rows[0, :12, -1].any()
