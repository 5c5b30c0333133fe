"""The tuned path against plain autograd in float64."""

import multiprocessing
import platform
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad, grad

from metarl.nets import tuned
from metarl.nets.mlp import MLP
from metarl.nets.tuned import autograd, compiled, launch, memory
from metarl.nets.tuned.codegen import Target
from metarl.nets.tuned.kernels import Emitter

NAVIGATION, CHEETAH = MLP((2, 100, 100, 2), "relu"), MLP((17, 64, 64, 6), "tanh")
RELU, TANH = MLP((11, 13, 7, 5, 3), "relu"), MLP((3, 29, 6, 1), "tanh")
NETWORKS = [NAVIGATION, CHEETAH, RELU, TANH, MLP((35, 33), "tanh"), MLP((1, 1, 1), "relu")]
CRITIC, WIDE = MLP((23, 256, 256, 1), "relu"), MLP((3, 133, 37), "tanh")


@dataclass
class Case:
    """A Gaussian policy whose row of parameters is the log of the deviation, then the network."""

    mlp: MLP
    rows: torch.Tensor  # one for each member, or one for all
    inputs: torch.Tensor
    actions: torch.Tensor
    weights: torch.Tensor  # zero where a sample is masked
    vector: torch.Tensor

    def oracle(self):
        tensors = (self.rows, self.inputs, self.actions, self.weights, self.vector)
        return type(self)(replace(self.mlp, tuned=False), *(tensor.double() for tensor in tensors))

    def theta(self):
        return self.rows.clone().requires_grad_().expand(len(self.inputs), -1)

    def policy(self, theta):
        return self.mlp(theta[:, 1:], self.inputs), theta[:, :1, None]

    def loss(self, theta):
        mean, log_std = self.policy(theta)
        log_prob = -(((self.actions - mean) / log_std.exp()).square() / 2 + log_std).mean(-1)
        return -(log_prob * self.weights).mean(1).sum()

    def adapt(self, theta, steps):
        for _ in range(steps):
            theta = theta - 0.05 * grad(self.loss(theta), theta, create_graph=True)[0]
        return theta


def make_case(mlp, members=2, samples=70, mask="none", shared=False, strided=False, seed=0):
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))

    rows = torch.stack([mlp.init(rng) for _ in range(1 if shared else members)])
    rows = torch.nn.functional.pad(rows, (1, 0)) + 0.05 * normal(len(rows), mlp.size + 1)
    inputs = normal(members, samples, mlp.sizes[0])
    if strided:
        rows, inputs = rows.T.contiguous().T, inputs.mT.contiguous().mT
    weights = normal(members, samples)
    if mask == "scattered":
        weights *= normal(members, samples) > 0
    elif mask == "padded":
        weights *= torch.arange(samples) < torch.from_numpy(rng.integers(0, samples, (members, 1)))
    actions, vector = normal(members, samples, mlp.sizes[-1]), normal(members, mlp.size + 1)
    return Case(mlp, rows, inputs, actions, weights, vector)


def avoid_kinks(case, steps):
    """Redraw the samples near a ReLU's kink, where rounding decides which slope is taken."""
    generator = torch.Generator().manual_seed(0)
    while case.mlp.activation == "relu":
        oracle, near = case.oracle(), torch.zeros_like(case.weights, dtype=torch.bool)
        for step in range(steps + 1):
            params = oracle.adapt(oracle.theta(), step).detach()[:, 1:]
            for end in range(2, len(case.mlp.sizes)):
                lower = MLP(case.mlp.sizes[:end], "relu", tuned=False)
                near |= lower(params[:, : lower.size], oracle.inputs).abs().amin(-1) < 1e-6
        if not near.any():
            return
        case.inputs[near] = torch.randn(case.inputs[near].shape, generator=generator)


def acting(case, steps):
    with torch.no_grad():
        return [case.policy(case.theta())[0]]


def meta_gradient(case, steps):
    theta = case.theta()
    phi = case.adapt(theta, steps)
    return [phi, *grad(case.loss(phi), theta)]


