"""Conjugate gradients and the matrix products that they are given."""

import torch

import frozen
from frozen import assert_close, tensor
from metarl.steps.conjugate_gradient import conjugate_gradient
from metarl.steps.linear_maps import hessian, pullback, pushforward

MATRICES = frozen.positive_definite(3, 6) * tensor([1, 1e4, 1e-4]).view(3, 1, 1)
TARGETS = frozen.normal(3, 6, seed=1) * tensor([1e-6, 1, 1e3]).view(3, 1)


def times(matrices):
    return lambda vectors: torch.einsum("mij,mj->mi", matrices, vectors)


def test_it_solves_each_member_s_system_whatever_its_scale():
    solution, _ = conjugate_gradient(times(MATRICES), TARGETS, 10)
    assert_close(solution / torch.linalg.solve(MATRICES, TARGETS), torch.ones(3, 6), 1e-6)


def test_an_unfinished_solve_is_each_member_s_best_in_its_krylov_space():
    solution, product = conjugate_gradient(times(MATRICES), TARGETS, 2)
    assert_close(product, times(MATRICES)(solution))
    for matrix, target, actual in zip(MATRICES, TARGETS, solution, strict=True):
        basis = torch.linalg.qr(torch.stack([target, matrix @ target], 1)).Q
        best = basis @ torch.linalg.solve(basis.T @ matrix @ basis, basis.T @ target)
        assert_close(actual / best, torch.ones(6), 1e-7)


def test_it_stops_asking_for_products_once_solved():
    asked = []
    solution, _ = conjugate_gradient(lambda v: asked.append(v) or 3 * v, TARGETS, 10)
    assert len(asked) == 1
    assert_close(solution, TARGETS / 3)


def test_a_member_without_a_solution_stops_finite_and_spares_the_others():
    matrices = torch.diag_embed(tensor([[1, 4], [1, 4], [-1, -4], [0, 0], [4, -1]]))
    targets = tensor([[1, 1], [0, 0], [1, 1], [1, 1], [1, 1]])
    solution, _ = conjugate_gradient(times(matrices), targets, 10)
    assert_close(solution, [[1, 0.25], [0, 0], [0, 0], [0, 0], [2 / 3, 2 / 3]])


def test_jacobian_products_can_be_applied_again_and_again():
    matrix, inputs = frozen.normal(3, 3), frozen.normal(1, 3, seed=1).requires_grad_()
    outputs, jacobian = inputs.square() @ matrix.T, 2 * matrix * inputs
    assert_close(frozen.matrix(pushforward(outputs, inputs), inputs)[0], jacobian)
    assert_close(frozen.matrix(pullback(outputs, inputs), inputs)[0], jacobian.T)


def test_each_member_has_its_own_hessian():
    params = frozen.normal(2, 3)
    product = hessian(lambda x: (x**3).sum(1), params)
    assert_close(frozen.matrix(product, params), torch.diag_embed(6 * params))
