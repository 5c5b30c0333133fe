"""The GRU's kernels against plain autograd in float64."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import grad

from metarl.nets import tuned
from metarl.nets.recurrent import GRU
from metarl.nets.tuned import autograd, gru_launch, memory
from metarl.nets.tuned.codegen import Target

SMALL, ODD = GRU(2, 8), GRU(11, 29)


def arguments(cell, members=2, rows=5, steps=7, seed=0):
    normal = partial(torch.randn, generator=torch.Generator().manual_seed(seed))
    params, inputs = 0.3 * normal(members, cell.size), normal(members, rows, steps, cell.inputs)
    state, starts = normal(members, rows, cell.units), normal(members, rows, steps) > 1.3
    u = normal(members, rows, steps, cell.units)
    return params, inputs, state, starts, u, normal(params.shape), normal(inputs.shape)


def derivatives(cell, params, inputs, state, starts, u, v, dx, with_inputs=True, third=False):
    """Return the outputs, a loss's gradient, its Hessian along (v, dx) both ways round, and J v."""
    both = (params.clone().requires_grad_(), inputs.clone().requires_grad_(with_inputs))
    point, along = both[: 1 + with_inputs], (v, dx)[: 1 + with_inputs]
    outputs = cell.unroll(*both, state, starts)
    first = grad((u * outputs).sin().sum(), point, create_graph=True)
    probes = [torch.zeros_like(x, requires_grad=True) for x in point]
    linear = grad(first, point, probes, create_graph=True)
    found = [outputs, *first, *grad(linear, probes, along, retain_graph=True)]
    found += grad(first, point, along, retain_graph=True)
    found += (second := grad(first, point, along, create_graph=True))
    probe = torch.zeros_like(outputs, requires_grad=True)
    found += grad(grad(outputs, point, probe, create_graph=True), probe, along)
    return [*found, *(grad(second, point, along) if third else ())]


def assert_matches_oracle(cell, tensors, **options):
    doubles = [x.double() if x.is_floating_point() else x for x in tensors]
    expected = derivatives(replace(cell, tuned=False), *doubles, **options)
    for found, wanted in zip(derivatives(cell, *tensors, **options), expected, strict=True):
        torch.testing.assert_close(
            found.double(), wanted, rtol=0, atol=5e-5 * wanted.abs().max().item()
        )


shapes = {
    "members": st.integers(1, 3),
    "rows": st.sampled_from([1, 2, 3, 4, 5, 33, 65, 150]),
    "steps": st.sampled_from([1, 2, 16, 17, 70]),
}


@pytest.mark.parametrize(("cell", "with_inputs"), [(SMALL, False), (ODD, True)])
@settings(max_examples=14, derandomize=True, deadline=None, database=None)
@given(**shapes)
def test_two_derivatives_match_plain_autograd(cell, with_inputs, members, rows, steps):
    assert_matches_oracle(cell, arguments(cell, members, rows, steps), with_inputs=with_inputs)


@pytest.mark.exhaustive
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.builds(GRU, st.integers(1, 40), st.integers(1, 70)),
    st.booleans(),
    st.tuples(*shapes.values()),
)
def test_many_shapes_match_plain_autograd(cell, with_inputs, shape):
    params, *others = arguments(cell, *shape)
    assert_matches_oracle(cell, (params / 2, *others), with_inputs=with_inputs)


@pytest.mark.parametrize(("cell", "with_inputs"), [(SMALL, False), (ODD, True)])
def test_a_relayed_hessian_product_needs_nothing_in_its_memory(monkeypatch, cell, with_inputs):
    monkeypatch.setattr(autograd, "RELAYED_WORK", 1)
    monkeypatch.setattr(memory, "large", lambda *shape: torch.full(shape, torch.nan))
    assert_matches_oracle(cell, arguments(cell, steps=20), with_inputs=with_inputs)


def test_third_derivatives_are_right():
    assert_matches_oracle(ODD, arguments(ODD), third=True)


def test_two_derivatives_never_reach_the_plain_formula(monkeypatch):
    monkeypatch.delattr(torch, "baddbmm")
    assert len(derivatives(ODD, *arguments(ODD))) == 10


def test_a_state_that_needs_a_gradient_gets_one():
    params, inputs, state, starts, u, *_ = arguments(ODD)
    found, expected = (
        grad(cell.unroll(params, inputs, state.requires_grad_(), starts), state, u)
        for cell in (ODD, replace(ODD, tuned=False))
    )
    torch.testing.assert_close(found, expected)


def test_acting_gives_the_bits_that_learning_sees():
    params, inputs, state, starts, *_ = arguments(ODD, rows=40)
    outputs = ODD.unroll(params.clone().requires_grad_(), inputs, state, starts)
    for t in range(inputs.size(2)):
        state = state * ~starts[:, :, t, None]
        assert torch.equal(ODD(params, inputs[:, 3:4, t], state[:, 3:4])[0], outputs[:, 3:4, t])
        state, _ = ODD(params, inputs[:, :, t], state)
        assert torch.equal(state, outputs[:, :, t])


def test_bits_depend_on_neither_threads_nor_members():
    def results(params, inputs, state, starts, u, v, dx):
        both = params.clone().requires_grad_(), inputs.clone().requires_grad_()
        outputs = ODD.unroll(*both, state, starts)
        pulled = grad(outputs, both, u, create_graph=True)
        return [outputs, *pulled, *grad(pulled, both, (v, dx))]

    tensors, before = arguments(ODD, members=3, rows=150, steps=20), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = results(*tensors)
        for threads, members in [(1, 1), (2, 1), (3, 3)]:
            torch.set_num_threads(threads)
            found = results(*(tensor[-members:] for tensor in tensors))
            assert all(torch.equal(a, b[-members:]) for a, b in zip(found, expected, strict=True))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("rows", [2, 65])
def test_a_kernel_stays_inside_its_scratch_space_and_needs_nothing_in_it(monkeypatch, rows):
    blocks = []

    def scratch(floats):
        blocks.append((torch.full((2 * floats,), torch.nan), floats))
        return blocks[-1][0].data_ptr()

    monkeypatch.setattr(memory, "scratch", scratch)
    assert_matches_oracle(ODD, arguments(ODD, rows=rows, steps=40))
    assert blocks
    assert all(block[floats:].isnan().all() for block, floats in blocks)


def test_nan_reaches_only_its_own_sequence():
    params, inputs, state, starts, *_ = arguments(ODD)
    inputs[1, 4, 2, 0] = torch.nan
    found, expected = (
        cell.unroll(params, inputs, state, starts) for cell in (ODD, replace(ODD, tuned=False))
    )
    assert found.isnan().any()
    assert torch.equal(found.isnan(), expected.isnan())


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("lanes", [16, 4])
def test_other_vector_widths_match_plain_autograd(monkeypatch, lanes):
    target = replace(Target.host(), lanes=lanes, registers=32 if lanes == 16 else 16)
    monkeypatch.setattr(tuned, "GruKernels", partial(gru_launch.GruKernels, target=target))
    assert_matches_oracle(ODD, arguments(ODD))
