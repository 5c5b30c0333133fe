"""A problem in chunks is the same problem."""

import pytest
import torch

import frozen
from frozen import assert_close
from metarl.algorithms.problems import PolicyProblem
from metarl.losses.surrogates import clipped_surrogate
from metarl.steps.chunks import InChunks, chunked, split
from metarl.steps.epochs import Epochs
from metarl.steps.penalty_lbfgs import PenaltyLBFGS
from metarl.steps.trust_region import TrustRegion

POLICY, PARAMS, ROLLOUTS = frozen.on_policy([[5, 1, 4, 5, 2, 3, 5], [1, 1, 2, 1, 5, 1, 1]])
ROWS = PolicyProblem(ROLLOUTS, POLICY, clipped_surrogate)
STEPS = PolicyProblem(ROLLOUTS.packed(), POLICY, clipped_surrogate)


@pytest.mark.parametrize(
    ("limit", "sizes"), [(70, [7]), (69, [4, 3]), (30, [3, 2, 2]), (9, [1] * 7)]
)
def test_runs_cover_every_unit_in_order_within_the_limit(limit, sizes):
    runs = split(7, 70, limit, "cpu")
    assert [len(run) for run in runs] == sizes
    assert torch.cat(runs).tolist() == list(range(7))


@pytest.mark.parametrize("limit", [1, 16, 30])
@pytest.mark.parametrize("whole", [ROWS, STEPS], ids=["rows", "steps"])
def test_values_gradients_and_curvature_equal_the_whole_s_with_uneven_masks(whole, limit):
    def everything(problem):
        moved = PARAMS + 0.2 * frozen.normal(*PARAMS.shape)
        penalised, gradient = problem.gradient(moved, frozen.tensor([0.5, 2]))
        values = [(r.loss, r.kl, r.metrics) for r in (problem.evaluate(moved), penalised)]
        return values, gradient, problem.curvature(PARAMS, 1.0, frozen.rng())(moved)

    torch.testing.assert_close(everything(chunked(whole, limit)), everything(whole))


@pytest.mark.parametrize(
    "step",
    [TrustRegion(damping=0.1), PenaltyLBFGS(iterations=3), Epochs(0.1, 2, 2)],
    ids=["trpo", "npo", "adam"],
)
def test_a_step_is_unchanged_and_no_pass_exceeds_the_limit(step):
    sizes = []

    def objective(pi, rollouts):
        sizes.append(rollouts.mask.numel())
        return clipped_surrogate(pi, rollouts)

    watched = PolicyProblem(ROLLOUTS, POLICY, objective)
    update = InChunks(step, 30)(watched, PARAMS, {}, frozen.rng())
    assert max(sizes) <= 30
    assert_close(update.params, step(ROWS, PARAMS, {}, frozen.rng()).params, 1e-6)


def test_sampled_curvature_is_one_fixed_matrix_even_where_graphs_are_rebuilt():
    policy, params, rollouts = frozen.on_policy([[5] * 240])
    problem = chunked(PolicyProblem(rollouts.packed(), policy, clipped_surrogate), 300)
    product = problem.curvature(params, 0.5, frozen.rng())
    assert torch.equal(product(params), product(params))
    error = product(params) - problem.curvature(params, 1.0, frozen.rng())(params)
    assert 0 < error.norm() < 0.2 * product(params).norm()
