"""Ways of computing a meta-problem that must not change it: chunks, and the tuned kernels."""

import pytest
import torch
from gymnasium import spaces

import frozen
from frozen import Drift, assert_close
from metarl.nets import in_runs, tuned
from metarl.nets.mlp import MLP
from metarl.steps.chunks import chunked


def everything(problem, theta, fraction=1.0):
    moved = theta + 0.02 * frozen.normal(*theta.shape).to(theta)
    result = problem.evaluate(moved)
    vector = frozen.normal(*theta.shape, seed=1).to(theta)
    return dict(result.metrics) | {
        "loss": result.loss,
        "kl": result.kl,
        "gradient": problem.gradient(moved, theta.new_tensor([2.0]))[1],
        "curvature": problem.curvature(theta, fraction, frozen.rng())(vector),
    }


@pytest.mark.parametrize(
    "settings",
    [{}, {"inner.first_order": True}, {"inner.estimator": "e_maml"}, {"outer.kl_on": "initial"}],
    ids=str,
)
def test_uneven_chunks_of_tasks_equal_the_whole(settings):
    problem, theta = frozen.meta_problem(settings={"batch.tasks": 5, "inner.steps": 2} | settings)
    parts = chunked(problem, limit=2 * problem.samples // 5)
    assert parts is not problem
    torch.testing.assert_close(everything(parts, theta), everything(problem, theta))


@pytest.mark.parametrize("algorithm", ["maml-trpo", "maml-npo", "promp", "e-maml", "reptile"])
def test_the_chunk_setting_does_not_change_an_iteration(algorithm):
    settings = {"outer.damping": 0.1, "outer.lbfgs_iterations": 3}
    whole, parts = (frozen.learner(algorithm, settings | {"batch.chunk": n}) for n in (9999, 50))
    start = whole.params
    whole.iterate()
    parts.iterate()
    assert not torch.equal(whole.params, start)
    assert_close(parts.params, whole.params, 1e-7)


@pytest.mark.parametrize(
    ("settings", "actions", "fraction"),
    [
        ({"policy.activation": "relu"}, None, 1.0),
        ({"inner.steps": 2}, None, 1.0),
        ({"inner.learn_lr": True, "batch.episodes": 40}, None, 0.1),
        ({"inner.method": "ppo-penalty", "batch.episodes": 40}, None, 0.1),
        ({"inner.estimator": "e_maml"}, spaces.Discrete(2), 1.0),
    ],
    ids=["relu", "two-steps", "sampled-rates", "sampled-penalty", "categorical"],
)
def test_the_tuned_kernels_equal_plain_autograd(monkeypatch, settings, actions, fraction):
    calls, call = [], tuned.call
    monkeypatch.setattr(tuned, "call", lambda *given: calls.append(given) or call(*given))
    results = {}
    for use in (False, True):
        own = settings | {"policy.tuned": use, "policy.hidden": [8, 8]}
        problem, theta = frozen.meta_problem("maml", own, Drift(actions), double=False)
        results[use] = everything(problem, theta, fraction)
        assert bool(calls) == use
    torch.testing.assert_close(results[True], results[False], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("fraction", [1.0, 0.3])
@pytest.mark.parametrize("evaluated", ["there", "elsewhere", "never"])
def test_symmetric_steps_give_the_general_curvature(monkeypatch, fraction, evaluated):
    problem, theta = frozen.meta_problem(settings={"inner.steps": 2, "batch.episodes": 40})
    vector = frozen.normal(*theta.shape, seed=1)
    assert problem.inner.symmetric
    if evaluated != "never":
        problem.evaluate(theta if evaluated == "there" else theta + 0.1)
    found = problem.curvature(theta, fraction, frozen.rng())(vector)
    monkeypatch.setattr(type(problem.inner), "symmetric", False)
    assert_close(found, problem.curvature(theta, fraction, frozen.rng())(vector))


@pytest.mark.parametrize("encoder", ["none", "bias-transformation"])
def test_runs_of_members_equal_all_at_once(monkeypatch, encoder):
    problem, theta = frozen.meta_problem(settings={"batch.tasks": 5, "policy.encoder": encoder})
    expected = everything(problem, theta)
    monkeypatch.setattr(in_runs, "RUN_SAMPLES", 2 * problem.query.rollouts.mask[0].numel())
    torch.testing.assert_close(everything(problem, theta), expected)


def test_the_layers_after_an_encoder_stay_on_the_tuned_path(monkeypatch):
    results = {}
    for use in (False, True):
        own = {"policy": {"tuned": use, "hidden": [8], "encoder": "bias-transformation"}}
        problem, theta = frozen.meta_problem("maml", own, double=False)
        if use:
            monkeypatch.setattr(MLP, "plain", lambda *_: pytest.fail("plain autograd ran"))
        results[use] = everything(problem, theta)
    torch.testing.assert_close(results[True], results[False], rtol=1e-3, atol=1e-4)