def fisher_factors(case, steps):
    theta = case.theta()
    phi = case.adapt(theta, steps)
    u = torch.zeros_like(phi, requires_grad=True)
    (pulled,) = grad(phi, theta, u, create_graph=True)
    p = phi.detach().requires_grad_()
    mean, log_std = case.policy(p)
    spread = (2 * log_std.detach()).exp() + (mean - mean.detach()).square()
    kl = (log_std + spread / (2 * (2 * log_std).exp())).mean((1, 2)).sum()
    (kl_grad,) = grad(kl, p, create_graph=True)
    results = []
    for vector in (case.vector, case.vector.flip(1)):
        results += grad(pulled, u, vector, retain_graph=True)
        results += grad(kl_grad, p, results[-1], retain_graph=True)
        results += grad(phi, theta, results[-1], retain_graph=True)
    return results


def higher_derivatives(case, steps):
    theta = case.theta()
    results = [*grad(case.loss(case.adapt(theta, steps)), theta, create_graph=True)]
    for _ in range(2):
        results += grad(results[-1], theta, case.vector, create_graph=True)
    return results


def through_inputs(case, steps):
    """A frozen network, as a critic is in an actor's loss; then with a penalty on its slope."""
    case = replace(case, inputs=case.inputs.clone().requires_grad_())
    theta = case.theta().detach()
    results = [*grad(case.loss(theta), case.inputs)]
    results += grad(case.loss(theta), case.inputs, create_graph=True)
    for _ in range(steps):
        results += grad(results[-1], case.inputs, case.inputs.cos(), create_graph=True)
    return results


def through_both(case, steps):
    case = replace(case, inputs=case.inputs.clone().requires_grad_())
    both = case.theta(), case.inputs
    results = [*grad(case.loss(both[0]), both)]
    results += grad(case.loss(both[0]), both, create_graph=True)
    for _ in range(steps):
        results += grad(results[-2:], both, (case.vector, case.inputs.cos()), create_graph=True)
    return results


class OnTrunk(Case):
    """The inputs depend on the parameters, as they do after a recurrent cell."""

    def policy(self, theta):
        log_std = theta[:, :1, None]
        return self.mlp(theta[:, 1:], self.inputs * log_std.exp()), log_std


def assert_matches_oracle(pattern, case, steps=1):
    avoid_kinks(case, steps)
    for found, expected in zip(pattern(case, steps), pattern(case.oracle(), steps), strict=True):
        scale = max(expected.abs().max().item(), 0.01)
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=5e-5 * scale)


any_count = st.sampled_from([1, 32, 33, 128, 129, 1025]) | st.integers(1, 1300)


def cases(networks, samples=any_count):
    return st.builds(
        make_case,
        mlp=networks,
        members=st.integers(1, 3),
        samples=samples,
        mask=st.sampled_from(["none", "scattered", "padded"]),
        shared=st.booleans(),
        strided=st.booleans(),
        seed=st.integers(0, 1000),
    )


any_network = st.builds(
    MLP,
    sizes=st.lists(st.integers(1, 70) | st.integers(120, 200), min_size=2, max_size=5).map(tuple),
    activation=st.sampled_from(["relu", "tanh"]),
)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("pattern", [acting, meta_gradient, fisher_factors])
@examples(22)
@given(case=cases(st.sampled_from(NETWORKS)), steps=st.integers(0, 2))
def test_patterns_match_plain_autograd(pattern, case, steps):
    assert_matches_oracle(pattern, case, steps)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("pattern", [through_inputs, through_both])
@examples(12)
@given(case=cases(st.sampled_from(NETWORKS)), steps=st.integers(0, 2))
def test_input_gradients_match_plain_autograd(pattern, case, steps):
    assert_matches_oracle(pattern, case, steps)


@pytest.mark.parametrize("pattern", [meta_gradient, fisher_factors])
@examples(8)
@given(case=cases(st.sampled_from([CHEETAH, TANH, NETWORKS[4]])), steps=st.integers(0, 2))
def test_a_network_on_a_trunk_matches_plain_autograd(pattern, case, steps):
    assert_matches_oracle(pattern, OnTrunk(**vars(case)), steps)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("pattern", [acting, through_inputs, through_both])
@examples(8)
@given(case=cases(st.sampled_from([CRITIC, WIDE]), st.integers(1, 300)))
def test_wide_networks_match_plain_autograd(pattern, case):
    assert_matches_oracle(pattern, case)


