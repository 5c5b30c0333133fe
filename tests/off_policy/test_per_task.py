"""Many learners in one batched computation, each as if it were alone."""

import pytest
import torch

from frozen import assert_close, rng
from metarl.algorithms.agent import Agent
from metarl.core.transitions import Transitions
from metarl.sampling.stream import Stream
from off_policy.trials import METHODS, Named, Trial, Walk, batch, core_and_agent, stored

PER_TASK = {"batch.per_task": True, "batch.tasks": 3, "batch.envs": 2}


def member(agent, index):
    parts = (agent.actor, agent.critic, agent.log_temperature, agent.optimism)
    return Agent.fresh(*(part[index, None] for part in parts))


@pytest.mark.parametrize("method", METHODS)
def test_updates_of_all_members_equal_a_loop_over_them(method):
    core, together = core_and_agent(method, members=3)
    together = together._replace(optimism=torch.tensor([-1, 0, 0.5]).double())
    singles = [member(together, index) for index in range(3)]
    for seed in range(5):
        steps = batch(members=3, seed=seed)
        together = core.update(together, steps, rng(seed))
        singles = [
            core.update(single, Transitions(*(x[index, None] for x in steps)), rng(seed))
            for index, single in enumerate(singles)
        ]
    for name in ("actor", "critic", "target_actor", "target_critic", "log_temperature"):
        assert_close(getattr(together, name), torch.cat([getattr(x, name) for x in singles]))


@pytest.mark.parametrize("method", ["ddpg", "td3", "sac"])
def test_the_first_member_trains_as_a_single_learner_on_its_task(method):
    options = {"off_policy.exploration": "ou"} if method == "ddpg" else {}
    many = Trial("alone", method, Walk, PER_TASK, options).learner
    one = Trial("alone", method, Walk, {"batch.envs": 2}, options).learner
    one.state, stream = member(Agent(**many.state), 0)._asdict(), one.collector
    one.collector = Stream(stream.driver, 2, stream.length, stream.seed, many.collector.tasks[:2])
    for _ in range(2):
        many.iterate()
        one.iterate()
    assert_close(many.params[:1], one.params, 1e-4)
    assert_close(many.state["critic"][:1], one.state["critic"], 1e-4)


def test_each_member_remembers_and_is_evaluated_on_its_own_task():
    trial = Trial("alone", "td3", Named, PER_TASK).train(2)
    rewards, result = stored(trial.learner.replay).rewards[..., 0], trial.evaluate()
    assert rewards.unique(dim=1).shape == (3, 1)
    assert len(rewards.unique()) == 3
    assert_close(result.task_returns, 7 * rewards[None, :, 0], 1e-6)
    assert not result.held_out
