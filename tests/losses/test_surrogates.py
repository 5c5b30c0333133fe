"""Objectives and diagnostics, on four steps whose ratios are known."""

import math

import pytest
import torch

import frozen
from frozen import assert_close, tensor
from metarl.losses import surrogates
from metarl.losses.diagnostics import diagnose, explained_variance
from metarl.nets.distributions import Categorical

RATIOS, ADVANTAGES = tensor([1.5, 0.5, 1.5, 0.5]), tensor([1, 2, -3, -4])
ENTROPY = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
KL = 0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(0.5 / 0.25)

# A fair coin chose action 0 at every step.
ROLLOUTS = frozen.episodes(
    [[4]],
    actions=torch.zeros(1, 1, 4, 1),
    behaviour=tensor(0.5).log().expand(1, 1, 4, 2),
    log_prob=tensor(0.5).log().expand(1, 1, 4),
    advantages=ADVANTAGES.view(1, 1, 4),
)


def policy(ratios=RATIOS):
    return Categorical(torch.stack([ratios / 2, 1 - ratios / 2], -1).log().view(1, 1, 4, 2))


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (surrogates.log_likelihood, -(-2 * math.log(0.75) - 2 * math.log(0.25)) / 4),
        (surrogates.ratio_surrogate, -(1.5 + 1 - 4.5 - 2) / 4),
        (surrogates.clipped_surrogate, -(1.2 + 1 - 4.5 - 3.2) / 4),
        (surrogates.with_entropy(surrogates.ratio_surrogate, 0.1), 1 - 0.1 * ENTROPY),
        (surrogates.with_kl_penalty(surrogates.ratio_surrogate, Categorical, 3), 1 + 3 * KL),
    ],
    ids=["likelihood", "ratio", "clipped", "entropy", "kl"],
)
def test_worked_values(objective, expected):
    assert_close(objective(policy(), ROLLOUTS), [expected])


@pytest.mark.parametrize(("clip", "slopes"), [(0.2, [0, 2, -3, 0]), (0.6, [1, 2, -3, -4])])
def test_clipping_stops_only_the_gradients_that_would_gain_from_going_further(clip, slopes):
    ratios = RATIOS.clone().requires_grad_()
    surrogates.clipped_surrogate(policy(ratios), ROLLOUTS, clip).backward()
    assert_close(ratios.grad, -tensor(slopes) / 4)


def test_dice_is_the_gain_in_the_importance_weighted_return():
    rewards = tensor([-1, 5, 1, -4])  # whose sums to go are the advantages
    gain = RATIOS.cumprod(0) @ rewards - rewards.sum()
    assert_close(surrogates.dice(policy(), ROLLOUTS), [-gain / 4])


def test_diagnostics():
    metrics = diagnose(policy(tensor([1.5, 0.5, 1.1, 0.9])), ROLLOUTS, clip=0.2)
    entropies = torch.distributions.Bernoulli(tensor([0.75, 0.25, 0.55, 0.45])).entropy()
    assert {name: value.item() for name, value in metrics.items()} == pytest.approx(
        {
            "policy/entropy": entropies.mean().item(),
            "policy/approx_kl": -math.log(1.5 * 0.5 * 1.1 * 0.9) / 4,
            "policy/clip_fraction": 0.5,
            "policy/log_prob_min": math.log(0.25),
            "policy/log_prob_max": math.log(0.75),
            "policy/ratio_min": 0.5,
            "policy/ratio_max": 1.5,
            "policy/advantage_min": -4,
            "policy/advantage_max": 2,
        }
    )


def test_the_approximate_kl_is_exact_where_actions_come_in_their_true_shares():
    rollouts = ROLLOUTS.replace(actions=tensor([0, 1, 0, 1]).view(1, 1, 4, 1))
    assert_close(diagnose(policy(tensor([1.5] * 4)), rollouts, 0.2)["policy/approx_kl"], [KL])


def test_explained_variance_is_a_mean_over_tasks_with_zero_for_constant_returns():
    rollouts = frozen.episodes(
        [[2], [2]], returns=tensor([[[0, 4]], [[3, 3]]]), advantages=tensor([[[5, 7]], [[0, 1]]])
    )
    assert explained_variance(rollouts) == pytest.approx((0.75 + 0) / 2)