@examples(4)
@given(case=cases(any_network))
def test_any_shape_matches_plain_autograd(case):
    assert_matches_oracle(fisher_factors, case)


@pytest.mark.exhaustive
@examples(40)
@given(case=cases(any_network), steps=st.integers(0, 2))
def test_many_shapes_match_plain_autograd(case, steps):
    for pattern in (acting, meta_gradient, fisher_factors, through_inputs, through_both):
        assert_matches_oracle(pattern, case, steps)


@pytest.mark.parametrize("mlp", [RELU, TANH, NETWORKS[4]])
@pytest.mark.parametrize("steps", [0, 1])
def test_third_and_fourth_derivatives_are_right(mlp, steps):
    assert_matches_oracle(higher_derivatives, make_case(mlp), steps)


def test_third_and_fourth_derivatives_are_right_on_a_trunk():
    assert_matches_oracle(higher_derivatives, OnTrunk(**vars(make_case(TANH))))


def behind_a_fixed_trunk(case, steps):
    """The inputs need a gradient, and the inner step takes none in them."""
    case = replace(case, inputs=case.inputs.clone().requires_grad_())
    theta = case.theta()
    return grad(case.loss(case.adapt(theta, steps)), (theta, case.inputs))


def two_gradients_of_one_pass(case, steps):
    theta = case.theta()
    mean, _ = case.policy(theta)
    first, second = (
        grad(f(mean).mean(), theta, create_graph=True)[0] for f in (torch.sin, torch.exp)
    )
    scalar = (first * second * case.vector).sum() + mean.square().mean()
    return [*grad(scalar, theta, retain_graph=True), *grad(second, theta, case.vector)]


@pytest.mark.parametrize("mlp", [RELU, TANH])
@pytest.mark.parametrize(
    "pattern", [meta_gradient, behind_a_fixed_trunk, two_gradients_of_one_pass]
)
def test_a_relayed_hessian_product_needs_nothing_in_its_memory(monkeypatch, mlp, pattern):
    monkeypatch.setattr(autograd, "RELAYED_WORK", 1)
    monkeypatch.setattr(memory, "large", lambda *shape: torch.full(shape, torch.nan))
    case = make_case(mlp, samples=150)
    assert_matches_oracle(pattern, case, steps=2)
    if mlp is TANH:
        assert_matches_oracle(pattern, OnTrunk(**vars(case)), steps=2)


def test_a_relayed_hessian_product_has_one_backward_pass(monkeypatch):
    params, inputs, _, v = arguments(NAVIGATION, samples=300)
    outputs = NAVIGATION(params.requires_grad_(), inputs)
    (gradient,) = grad(outputs.square().sum(), params, create_graph=True)
    monkeypatch.delattr(launch.Kernels, "pullback")
    assert grad(gradient, params, v)[0].any()


def test_the_algorithms_patterns_never_reach_the_plain_formula(monkeypatch):
    monkeypatch.delattr(torch, "baddbmm")
    for pattern in (acting, meta_gradient, fisher_factors):
        pattern(make_case(TANH), steps=2)
        pattern(OnTrunk(**vars(make_case(TANH))), steps=2)
    for pattern in (through_inputs, through_both):
        pattern(make_case(TANH), steps=1)


def test_a_gradient_that_the_engine_does_not_need_is_not_computed(monkeypatch):
    params = TANH.init(np.random.default_rng(0))[None].requires_grad_()
    u = torch.ones(1, 5, 1, requires_grad=True)
    (pulled,) = grad(TANH(params, torch.ones(1, 5, 3)), params, u, create_graph=True)
    original, cotangents = autograd.Curvature.apply, []

    def spy(params, inputs, u, *rest):
        cotangents.append(u)
        return original(params, inputs, u, *rest)

    monkeypatch.setattr(autograd.Curvature, "apply", spy)
    grad(pulled.sum(), u)
    assert cotangents == [None]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_gradient_for_the_inputs_alone_leaves_out_the_weights(monkeypatch, frozen):
    params, inputs, u, _ = arguments(RELU)
    original, results = launch.Kernels.pullback, []

    def spy(*args):
        results.extend(original(*args))
        return tuple(results)

    monkeypatch.setattr(launch.Kernels, "pullback", spy)
    grad(RELU(params.requires_grad_(not frozen), inputs.requires_grad_()), inputs, u)
    assert [result is None for result in results] == [True, False]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_will_engine_execute_node"),
        (forward_ad, "_current_level"),
    ],
)
def test_a_torch_without_a_private_name_takes_the_plain_path(monkeypatch, module, name):
    params, inputs, _, _ = arguments(TANH)
    monkeypatch.setattr(tuned, "_has_private_names", tuned._has_private_names.__wrapped__)
    monkeypatch.delattr(module, name)
    monkeypatch.delattr(tuned, "call")
    assert torch.equal(TANH(params, inputs), TANH.plain(params, inputs))


