"""Reductions over each member's real steps. Inputs are `[member, episode, time]`."""

import torch
from torch import Tensor


def masked_sum(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's sum over its real steps, `[member]`."""
    return torch.where(mask, values, 0.0).flatten(1).sum(1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's mean over its real steps, `[member]`; zero where it has none."""
    return masked_sum(values, mask) / count(mask).clamp(min=1)


def masked_std(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's standard deviation over its real steps, `[member]`."""
    return masked_mean(centre(values, mask).square(), mask).sqrt()


def centre(values: Tensor, mask: Tensor) -> Tensor:
    """Subtract each member's mean. Padding comes out as zero."""
    return torch.where(mask, values - masked_mean(values, mask).view(-1, 1, 1), 0.0)


def count(mask: Tensor) -> Tensor:
    """Return each member's number of real steps, `[member]`."""
    return mask.flatten(1).sum(1, dtype=torch.int32)
