"""Acting on arrays, and overlapping the policy with the simulator, change no episode."""

import threading

import pytest
import torch

import frozen
import tiny
from metarl.algorithms.preprocess import Preprocess
from metarl.core.seeds import Seed
from metarl.nets.actors import PolicyActor
from metarl.nets.heads import GaussianHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.normalizer import Moments
from metarl_envs.simulation import Simulation

SEEN = Moments.empty(3).including(3 * frozen.normal(9, 3) + 1)
SMALL = {"batch": {"tasks": 5, "episodes": 2, "horizon": 30}, "policy.hidden": [8]}


class Still(PolicyActor):
    def __call__(self, *given):
        decision = super().__call__(*given)
        return decision._replace(actions=0 * decision.actions)


def actor(members=2, spread="learned", normalize=(), kind=PolicyActor):
    head = GaussianHead(2, spread, 0.5)
    policy = NetworkPolicy(MLP((3, 8, head.inputs), "tanh"), head)
    return kind(policy, frozen.normal(members, policy.size).float(), *normalize)


@pytest.mark.parametrize(("members", "tasks", "episodes"), [(1, 1, 1), (2, 2, 1), (2, 6, 50)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"spread": "fixed", "normalize": [Preprocess().normalize]},
        {"normalize": [Preprocess(SEEN, 0.5).normalize]},
        {"normalize": [Preprocess(SEEN, 0.5, unnormalized=torch.arange(3) == 1).normalize]},
    ],
)
def test_on_arrays_gives_the_same_bits_in_new_arrays(members, tasks, episodes, options):
    usual = actor(members, **options)
    quick = usual.on_arrays(tasks, episodes)
    steps = [(3 * frozen.normal(tasks, episodes, 5, seed=k)).float().split(3, 2) for k in (1, 2)]
    found = [quick(observations.numpy(), noise.numpy()) for observations, noise in steps]
    for arrays, step in zip(found, steps, strict=True):
        assert all(map(torch.equal, map(torch.from_numpy, arrays), usual(*step, None)))


@pytest.mark.parametrize(
    "options", [{"spread": "state"}, {"normalize": [torch.tanh]}, {"kind": Still}, {"members": 3}]
)
def test_other_actors_have_no_such_form(options):
    assert actor(**options).on_arrays(2, 4) is None


def episodes(algorithm, tasks, overlap, kind=PolicyActor):
    learner = tiny.Trial(algorithm, tasks, SMALL, {"simulator.overlap": overlap}).learner
    drawn = learner.sampler.driver.sample_tasks(5, Seed(1))
    params = learner.params + 0.1 * frozen.normal(5, learner.params.size(1)).float()
    count = 1 if algorithm == "rl2" else 2
    return learner.sampler.collect(kind(learner.policy, params), drawn, Seed(2).split(5), count)


@pytest.mark.parametrize(
    ("algorithm", "tasks"),
    [("maml-trpo", "hopper-params"), ("maml-trpo", "ant-goal"), ("rl2", "cheetah-velocity")],
)
def test_overlapped_episodes_are_the_same_and_are_simulated_on_another_thread(
    algorithm, tasks, monkeypatch
):
    usual, step, threads = episodes(algorithm, tasks, False), Simulation.step, set()

    def noted(*given):
        threads.add(threading.current_thread())
        return step(*given)

    monkeypatch.setattr(Simulation, "step", noted)
    overlapped = episodes(algorithm, tasks, True)
    assert threads - {threading.current_thread()}
    torch.testing.assert_close(vars(overlapped), vars(usual), rtol=0, atol=1e-6)


def test_an_actor_s_subclass_acts_in_both_halves():
    assert not episodes("maml-trpo", "cheetah-velocity", True, Still).actions.any()


def test_a_family_that_cannot_overlap_says_so():
    with pytest.warns(UserWarning, match="simulator.overlap has no effect"):
        episodes("maml-trpo", "navigation", True)