def derivatives(mlp, params, inputs, u, v):
    """Return f, J^T u, H(u) v and J v, with no arithmetic of torch's in between."""
    params, u = params.clone().requires_grad_(), u.clone().requires_grad_()
    outputs = mlp(params, inputs)
    (pulled,) = grad(outputs, params, u, create_graph=True)
    return [result.detach() for result in (outputs, pulled, *grad(pulled, (params, u), v))]


def arguments(mlp, **options):
    case = make_case(mlp, **options)
    return case.rows[:, 1:], case.inputs, case.actions, case.vector[:, 1:]


def same_bits(found, expected):
    return all(torch.equal(a, b) for a, b in zip(found, expected, strict=True))


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(("members", "samples"), [(5, 2100), (1, 40_000)])
def test_bits_do_not_depend_on_the_thread_count(set_threads, monkeypatch, members, samples):
    tensors = arguments(CHEETAH, members=members, samples=samples)
    set_threads(1)
    expected = derivatives(CHEETAH, *tensors)
    for threads in (2, 3):
        set_threads(threads)
        assert same_bits(derivatives(CHEETAH, *tensors), expected)
    monkeypatch.setattr(compiled, "_parallel_for", lambda: None)
    assert same_bits(derivatives(CHEETAH, *tensors), expected)


@pytest.mark.parametrize("mlp", [CRITIC, WIDE])
def test_bits_of_wide_networks_depend_on_neither_threads_nor_members(set_threads, mlp):
    def results(params, inputs, u, v):
        both = params.clone().requires_grad_(), inputs.clone().requires_grad_()
        outputs = mlp(*both)
        pulled = grad(outputs, both, u, create_graph=True)
        return [outputs, *pulled, *grad(pulled, both, (v, inputs))]

    tensors = arguments(mlp, members=3, samples=256)
    set_threads(1)
    expected = results(*tensors)
    for threads, members in [(1, 1), (2, 1), (2, 2), (2, 3), (3, 2)]:
        set_threads(threads)
        found = results(*(tensor[-members:] for tensor in tensors))
        assert same_bits(found, [result[-members:] for result in expected])


def test_many_chunks_add_up():
    assert_matches_oracle(meta_gradient, make_case(TANH, members=1, samples=40_000))


@pytest.mark.parametrize("samples", [1, 20, 3100])
def test_bits_do_not_depend_on_the_other_members(samples):
    tensors = arguments(NAVIGATION, members=5, samples=samples)
    alone = derivatives(NAVIGATION, *(tensor[3:4] for tensor in tensors))
    assert same_bits([result[3:4] for result in derivatives(NAVIGATION, *tensors)], alone)


@pytest.mark.parametrize("mlp", [*NETWORKS, CRITIC, WIDE])
def test_acting_gives_the_bits_that_learning_sees(mlp):
    params, inputs, _, _ = arguments(mlp, samples=300)
    outputs = mlp(params.clone().requires_grad_(), inputs)
    for samples in (*range(270, 300), slice(250, 270)):
        assert torch.equal(mlp(params, inputs[:, samples]), outputs[:, samples])


def test_python_threads_may_call_at_once():
    jobs = [arguments(CHEETAH, samples=1500, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda tensors: derivatives(CHEETAH, *tensors), jobs))
    for found, tensors in zip(results, jobs, strict=True):
        assert same_bits(found, derivatives(CHEETAH, *tensors))


def test_a_spawned_process_gives_the_same_bits():
    params, inputs, _, _ = arguments(CHEETAH, samples=1500)
    expected = CHEETAH(params, inputs)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert torch.equal(pool.submit(CHEETAH, params, inputs).result(), expected)


