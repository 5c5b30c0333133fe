"""The term that keeps Divide-and-Conquer's local policies close enough to be distilled."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.problems import Deferred
from metarl.core.problem import Evaluation, LinearMap, Problem
from metarl.core.protocols import Params, Policy
from metarl.core.rollouts import Rollouts


@dataclass(frozen=True)
class Coupling:
    """mean over j != i of E_{s ~ j}[KL(pi_i || pi_j) + KL(pi_j || pi_i)], for each local i.

    pi_j is the distribution stored when local j acted, so it is a constant. A local that has no
    steps is left out of the mean.
    """

    policy: Policy
    others: Rollouts
    """`[member, unit, other * time]`: the rollouts of the rest of each member's group."""
    group: int

    @classmethod
    def of(cls, policy: Policy, visited: Rollouts, group: int) -> Self:
        """Couple each run of `group` members, given what each of them `visited`."""
        members = torch.arange(len(visited.mask), device=visited.mask.device).unsqueeze(1)
        turns = torch.arange(1, group, device=members.device)
        others = members - members % group + (members + turns) % group
        return cls(policy, visited.map(lambda x: x[others].transpose(1, 2).flatten(2, 3)), group)

    def __call__(self, params: Params) -> Tensor:
        if self.group == 1:
            return params.new_zeros(len(params))
        pi, theirs = self.policy(params, self.others), self.policy.unpack(self.others.behaviour)
        mask = self.others.mask.unflatten(2, (self.group - 1, -1))
        gaps = torch.where(mask, (pi.kl(theirs) + theirs.kl(pi)).view_as(mask), 0.0).sum((1, 3))
        counts = mask.sum((1, 3))
        return (gaps / counts.clamp(min=1)).sum(1) / (counts > 0).sum(1).clamp(min=1)


@dataclass(frozen=True)
class Coupled(Problem):
    """Any problem of the locals, plus `strength` times their coupling. Its KL is unchanged."""

    problem: Problem
    coupling: Coupling
    strength: float

    def evaluate(self, params: Params) -> Evaluation:
        own = self.problem.evaluate(params)
        loss = own.loss + self.strength * self.coupling(params)
        return Deferred(loss, lambda: own.kl, lambda: own.metrics)

    def curvature(self, params: Params, fraction: float, rng: np.random.Generator) -> LinearMap:
        return self.problem.curvature(params, fraction, rng)

    @property
    def units(self) -> int:
        return self.problem.units

    @property
    def samples(self) -> int:
        return self.problem.samples + self.coupling.others.mask.numel()

    @property
    def weight(self) -> Tensor:
        return self.problem.weight

    def subset(self, indices: Tensor) -> Self:
        coupling = replace(self.coupling, others=self.coupling.others.episodes(indices))
        return replace(self, problem=self.problem.subset(indices), coupling=coupling)
