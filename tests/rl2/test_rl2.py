"""RL2's memory, its evaluation, its extra loss, and that it learns and resumes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import metarl
import tiny
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.methods.resolve import resolve
from metarl.methods.samplers import build_sampler
from metarl.nets.actors import PolicyActor
from metarl.run.few_shot import Evaluator, _Noiseless

SMALL = {
    "batch": {"tasks": 6, "episodes": 2},
    "policy": {"memory": 8, "head_gain": 1.0},
    "baseline": {"kind": "head", "joint": True},
    "preprocess": {"normalize_observations": True, "normalize_rewards": True},
}
EXTRAS = {"rl2": {"span": 9, "pairs": True, "prediction": 2.0}}


class Fixed(tiny.Drift):
    """No noise of its own, so the same actions give the same episode."""

    def observe(self):
        return np.stack([self.clock, np.ones_like(self.clock)], -1)


def trials_of(learner, tasks):
    actor = PolicyActor(learner.policy, learner.params, learner.preprocess.normalize)
    return learner.sampler.collect(actor, tasks, Seed(5).split(len(tasks)), 1)


def plain_sampler(trial):
    return build_sampler(trial.settings, trial.source())


@pytest.mark.parametrize("extras", [{}, EXTRAS], ids=["plain", "extras"])
def test_replay_gives_the_sampled_log_probabilities(extras):
    learner = tiny.Trial("rl2", tiny.Drift, SMALL, extras).train(2).learner
    rollouts = learner.preprocess(trials_of(learner, [2, 5])).pooled()
    replayed = learner.policy(learner.params, rollouts).log_prob(rollouts.actions)
    torch.testing.assert_close(replayed * rollouts.mask, rollouts.log_prob)


def test_memory_carries_within_a_trial_and_clears_between_trials():
    learner = tiny.Trial("rl2", Fixed, SMALL).learner
    first, second = trials_of(learner, [2, 5]), trials_of(learner, [4, 3])
    torch.testing.assert_close(first.behaviour[:, 0, 0], second.behaviour[:, 0, 0])

    changed = first.observations.clone()
    changed[0, 0, 0] += 1  # the first episode of the first trial
    before, after = (
        learner.policy(learner.params, first.replace(observations=seen).pooled()).pack()[0]
        for seen in (first.observations, changed)
    )
    assert (before[0, 2:4] - after[0, 2:4]).abs().amax(1).min() > 1e-4  # its second episode
    assert before[1].equal(after[1])


@pytest.mark.parametrize("extras", [{}, EXTRAS], ids=["plain", "extras"])
def test_evaluation_episodes_in_a_row_are_a_training_trial(extras):
    trial = tiny.Trial("rl2", Fixed, SMALL, extras, {"batch.episodes": 3}).train(2)
    learner, sampler, tasks = trial.learner, plain_sampler(trial), [2, 5]
    method, episodes = learner.few_shot(Schedule()), []
    state = method.start(range(2))
    for index in range(3):
        episodes.append(sampler.collect(method.actor(state), tasks, Seed(index).split(2), 1))
        state = method.update(state, episodes[-1])

    for slot, length in enumerate(tasks):
        actions, behaviour = (
            torch.cat([getattr(episode, name)[slot, 0, :length] for episode in episodes])
            for name in ("actions", "behaviour")
        )
        family = learner.sampler.family
        family.open(1, 1)
        seen = [family.reset(np.arange(1), [length], [Seed(0).rng()])]
        for action in actions.clamp(-1, 1).numpy()[:-1]:
            seen.append(family.step(action.reshape(1, 1, 1), np.ones((1, 1), bool)).observations)
        inputs = learner.preprocess.normalize(torch.tensor(np.stack(seen, 2)).float())
        _, cell, body, head = learner.policy.split(learner.params)
        blank = torch.zeros(1, 1, learner.policy.cell.width)
        memories = learner.policy.cell.unroll(
            cell, inputs, blank, torch.zeros(1, 1, 3 * length) > 0
        )
        memories = torch.cat([memories, inputs[..., :2]], -1)
        expected = learner.policy.head(head, learner.policy.body(body, memories)).pack()
        torch.testing.assert_close(behaviour, expected[0, 0])


def test_noiseless_scores_are_those_of_a_noiseless_trial():
    trial = tiny.Trial("rl2", Fixed, SMALL, {"policy.head_gain": 3.0}).train(1)
    learner = trial.learner
    evaluator = Evaluator(plain_sampler(trial), Seed(0), 0, 1, 1, 1000, True, fixed=[5])
    actor = PolicyActor(learner.policy, learner.params, learner.preprocess.normalize)
    whole = learner.sampler.collect(_Noiseless(actor, np.zeros(1)), [5], Seed(0).split(1), 1)
    first_episode = whole.rewards[..., :5].sum().item()
    assert evaluator(learner.few_shot(Schedule())).returns == [pytest.approx(first_episode)]


def test_several_episodes_are_read_in_order_and_nothing_else_is_kept():
    trial = tiny.Trial("rl2", tiny.Drift, SMALL).train(1)
    method, before = trial.learner.few_shot(Schedule()), trial.learner.params.clone()
    start = method.start(range(2))
    both = plain_sampler(trial).collect(method.actor(start), [2, 4], Seed(0).split(2), 2)
    first, second = (both.episodes(torch.tensor([index])) for index in range(2))
    state = method.update(start, both)
    assert state.equal(method.update(method.update(start, first), second))
    assert not state.allclose(method.update(method.update(start, second), first))
    assert (state.shape, state.grad_fn) == (start.shape, None)
    assert not start.any()
    assert trial.learner.params.equal(before)


def test_the_log_has_each_episodes_return():
    family = type("Threes", (tiny.Countdown,), {"sample_tasks": lambda self, n, rng: [3, 2] * 3})
    line = tiny.Trial("rl2", family, SMALL).train(1).metrics[0]
    assert (line["return/step_0"], line["return/step_1"], line["return/trial"]) == (6.5, 6.5, 13)
    assert (line["episodes"], line["env_steps"]) == (12, 30)


def test_the_guess_at_rewards_has_its_worked_value():
    learner = tiny.Trial("rl2", tiny.Lever, SMALL, EXTRAS).learner
    rollouts = trials_of(learner, [0, 1] * 8).pooled()
    problem, params = learner.problem(rollouts), learner.params.clone()
    end = problem.auxiliary[0][1].stop
    params[0, end - 8 : end] = torch.arange(8.0)  # biases only: the guess is the action's index
    standard = (rollouts.rewards - rollouts.rewards.mean()) / rollouts.rewards.std(correction=0)
    expected = 2.0 * (rollouts.actions[..., 0] - standard).square().mean()
    added = problem.evaluate(params).loss - replace(problem, auxiliary=()).evaluate(params).loss
    torch.testing.assert_close(added[0], expected)


class Side(tiny.Heading):
    """The sign of the first action must be the hidden task's."""

    horizon = 1

    def reward(self, actions):
        return 1.0 * (actions[..., 0] * np.cos(self.task + 0.1) > 0)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("family", "entropy"), [(tiny.Lever, 0.05), (Side, 0)])
