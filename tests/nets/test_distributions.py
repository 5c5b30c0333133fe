"""Action distributions against `torch.distributions`, and the law of their samples."""

import math

import pytest
import torch
from torch import distributions as reference
from torch.nn.functional import softplus

import frozen
from frozen import assert_close, tensor
from metarl.nets.distributions import Beta, Categorical, Gaussian
from metarl.nets.heads import BetaHead, CategoricalHead, GaussianHead, ProductHead

HEADS = {
    "gaussian": GaussianHead(2),
    "fixed": GaussianHead(2, "fixed"),
    "state": GaussianHead(2, "state"),
    "categorical": CategoricalHead(4),
    "beta": BetaHead(2),
    "product": ProductHead([CategoricalHead(3), GaussianHead(2), BetaHead(1), GaussianHead(1)]),
}

COUNT = 2000
LEVELS = (tensor(range(COUNT)).unsqueeze(1) + 0.5) / COUNT
QUANTILES = torch.special.ndtri(LEVELS)
"""Normal noise without luck: samples made from it are the quantiles of their own law."""


def drawn(head, seed):
    params = frozen.normal(2, head.size, seed=seed)
    return head(params, frozen.normal(2, 3, 4, head.inputs, seed=seed + 1))


def noise_for(head):
    return frozen.normal(2, 3, 4, head.columns, seed=9)


def in_torch(pi):
    if isinstance(pi, Categorical):
        return reference.Categorical(logits=pi.log_probs)
    if isinstance(pi, Gaussian):
        return reference.Independent(reference.Normal(pi.mean, pi.log_std.exp()), 1)
    unit = reference.Beta(*(1 + softplus(pi.outputs)).chunk(2, -1))
    stretch = reference.AffineTransform(-1.0, 2.0)
    return reference.Independent(reference.TransformedDistribution(unit, stretch), 1)


@pytest.mark.parametrize("name", [name for name in HEADS if name != "product"])
def test_log_prob_and_kl_equal_torch_s(name):
    p, q = drawn(HEADS[name], 0), drawn(HEADS[name], 2)
    actions = p.sample(noise_for(HEADS[name]))
    assert_close(p.log_prob(actions), in_torch(p).log_prob(actions.squeeze(-1)))
    if name == "beta":
        p_unit, q_unit = (in_torch(pi).base_dist.base_dist for pi in (p, q))
        assert_close(p.kl(q), reference.kl_divergence(p_unit, q_unit).sum(-1))
    else:
        assert_close(p.kl(q), reference.kl_divergence(in_torch(p), in_torch(q)))
        assert_close(p.entropy(), in_torch(p).entropy())


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_packing_loses_nothing_and_zeros_unpack_to_a_distribution(head):
    pi = drawn(head, 0)
    actions, again = pi.sample(noise_for(head)), head.unpack(pi.pack())
    assert pi.pack().shape == (2, 3, 4, head.width)
    assert_close(again.log_prob(actions), pi.log_prob(actions))
    assert_close(again.kl(pi), torch.zeros(2, 3, 4))
    assert (head.unpack(torch.zeros_like(pi.pack())).kl(pi) >= 0).all()


def test_a_product_is_the_sum_of_its_parts_on_their_own_columns():
    head = HEADS["product"]
    p, q, noise = drawn(head, 0), drawn(head, 2), noise_for(head)
    noises = noise.split([1, 2, 1, 1], -1)
    own = [part.sample(columns) for part, columns in zip(p.parts, noises, strict=True)]
    assert_close(p.sample(noise), torch.cat(own, -1))
    log_probs = [part.log_prob(action) for part, action in zip(p.parts, own, strict=True)]
    assert_close(p.log_prob(p.sample(noise)), sum(log_probs))
    assert_close(p.entropy(), sum(part.entropy() for part in p.parts))
    assert_close(p.kl(q), sum(a.kl(b) for a, b in zip(p.parts, q.parts, strict=True)))
    log_stds = torch.cat([p.parts[1].log_std, p.parts[3].log_std], -1)
    assert_close(log_stds.flatten(1), frozen.normal(2, 3))


def test_gaussian_samples_have_their_law():
    pi = Gaussian(tensor([3.0]), tensor([0.5]).log())
    assert_close(in_torch(pi).base_dist.cdf(pi.sample(QUANTILES)), LEVELS)


def test_categorical_samples_have_their_law():
    chances = tensor([0.1, 0, 0.65, 0.25, 0])
    actions = Categorical(chances.log().expand(COUNT, -1)).sample(QUANTILES)
    assert_close(actions.long().flatten().bincount(minlength=5) / COUNT, chances, 1e-3)


def test_beta_samples_density_and_entropy_agree():
    pi, grid = Beta(tensor([2.0, -0.5])), 2 * LEVELS - 1
    mass = pi.log_prob(grid).exp() * 2 / COUNT
    assert_close(mass.sum(), 1, 1e-4)
    assert_close(-(mass * pi.log_prob(grid)).sum(), pi.entropy(), 1e-3)
    below = (grid >= pi.sample(QUANTILES).T).double().mean(1)
    assert_close(below, mass.cumsum(0), 2e-3)


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
@pytest.mark.parametrize("noise", [-8.0, 8.0])
def test_extreme_noise_gives_actions_with_a_finite_density(head, noise):
    pi = head.unpack(drawn(head, 0).pack().float())
    actions = pi.sample(torch.full((2, 3, 4, head.columns), noise))
    assert pi.log_prob(actions).isfinite().all()


@pytest.mark.parametrize(("spread", "size"), [("learned", 2), ("fixed", 0), ("state", 0)])
def test_every_kind_of_spread_starts_at_the_chosen_std(spread, size):
    head = GaussianHead(2, spread, std=0.3)
    assert head.init().shape == (size,)
    pi = head(head.init()[None], torch.zeros(1, 1, head.inputs))
    assert_close(pi.pack(), [[[0, 0, math.log(0.3), math.log(0.3)]]], 1e-6)
