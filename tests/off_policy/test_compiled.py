"""The compiled gradients and those in closed form, against autograd on the losses in float64."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_map_only

from frozen import rng
from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions, ExpectedReturns
from metarl.algorithms.top import QuantileReturns
from metarl.core.transitions import Transitions
from metarl.nets.critics import ActionValues
from metarl.nets.heads import GaussianHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.nets.tuned import agent_launch, memory
from metarl.nets.tuned.codegen import Target

STATES, COLUMNS = 5, 3
SMOOTHED = DeterministicActions(target_noise=0.7, target_noise_clip=0.6)
CASES = {
    "sac": {},
    "top": {"actions": SMOOTHED, "returns": QuantileReturns(7, 0.4)},
    "td3": {"actions": SMOOTHED, "first_critic": True},
    "td3-min": {"actions": SMOOTHED},
    "ddpg": {"actions": DeterministicActions(), "count": 1},
    "wide": {"hidden": (140, 37)},
    "linear": {"hidden": ()},
}
doubled = partial(tree_map_only, torch.Tensor, torch.Tensor.double)


def make(members=2, samples=150, hidden=(19, 11), count=2, spread=None, **parts):
    """Return an update, an agent whose networks all differ, a batch and its noise."""
    parts = {"actions": SquashedActions(), "returns": ExpectedReturns()} | parts
    head = GaussianHead(COLUMNS, spread or ("state" if parts["actions"].soft else "fixed"), 0.6)
    policy = NetworkPolicy(MLP((STATES, *hidden, head.inputs), "tanh"), head)
    critic = MLP((STATES + COLUMNS, *hidden, parts["returns"].outputs), "tanh")
    core = ActorCritic(policy=policy, critics=ActionValues(critic, count), discount=0.9, **parts)
    normal, draws = partial(torch.randn, generator=torch.Generator().manual_seed(0)), rng()
    agent, other = (
        core.start(torch.cat([policy.init(draws) for _ in range(members)]), draws) for _ in range(2)
    )
    agent = agent._replace(
        target_actor=other.actor,
        target_critic=other.critic,
        log_temperature=normal(members, 1),
        optimism=normal(members),
    )
    rows = normal(members, samples, 2 * STATES + COLUMNS + 2)
    batch = Transitions(*rows.split([STATES, COLUMNS, 1, STATES, 1], 2))
    batch = batch._replace(terminated=(batch.terminated > 0.5).float())
    return core, agent, batch, normal(1, samples, COLUMNS)


def gradients(core, agent, batch, noise):
    found = core.critic_gradient(agent, batch, noise, for_states=True)
    found += core.actor_gradient(agent, agent.actor, batch.observations, noise)
    return [x for x in found if x is not None]


def by_autograd(core, agent, batch, noise):
    critic, states, actor = (
        x.clone().requires_grad_() for x in (agent.critic, batch.observations, agent.actor)
    )
    loss = core.critic_loss(agent, critic, batch._replace(observations=states), noise)
    found = torch.autograd.grad(loss.sum(), (critic, states))
    loss, log_prob = core.actor_loss(agent, actor, batch.observations, noise)
    return [x for x in (*found, *torch.autograd.grad(loss.sum(), actor), log_prob) if x is not None]


def assert_right(core, *given, tolerance=3e-5):
    for found, wanted in zip(
        gradients(core, *given), by_autograd(core, *doubled(given)), strict=True
    ):
        scale = wanted.abs().max().item()
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=tolerance * scale)


@pytest.fixture
def only_compiled(monkeypatch):
    monkeypatch.delattr(ActionValues, "linearize")


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("case", CASES)
def test_the_kernels(case, only_compiled):
    for members, samples in [(2, 150), (1, 64), (1, 1100)]:
        assert_right(*make(members, samples, **CASES[case]))


@pytest.mark.parametrize("options", [*CASES.values(), {"spread": "learned"}, {"spread": "fixed"}])
def test_the_closed_forms(options):
    core, *given = make(**options)
    assert_right(core, *doubled(given), tolerance=1e-12)


@pytest.mark.parametrize("double", [False, True])
def test_saturated_actions_bounded_spreads_and_tied_critics(double):
    core, agent, batch, noise = make()
    actor, first = agent.actor.clone(), agent.critic.chunk(2, 1)[0]
    actor[:, -2 * COLUMNS :] = torch.tensor([30.0, 0, 0, 0, -12, 4])
    given = agent._replace(actor=actor, critic=first.repeat(1, 2)), batch, noise / 30
    assert_right(core, *(doubled(given) if double else given))


def test_bits_depend_on_neither_threads_nor_members(only_compiled):
    (core, agent, batch, noise), before = make(3, 1100), torch.get_num_threads()
    last = partial(tree_map_only, torch.Tensor, lambda x: x[-1:])
    try:
        torch.set_num_threads(1)
        expected = last(gradients(core, agent, batch, noise))
        torch.set_num_threads(3)
        found = gradients(core, *last((agent, batch)), noise)
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("spoiled", ["actor", "target_critic", "critic"])
def test_nan_is_passed_on(spoiled, only_compiled):
    core, agent, *others = make()
    getattr(agent, spoiled)[1, -1] = torch.nan
    for_critics = gradients(core, agent, *others)[0]
    assert for_critics.isnan().any(1).tolist() == [False, True]


def test_a_kernel_stays_inside_its_scratch_space_and_needs_nothing_in_it(monkeypatch):
    blocks = []

    def scratch(floats):
        blocks.append((torch.full((2 * floats,), torch.nan), floats))
        return blocks[-1][0].data_ptr()

    monkeypatch.setattr(memory, "scratch", scratch)
    assert_right(*make())
    assert blocks
    assert all(block[floats:].isnan().all() for block, floats in blocks)


def test_a_part_of_one_s_own_is_not_taken_for_a_built_in_one():
    class Doubled(ExpectedReturns):
        def loss(self, values, targets):
            return 2 * super().loss(values, targets)

        def slope(self, values, targets):
            return 2 * super().slope(values, targets)

    assert_right(*make(returns=Doubled()))


def test_a_subclass_s_targets_are_used():
    class Shifted(ActorCritic):
        def targets(self, *given):
            return super().targets(*given) + 1

    core, *given = make()
    assert_right(Shifted(**vars(core)), *given)


def test_a_batch_of_another_type_does_not_reach_the_kernels():
    core, agent, batch, noise = make()
    assert_right(core, agent, batch._replace(terminated=batch.terminated.byte()), noise)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("lanes", [16, 4])
def test_other_vector_widths(monkeypatch, lanes, only_compiled):
    target = replace(Target.host(), lanes=lanes, registers=32 if lanes == 16 else 16)
    monkeypatch.setattr(agent_launch, "run", partial(agent_launch.run, target=target))
    assert_right(*make())