def test_it_learns_to_use_the_first_episode(family, entropy):
    policy = {"memory": 32, "hidden": [32], "activation": "relu", "head_gain": 0.1}
    options = {"batch.tasks": 128, "policy": policy, "outer.entropy": entropy}
    before, after = tiny.Trial("rl2", family, SMALL, options).train(60).returns(1)
    assert after > 0.9
    assert before < 0.8


@pytest.mark.exhaustive
@pytest.mark.parametrize("extras", [{}, EXTRAS], ids=["plain", "extras"])
def test_resume_is_exact(tmp_path, extras):
    def train(name, iterations):
        options = SMALL | extras | {"eval": {"tasks": 3}, "progress": False}
        return metarl.train(
            "rl2", tiny.Drift, out=tmp_path / name, iterations=iterations, **options
        )

    def timeless(run):
        return [{k: v for k, v in line.items() if "time/" not in k} for line in run.metrics]

    whole, resumed = train("whole", 4), metarl.resume(train("half", 2), 4, progress=False)
    assert timeless(resumed) == timeless(whole)
    assert resumed.evaluation == whole.evaluation


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ("CartPole-v1", {}, "no tasks to adapt to"),
        ("bandit", {"policy.memory": 0}, "--policy.memory"),
        ("bandit", {"batch.segment": 8}, "whole trials"),
        ("bandit", {"advantage.bootstrap": True}, "what follows a trial"),
        ("bandit", {"inner.steps": 1}, "--batch.episodes"),
        ("bandit", {"rl2.prediction": 1, "baseline.kind": "network"}, "--baseline.kind head"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, tasks, options, message):
    with pytest.raises(metarl.UsageError, match=message):
        metarl.train("rl2", tasks, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_evaluation_is_as_long_as_the_trial_unless_told_otherwise():
    assert resolve("rl2", "bandit", None, {"batch.episodes": 5}).eval.steps == 4
    assert resolve("rl2", "bandit", None, {"batch.episodes": 5, "eval.steps": 1}).eval.steps == 1
