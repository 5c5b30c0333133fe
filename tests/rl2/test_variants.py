"""RL2 with a hypernetwork, and as its paper has it."""

import torch

import frozen
import tiny
from frozen import assert_close
from metarl.methods.resolve import resolve
from metarl.methods.rl2.hypernetwork import Hypernetwork
from metarl.nets.mlp import MLP

HYPER = Hypernetwork((7, 5, 2), "tanh", remembered=4, embedding=3)
GENERATED, INPUTS = MLP((3, 5, 2), "tanh"), frozen.normal(1, 6, 7)
SMALL = {"batch": {"tasks": 6, "episodes": 2}, "policy": {"memory": 8, "head_gain": 1.0}}


def test_each_step_has_the_weights_that_its_memory_maps_to():
    params = frozen.normal(1, HYPER.size, seed=1)
    sizes = [torch.Size(shape).numel() for shape in HYPER.layout.values()]
    weight, bias, *layers = params[0].split(sizes)
    # Row k of `maps` is G_k, after theta.
    shapes = [(3, 4, 5), (1, 4, 5), (5, 4, 2), (1, 4, 2)]
    maps = torch.cat(
        [x.view(s).transpose(0, 1).flatten(1) for x, s in zip(layers, shapes, strict=True)], 1
    )
    rows = maps[0] + (INPUTS[0, :, :4] @ weight.view(4, 3) + bias) @ maps[1:]
    assert_close(HYPER(params, INPUTS)[0], GENERATED(rows, INPUTS[0, :, None, 4:])[:, 0])


def test_it_starts_as_an_ordinary_policy_whatever_it_remembers():
    rng = frozen.rng()
    MLP((4, 3), "relu").init(rng)  # the projection is drawn first
    expected = GENERATED(GENERATED.init(rng, 0.1)[None].double(), INPUTS[..., 4:])
    assert_close(HYPER(HYPER.init(frozen.rng(), 0.1)[None].double(), INPUTS), expected)


def test_the_joint_loss_sees_the_policy_that_acted():
    joint = {"baseline": {"kind": "head", "joint": True}}
    trial = tiny.Trial("hyper-rl2", tiny.Drift, SMALL, joint).train(3)
    assert abs(trial.metrics[-1]["kl/before"]) < 1e-6 < trial.metrics[-1]["kl/after"]


def test_plain_rl2_has_the_paper_s_settings_and_none_of_our_additions():
    s = resolve("rl2-plain", "bandit")
    assert (s.policy.memory, s.policy.hidden, s.outer.method) == (256, (), "trpo")
    assert (s.outer.max_kl, s.outer.gae_lambda, s.advantage.discount) == (0.01, 0.3, 0.99)
    learner = tiny.Trial("rl2-plain", "bandit", SMALL).learner
    assert (learner.policy.cell.inputs, learner.policy.cell.span) == (1 + 2 + 5, 0)
    assert not learner.policy.bypass


def test_its_baseline_reads_each_trial_in_order():
    learner = tiny.Trial("rl2-plain", tiny.Drift, SMALL, {"baseline.kind": "network"}).learner
    value, trials = learner.critic[0], learner.collect_batch(learner.params)[0].pooled()
    changed = trials.observations.clone()
    changed[0, 0, 1] += 1
    before, after = (
        value(learner.params, trials.replace(observations=x))[0]
        for x in (trials.observations, changed)
    )
    assert (before != after)[0, 0, :4].tolist() == [False, True, True, True]
    assert before[0, 1:].equal(after[0, 1:])
    fit = value.regression(
        learner.params, trials.replace(returns=before), value.own(learner.params)
    )
    assert fit.evaluate(value.own(learner.params)).loss < 1e-12


def test_plain_rl2_s_network_settings_are_not_called_idle(caplog):
    chosen = {"policy": {"hidden": [7], "memory": 5, "std": 0.5}, "baseline.kind": "linear"}
    tiny.start(resolve("rl2-plain", "navigation", overrides=chosen), "navigation")
    assert "no effect" not in caplog.text
