from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tiny
from metarl import RunError
from metarl.core.seeds import Seed
from metarl.losses.returns import gae
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import DEFAULT_HORIZON, EpisodeSampler


def collect(family, tasks, episodes=2, actor=None, seeds=None, horizon=None):
    sampler = EpisodeSampler(Driver(family, horizon))
    seeds = seeds or Seed(0).split(len(tasks))
    return sampler.collect(actor or tiny.actor(family), tasks, seeds, episodes)


def spied(family):
    family.step = Mock(wraps=family.step)
    return family


def test_the_environment_gets_actions_in_range_and_the_batch_keeps_the_sample():
    family = spied(tiny.Countdown())
    family.action_space, family.action_scale = tiny.box(1, 0.1), 1.0
    rollouts = collect(family, [4], episodes=50)
    sent = np.stack([call.args[0] for call in family.step.call_args_list], 2)
    assert rollouts.actions.std() > 0.8
    assert_close(torch.tensor(sent).float(), rollouts.actions.clamp(-0.1, 0.1))


@pytest.mark.parametrize(
    ("length", "finite_horizon", "target"),
    [(9, False, 10.0), (2, False, 1.0), (4, False, 1.0), (9, True, 1.0)],
    ids=["truncated", "terminated", "both", "finite by design"],
)
def test_only_a_limit_that_is_no_part_of_the_task_bootstraps(length, finite_horizon, target):
    family = tiny.Countdown()
    family.finite_horizon, family.reward = finite_horizon, lambda _: np.ones((1, 1))
    rollouts = collect(family, [length], episodes=1, horizon=4)

    def value(observations):
        return None if observations is None else torch.where(observations[..., 0] == 0, -5.0, 10.0)

    values = value(rollouts.observations)
    targets = values + gae(rollouts, values, value(rollouts.next_observations), 0.9, 1.0)
    assert targets[0, 0, -1].item() == pytest.approx(target)


def test_short_episodes_are_padded_and_never_run_into_a_reset():
    rollouts = collect(tiny.Countdown(), [3, 5], episodes=4)
    assert rollouts.mask.sum((1, 2)).tolist() == [12, 20]
    assert rollouts.observations[0, :, :, 0].tolist() == [[0, 1, 2, 0, 0]] * 4
    assert rollouts.last[0].tolist() == [[False, False, True, False, False]] * 4
    assert rollouts.mean_returns().tolist() == [9, 25]


def test_the_rewards_follow_the_tasks_when_they_change_places():
    family = tiny.Countdown()
    sampler, actor = EpisodeSampler(Driver(family)), tiny.actor(family)
    for tasks in ([1, 2, 3], [3, 1, 2], [2]):
        rollouts = sampler.collect(actor, tasks, Seed(0).split(len(tasks)), 2)
        assert rollouts.rewards[..., 0].tolist() == [[task, task] for task in tasks]


def test_no_two_episodes_repeat_each_other():
    rollouts = collect(tiny.Countdown(), [3, 3], episodes=10)
    assert rollouts.rewards.unique().tolist() == [3]
    assert len(rollouts.actions.unique()) == rollouts.steps == 60


def test_an_episode_succeeds_if_any_step_does():
    class Flagged(tiny.Countdown):
        def step(self, actions, active):
            flags = np.isin(self.clock, [1, 2]) & [True, False]
            return super().step(actions, active)._replace(success=flags)

    assert collect(Flagged(), [4]).success_rates().tolist() == [0.5]
    assert collect(tiny.Countdown(), [4]).success_rates() is None


def test_a_time_step_is_one_actor_call_and_one_environment_call():
    family = spied(tiny.Countdown())
    actor = Mock(wraps=tiny.actor(family))
    collect(family, [2, 6, 3], episodes=5, actor=actor)
    assert actor.call_count == family.step.call_count == 6


@pytest.mark.parametrize("memory", [0, 4])
def test_a_task_has_the_same_episodes_alone_as_among_others(memory):
    family, seeds = tiny.Countdown(), Seed(0).split(3)
    actor = tiny.actor(family, memory=memory)
    among = collect(family, [60, 55, 2], 3, actor, seeds)
    alone = collect(family, [55], 3, actor, seeds[1:2])
    assert_close(alone.observations[0], among.observations[1, :, :55])
    assert_close(alone.actions[0], among.actions[1, :, :55])


@pytest.mark.parametrize(
    "policy", [{}, {"memory": 4}, {"spread": "state"}, {"distribution": "beta"}], ids=str
)
def test_replay_gives_the_sampled_log_probabilities(policy):
    family = tiny.Countdown()
    network, params = tiny.network(family, members=2, **policy)
    rollouts = collect(family, [3, 5], actor=tiny.actor(family, members=2, **policy))
    replayed = network(params, rollouts).log_prob(rollouts.actions)
    assert_close(replayed[rollouts.mask], rollouts.log_prob[rollouts.mask])


def test_an_endless_episode_is_cut_with_a_warning():
    family = tiny.Countdown()
    family.horizon, family.finite_horizon = None, False
    with pytest.warns(UserWarning, match=r"batch\.horizon"):
        rollouts = collect(family, [10**6], episodes=1)
    assert rollouts.steps == DEFAULT_HORIZON
    assert rollouts.bootstrap.nonzero().tolist() == [[0, 0, DEFAULT_HORIZON - 1]]


@pytest.mark.parametrize("method", ["sample_tasks", "open", "reset", "step"])
def test_an_environment_that_raises_is_reported_with_its_cause(method):
    trial, cause = tiny.Trial("maml-vpg", tiny.Countdown), OSError("cable loose")
    setattr(trial.family, method, Mock(side_effect=cause))
    with pytest.raises(RunError, match="OSError: cable loose") as raised:
        trial.train(1)
    assert raised.value.__cause__ is cause


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("method", "start", "message"),
    [
        ("reward", 1, "step gave a reward"),
        ("observe", 1, "step gave an observation"),
        ("observe", 0, "reset gave an observation"),
    ],
)
def test_a_value_that_is_not_finite_is_reported(method, start, message, bad):
    family = tiny.Countdown()
    sound = getattr(family, method)
    setattr(
        family, method, lambda *args: sound(*args) + (bad if family.clock.max() >= start else 0)
    )
    with pytest.raises(RunError, match=f"{message} that is NaN or infinite"):
        collect(family, [3])


@pytest.mark.parametrize(("algorithm", "stages"), [("vpg", 1), ("maml-vpg", 2)])
def test_env_steps_counts_real_steps_only(algorithm, stages):
    trial = tiny.Trial(algorithm, tiny.Countdown, batch={"tasks": 2, "episodes": 3})
    trial.family.sample_tasks = lambda count, rng: [2, 5]
    steps = stages * 3 * (2 + 5)
    assert [line["env_steps"] for line in trial.train(2).metrics] == [steps, 2 * steps]
