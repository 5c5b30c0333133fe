"""The policy network, its hidden, and the actor that samples from it."""

import pytest
import torch

import frozen
from frozen import assert_close
from metarl.nets.actors import PolicyActor

POLICIES = {
    "tanh": frozen.network(),
    "relu": frozen.network(hidden=(4, 3), activation="relu"),
    "linear": frozen.network(hidden=()),
    "recurrent": frozen.network(memory=2),
    "only-recurrent": frozen.network(memory=2, hidden=()),
}
each_policy = pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
LENGTHS = [[4, 4, 4], [4, 4, 4]]


def test_each_member_equals_its_own_module_whatever_follows_in_its_row():
    policy, params, rollouts = frozen.on_policy(LENGTHS)
    pi = policy(torch.cat([params, frozen.normal(2, 5)], 1), rollouts)
    for task in range(2):
        expected = frozen.Module(params[task])(rollouts.observations[task])
        assert_close(pi.log_prob(rollouts.actions)[task], expected.log_prob(rollouts.actions[task]))


@each_policy
@pytest.mark.parametrize("members", [1, 2])
def test_acting_step_by_step_equals_replaying_the_rollouts(policy, members):
    _, params, rollouts = frozen.on_policy(LENGTHS, policy)
    params, noise = params[:members], frozen.normal(2, 3, 4, 2)
    replayed = policy(params.expand(2, -1), rollouts)
    actor = PolicyActor(policy, params, normalize=lambda raw: raw - 1000)
    memory = actor.blank_memory(2, 3)
    for t in range(4):
        decision = actor(rollouts.observations[:, :, t] + 1000, noise[:, :, t], memory)
        assert_close(decision.behaviour, replayed.pack()[:, :, t])
        assert_close(decision.actions, replayed.sample(noise)[:, :, t])
        memory = decision.memory


def test_a_segment_that_begins_mid_episode_resumes_from_its_stored_memory():
    policy, params, whole = frozen.on_policy(LENGTHS, POLICIES["only-recurrent"])
    tail = frozen.converted(whole.replace(memory=None), lambda values: values[:, :, 2:])
    tail = tail.replace(memory=policy.features(params, whole).hidden[:, :, 1:2])
    assert_close(policy(params, tail).pack(), whole.behaviour[:, :, 2:])


@each_policy
def test_finishing_from_the_hidden_layer_equals_the_whole_pass(policy):
    _, params, rollouts = frozen.on_policy(LENGTHS, policy)
    hidden = policy.features(params, rollouts).hidden
    assert_close(policy.from_hidden(params, hidden, None).pack(), rollouts.behaviour)


@each_policy
def test_the_hidden_layer_ahead_is_the_next_step_s(policy):
    _, params, rollouts = frozen.on_policy(LENGTHS, policy)
    rollouts = rollouts.replace(next_observations=rollouts.observations.roll(-1, 2))
    ahead = policy.features(params, rollouts, ahead=True).hidden
    assert_close(ahead[:, :, :-1], policy.features(params, rollouts).hidden[:, :, 1:])


@each_policy
def test_the_head_mask_marks_exactly_what_the_hidden_layer_ignores(policy):
    _, params, rollouts = frozen.on_policy(LENGTHS, policy)
    slopes = frozen.differences(
        lambda row: policy.features(row, rollouts.pooled()).hidden, params[:1]
    )
    ignored = ~slopes.flatten(0, -2).any(0)
    assert ignored[policy.head_mask()].all()
    assert policy.head_mask().sum() == (policy.body.sizes[-2] + 1) * 2 + 2