@pytest.mark.parametrize("mlp", [RELU, TANH])
@pytest.mark.parametrize("spoiled", ["params", "inputs", "cotangent"])
@pytest.mark.parametrize("scale", [0, 1])
def test_nan_comes_out_where_it_does_in_plain_autograd(mlp, spoiled, scale):
    params, inputs, u, v = arguments(mlp)
    u = scale * u
    {"params": params, "inputs": inputs, "cotangent": u}[spoiled][1, 0] = torch.nan
    found = derivatives(mlp, params, inputs, u, v)
    expected = derivatives(replace(mlp, tuned=False), params, inputs, u, v)
    assert same_bits([x.isnan() for x in found[:2]], [x.isnan() for x in expected[:2]])
    assert found[1][1].isnan().any()
    assert all(result[0].isfinite().all() for result in found)


def test_tanh_is_accurate_everywhere():
    magnitudes = torch.cat([torch.logspace(-30, 30, 2001), torch.linspace(0, 12, 100_001)])
    z = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.inf, -torch.inf])]).view(1, -1, 1)
    found = MLP((1, 1, 1), "tanh")(torch.tensor([[1.0, 0.0, 1.0, 0.0]]), z)
    torch.testing.assert_close(found.double(), z.double().tanh(), rtol=4e-7, atol=0)
    assert found.abs().max() == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
def test_other_kinds_of_differentiation_take_the_plain_path():
    params, inputs, u, v = arguments(TANH)
    _, pulled, _, pushed = derivatives(TANH, params, inputs, u, v)
    close = {"rtol": 1e-4, "atol": 1e-4}
    found = torch.func.grad(lambda p: (TANH(p, inputs) * u).sum())(params)
    torch.testing.assert_close(found, pulled, **close)
    with forward_ad.dual_level():
        outputs = TANH(forward_ad.make_dual(params.contiguous(), v.contiguous()), inputs)
        torch.testing.assert_close(forward_ad.unpack_dual(outputs).tangent, pushed, **close)


def test_a_cotangent_without_memory_is_zero():
    params, inputs, _, _ = arguments(TANH)
    assert not grad(TANH(params.requires_grad_(), inputs).sgn().sum(), params)[0].any()


def test_changing_parameters_before_the_backward_pass_is_an_error():
    params, inputs, _, _ = arguments(TANH)
    params = params.clone().requires_grad_()
    outputs = TANH(params, inputs)
    params.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        outputs.sum().backward()


def test_memory_is_used_again_only_after_its_last_view_is_gone():
    floats = 3_000_001
    view = memory.large(floats)[:1]
    other = memory.large(floats)
    address = view.data_ptr()
    assert other.data_ptr() != address
    del view
    assert memory.large(floats).data_ptr() == address


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("mlp", [RELU, WIDE])
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_other_vector_widths_match_plain_autograd(monkeypatch, mlp, lanes):
    host = Target.host()
    target = replace(host, lanes=lanes, registers=32 if lanes == 16 else 16)
    if lanes == 4:
        target = replace(target, cpu="generic", features="")
    elif lanes == 8 and platform.machine() == "x86_64" and "+avx2" in host.features:
        target = replace(target, cpu="generic", features="+avx2,+fma")
    compile_for_target = cache(lambda *network: launch.Kernels(*network, target))
    monkeypatch.setattr(tuned, "kernels_for", compile_for_target)
    case = make_case(mlp, samples=301, mask="padded")
    assert_matches_oracle(through_both if mlp is WIDE else fisher_factors, case)
    params, inputs = case.rows[:, 1:], case.inputs
    assert torch.equal(mlp(params, inputs[:, 7]), mlp(params, inputs)[:, 7])


def test_kernels_compile_to_vector_instructions_for_arm():
    target = Target("aarch64-unknown-linux-gnu", "generic", "+neon", lanes=4, registers=32)
    emitter = Emitter(TANH.sizes, "tanh", target)
    emitter.curvature()
    assert "fmla\tv" in target.machine().emit_assembly(emitter.code.finish())


@pytest.mark.exhaustive
def test_importing_does_not_load_llvm():
    program = "import sys, metarl.nets.mlp; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
