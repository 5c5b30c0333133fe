"""L-BFGS against known minimisers."""

import torch

import frozen
from frozen import assert_close, tensor
from metarl.steps.lbfgs import lbfgs

STARTS = tensor([[-1.2, 1], [2, -1], [0, 3], [1, 1]])


def minimise(function, start, iterations, first_length=0.1):
    def with_gradient(params):
        return function(params), torch.func.grad(lambda x: function(x).sum())(params)

    return lbfgs(with_gradient, start, iterations, first_length)


def rosenbrock(params):
    x, y = params.T
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


def test_it_follows_rosenbrock_s_valley_from_every_start():
    assert_close(minimise(rosenbrock, STARTS, 100), torch.ones(4, 2), 1e-5)


def test_it_solves_an_ill_conditioned_quadratic_in_few_iterations():
    bends, centre = tensor([1, 10, 100, 1000]), frozen.normal(1, 4)
    found = minimise(lambda x: (x - centre).square() @ bends, torch.zeros_like(centre), 30)
    assert_close(found, centre, 1e-6)


def test_the_first_move_is_downhill_and_of_the_given_length():
    moved = minimise(lambda x: x @ tensor([300, -400]), STARTS, 1, first_length=0.5)
    assert_close(moved, STARTS + tensor([-0.3, 0.4]))


def test_members_move_as_they_would_alone():
    alone = [minimise(rosenbrock, start[None], 12) for start in STARTS]
    assert_close(minimise(rosenbrock, STARTS, 12), torch.cat(alone))


def test_it_backs_away_from_where_the_function_is_not_finite():
    found = minimise(lambda x: (x - x.log()).sum(1), tensor([[3.0]]), 25, first_length=50)
    assert_close(found, [[1]], 1e-6)


def test_a_first_move_that_is_far_too_short_still_teaches_it_the_scale():
    def bowl(params):
        return 1e4 * params.square() @ tensor([1, 1.1, 0.9])

    start = tensor([[1, 2, 3]])
    assert minimise(bowl, start, 4, first_length=1e-3).norm() < 1e-3
