"""DnC over the start states of one task."""

import pytest
import torch

from frozen import assert_close, learner, next_problem
from guided.trials import Sided, Trial, spy
from metarl.methods.dnc.learner import DncUpdate
from metarl_envs.navigation import Navigation

INNER = {"inner": "dnc", "outer": "trpo", "batch.episodes": 8, "dnc.contexts": 3, "dnc.epochs": 3}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("local", ["trpo", "npo", "ppo", "ppo-penalty", "vpg"])
def test_a_task_adapts_alone_as_among_others(local):
    built = learner("maml", INNER | {"dnc.local": local, "dnc.coupling": 1.0, "dnc.lr": 0.01})
    (support,), adapt = next_problem(built).supports, built.adapter.adaptation
    theta = built.params.expand(3, -1)
    together = adapt(theta, support)
    assert (together - theta).abs().amax(1).min() > 0.01
    for task in torch.arange(3).split(1):
        # Conjugate gradients magnify the rounding that differs between batch sizes.
        assert_close(adapt(theta[task], support.tasks(task)), together[task], 1e-3)

    flipped = support.advantages * torch.tensor([1, -1, -1]).view(3, 1, 1)
    among_others = adapt(theta, support.replace(advantages=flipped))
    assert (among_others == together).all(1).tolist() == [True, False, False]


@pytest.fixture
def moves(monkeypatch):
    """The arguments and results of one adaptation, with three locals for two kinds of start."""
    steps, fits = spy(monkeypatch, DncUpdate, "improve"), spy(monkeypatch, DncUpdate, "distil")
    trial = Trial("maml", Sided, INNER, batch={"episodes": 16}).train(1)
    return steps[0], fits[0], trial.learner.policy


def test_each_episode_belongs_to_the_one_local_of_its_start(moves):
    ((_, visited, group, *_), _), _, _ = moves
    belongs = visited.mask[..., 0].unflatten(0, (4, group))
    assert (belongs.sum(1) == 1).all()
    kinds = [
        len(own[real].unique(dim=0))
        for own, real in zip(visited.observations, visited.mask, strict=True)
    ]
    assert torch.tensor(kinds).view(4, 3).sort(1).values.tolist() == [[0, 1, 1]] * 4


def test_each_episode_is_labelled_by_its_own_local(moves):
    ((_, visited, *_), local), ((problem, *_), fit), policy = moves
    labels = problem.rollouts.behaviour.repeat_interleave(3, 0)
    assert_close(labels[visited.mask], policy(local.params, visited).pack()[visited.mask], 1e-6)
    assert fit.state["count"] == 3 * 2


def test_it_says_when_all_episodes_start_alike(recwarn):
    Trial("maml", Sided, INNER).train(1)
    assert not [w for w in recwarn if "one context" in str(w.message)]
    with pytest.warns(UserWarning, match="only one context"):
        Trial("maml", Navigation, INNER, batch={"horizon": 3}).train(1)


@pytest.mark.filterwarnings("ignore:Inner dnc finds only one context")
def test_episodes_that_start_alike_get_one_local(monkeypatch):
    steps = spy(monkeypatch, DncUpdate, "improve")
    Trial("maml", Navigation, INNER, batch={"horizon": 3}).train(1)
    (_, visited, group, *_), _ = steps[0]
    assert group == 1
    assert visited.mask[..., 0].all()
