"""Discounted sums and GAE."""

import pytest
import torch

import frozen
from frozen import assert_close, tensor
from metarl.losses.returns import discounted, gae


def flags(*row):
    return torch.tensor([[row]]).bool()


def test_a_sum_stops_where_its_episode_does_and_leaves_its_input_alone():
    values = tensor([[[1, 2, 4, 8, 16]]])
    assert_close(discounted(values, 0.5, flags(0, 0, 1, 0, 1)), [[[3, 4, 4, 16, 16]]])
    assert values.flatten().tolist() == [1, 2, 4, 8, 16]


def test_trailing_axes_are_summed_separately():
    values, last = frozen.normal(2, 3, 5, 2), frozen.episodes([[2, 5, 4], [1, 3, 5]]).last
    each = [discounted(column, 0.9, last) for column in values.unbind(-1)]
    assert_close(discounted(values, 0.9, last), torch.stack(each, -1))


@pytest.mark.parametrize(("truncated", "target"), [(True, 10), (False, 1)])
@pytest.mark.parametrize("lam", [0, 0.95, 1])
def test_a_time_limit_bootstraps_from_the_final_state_and_never_the_reset(truncated, target, lam):
    segment = frozen.episodes(
        [[2]], rewards=tensor([[[1, 7]]]), last=flags(1, 1), bootstrap=flags(truncated, 0)
    )
    values, next_values = tensor([[[3, -5]]]), tensor([[[10, 99]]])
    assert_close(gae(segment, values, next_values, 0.9, lam) + values, [[[target, 7]]])


@pytest.mark.parametrize("lam", [0, 0.7, 1])
def test_gae_is_the_weighted_mean_of_n_step_advantages(lam):
    rollouts = frozen.episodes([[2, 5, 4]])
    cut = torch.tensor([False, False, True]).view(1, 3, 1)
    rollouts = rollouts.replace(bootstrap=rollouts.last & cut)
    values, next_values = frozen.normal(2, 1, 3, 5, seed=1)
    expected = torch.zeros_like(values)
    for row, length in enumerate([2, 5, 4]):
        final = next_values[0, row, length - 1] * cut[0, row, 0]
        r, v = rollouts.rewards[0, row], [*values[0, row, :length], final]
        for t in range(length):
            for n in range(1, length - t + 1):
                n_step = sum(0.9**k * r[t + k] for k in range(n)) + 0.9**n * v[t + n] - v[t]
                weight = lam ** (n - 1) * (1 if t + n == length else 1 - lam)
                expected[0, row, t] += weight * n_step
    assert_close(gae(rollouts, values, next_values, 0.9, lam), expected)
