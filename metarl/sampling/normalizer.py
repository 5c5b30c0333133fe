"""Running mean and variance."""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """The statistics of every row seen so far, in float64. With none seen: mean 0, variance 1."""

    seen: int
    mean: Tensor
    variance: Tensor

    @classmethod
    def empty(cls, width: int, device: torch.device | str = "cpu") -> "Moments":
        zeros = torch.zeros(width, dtype=torch.float64, device=device)
        return cls(0, zeros, zeros + 1)

    def including(self, rows: Tensor) -> "Moments":
        """Return the moments after `rows`, `[count, width]`."""
        variance, mean = torch.var_mean(rows.double(), 0, correction=0)
        return self.merged(Moments(len(rows), mean, variance))

    def merged(self, other: "Moments") -> "Moments":
        """Return the moments of both's rows, by the parallel-variance formula."""
        if not other.seen:
            return self
        seen = self.seen + other.seen
        share, shift = other.seen / seen, other.mean - self.mean
        variance = self.variance.lerp(other.variance, share) + share * (1 - share) * shift.square()
        return Moments(seen, self.mean + share * shift, variance)
