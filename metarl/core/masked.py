"""Reductions over each member's real steps. Inputs are `[member, episode, time]`."""

import torch
from torch import Tensor


def masked_sum(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's sum over its real steps, `[member]`."""
    return _sum(torch.where(mask, values, 0.0))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's mean over its real steps, `[member]`; zero where it has none."""
    return masked_sum(values, mask) / count(mask).clamp(min=1)


def masked_std(values: Tensor, mask: Tensor) -> Tensor:
    """Return each member's standard deviation over its real steps, `[member]`."""
    std = _std(values, mask)
    ordinary = (std > 1e-15) & (std < torch.inf)
    if ordinary.all():
        return std
    # In float32 a square overflows above 1e19 and vanishes below 1e-19, so change the unit first.
    unit = torch.where(mask, values, 0.0).abs().flatten(1).amax(1)
    unit = unit.where(unit > 0, 1.0)
    return std.where(ordinary, unit * _std(values / unit.view(-1, 1, 1), mask))


def _std(values: Tensor, mask: Tensor) -> Tensor:
    return masked_mean(centre(values, mask).square(), mask).sqrt()


def centre(values: Tensor, mask: Tensor) -> Tensor:
    """Subtract each member's mean. Padding comes out as zero."""
    return torch.where(mask, values - masked_mean(values, mask).view(-1, 1, 1), 0.0)


def count(mask: Tensor) -> Tensor:
    """Return each member's number of real steps, `[member]`."""
    return _sum(mask, torch.int32)


def _sum(values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return values.sum(tuple(range(1, max(values.dim(), 2))), dtype=dtype)
