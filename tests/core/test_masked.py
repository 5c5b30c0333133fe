"""Reductions over real steps."""

import math

import torch

from frozen import assert_close, tensor
from metarl.core.masked import centre, count, masked_mean, masked_std, masked_sum

VALUES = tensor([[[1, 2], [6, math.nan]], [[4, math.inf], [8, 1e6]], [[3, 3], [3, 3]]])
MASK = torch.tensor([[[1, 1], [1, 0]], [[1, 0], [1, 0]], [[0, 0], [0, 0]]]).bool()


def test_each_member_is_reduced_over_its_own_real_steps():
    assert count(MASK).tolist() == [3, 2, 0]
    assert_close(masked_sum(VALUES, MASK), [9, 12, 0])
    assert_close(masked_mean(VALUES, MASK), [3, 6, 0])
    assert_close(masked_std(VALUES, MASK), [math.sqrt(14 / 3), 2, 0])


def test_centring_leaves_padding_at_zero():
    assert_close(centre(VALUES, MASK).flatten(1), [[-2, -1, 3, 0], [-2, 0, 2, 0], [0, 0, 0, 0]])
