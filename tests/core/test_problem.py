"""What every problem and step gets from the core."""

import torch

import frozen
from frozen import assert_close, tensor
from metarl.core.problem import Scores, report


def test_each_member_s_gradient_has_its_own_penalty_even_with_autograd_off():
    problem = frozen.Quadratic(tensor([[1, 2], [3, 4]]), torch.eye(2).double().expand(2, 2, 2))
    with torch.no_grad():
        result, gradient = problem.gradient(tensor([[1, 0], [0, 1]]), penalty=tensor([10, 100]))
    assert_close(gradient, [[11, 2], [3, 104]])
    assert_close(result.loss, [1, 4])


def test_a_report_has_means_and_extremes_over_members():
    metrics = dict.fromkeys(["x", "x_min", "x_max"], tensor([1, 5]))
    before, after = Scores(tensor([2, 4]), tensor([0, 1])), (tensor([1, 2]), tensor([3, 5]))
    assert report(before, Scores(*after, metrics)) == {
        "loss/before": 3,
        "loss/after": 1.5,
        "kl/before": 0.5,
        "kl/after": 4,
        "x": 3,
        "x_min": 1,
        "x_max": 5,
    }
