"""A joint problem's gradient, which treats the value network apart, against autograd on all."""

import pytest
import torch

import frozen
import tiny
from metarl.core.problem import Problem

JOINT = {"baseline": {"kind": "network", "joint": True, "hidden": [5]}, "policy.hidden": [6]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baseline": {"weight_decay": 0.1, "coefficient": 3.0}, "outer.entropy": 0.1},
        {"policy.tuned": False, "batch.per_task": True},
        {"policy.encoder": "bias-transformation"},
    ],
)
def test_it_is_the_gradient_of_the_loss(options):
    batch = {"batch": {"tasks": 3, "episodes": 2, "segment": 0}}
    learner = tiny.Trial("ppo", tiny.Countdown, JOINT, batch, options).learner
    raw = learner.collect_batch(learner.params)[0].pooled(len(learner.params))
    assert not raw.mask.all()
    problem = learner.problem(learner.advantages(learner.params, raw).rollouts)
    params = learner.params + 0.1 * frozen.normal(*learner.params.shape).float()
    penalty = torch.full((len(params),), 2.0)
    found, expected = (
        (result.loss, result.kl, dict(result.metrics), gradient)
        for result, gradient in (
            problem.gradient(params, penalty),
            Problem.gradient(problem, params, penalty),
        )
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
