"""MAML as a `Problem`, which makes every step an outer optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from metarl.algorithms.problems import Deferred, PolicyProblem
from metarl.core.problem import Evaluation, LinearMap, Problem, combine
from metarl.core.protocols import Adaptation, Params
from metarl.core.rollouts import Rollouts
from metarl.meta.adaptation import ExactAdaptation
from metarl.meta.estimators import sampling_term
from metarl.steps.chunks import split
from metarl.steps.linear_maps import pullback, pushforward


def for_each_task(theta: Params, tasks: int) -> Params:
    """Return a row for each task, where each member of theta has an equal run of the tasks."""
    return theta.unsqueeze(1).expand(-1, tasks // len(theta), -1).flatten(0, 1)


@dataclass(frozen=True)
class Readaptation:
    """A first-order inner step, to take again wherever the outer step moves theta."""

    adaptation: Adaptation
    origin: Params
    """The theta that collected the rollouts. The moves from there are known already."""
    chunk: int = 100_000

    @torch.no_grad()
    def move(self, phi: Params, support: Rollouts) -> Tensor:
        """Return how far each task's step moves `phi`, as a constant."""
        runs = split(len(phi), support.mask.numel(), self.chunk, phi.device)
        return torch.cat([self.adaptation(phi[run], support.tasks(run)) for run in runs]) - phi


@dataclass(frozen=True)
class MetaProblem(Problem):
    """Minimise mean_i L_i(phi_i(theta)) over theta, on frozen rollouts."""

    query: PolicyProblem
    """L_i: the outer objective on the rollouts that the adapted policies collected."""
    supports: Sequence[Rollouts]
    """The rollouts that each inner step used."""
    inner: ExactAdaptation | Tensor
    """The inner step to replay, or for first order the moves it made, `[task, step, size]`."""
    kl_on: Literal["adapted", "initial"] = "adapted"
    credit: Tensor | None = None
    """Each task's weight on E-MAML's sampling term."""
    members: int = 1
    """Rows of theta. More than one are separate initialisations, each for its own run of tasks."""
    readapt: Readaptation | None = None
    """For first order: makes `evaluate` adapt again, so that its KL is the real one. Without it
    the moves stay as they were made, which does for an outer step that has no KL to respect."""
    _last_path: list[Params] = field(default_factory=list, init=False, compare=False, repr=False)
    """Theta, and the adapted parameters after each step, when it was last evaluated."""

    def path(self, theta: Params, samples: Sequence[Rollouts] | None = None) -> list[Params]:
        """Return phi_0 = theta, ..., phi_K as functions of theta, each `[task, size]`."""
        path = [for_each_task(theta, self.members * self.units)]
        for k, support in enumerate(self.supports):
            if isinstance(self.inner, Tensor):
                path.append(path[k] + self.inner[:, k])
            else:
                path.append(self.inner(path[k], support, samples[k] if samples else None))
        return path

    def evaluate(self, params: Params) -> Evaluation:
        path = self.readapted_path(params)
        self._last_path[:] = [params.detach().clone(), *(phi.detach() for phi in path[1:])]
        adapted = self.query.evaluate(path[-1])
        loss = adapted.loss
        if self.credit is not None:
            for phi, support in zip(path, self.supports, strict=False):
                loss = loss + sampling_term(self.query.policy(phi, support), support, self.credit)
        constrained = self._initial.evaluate(path[0]) if self.kl_on == "initial" else adapted

        def over_tasks(name: str, values: Tensor) -> Tensor:
            return combine(name, values.view(self.members, -1).T, 1 / self.units)

        return Deferred(
            loss.view(self.members, -1).mean(1),
            lambda: constrained.kl.view(self.members, -1).mean(1),
            lambda: {name: over_tasks(name, x) for name, x in adapted.metrics.items()},
        )

    @torch.enable_grad()
    def curvature(self, params: Params, fraction: float, rng: np.random.Generator) -> LinearMap:
        """Return mean_i J_i^T F_i J_i, where J = d phi / d theta and F is the Fisher at phi.

        F and the inner Hessians come from samples. The point phi is always the full batch's.
        """
        if self.kl_on == "adapted" and getattr(self.inner, "symmetric", False):
            return self._symmetric_curvature(params, fraction, rng)
        theta = params.detach().requires_grad_()
        if self.kl_on == "initial":
            phi, constrained = for_each_task(theta, self.members * self.units), self._initial
        else:
            phi, constrained = self.path(theta, self._samples(fraction, rng))[-1], self.query
        fisher = constrained.curvature(phi.detach(), fraction, rng)
        jacobian, transposed = pushforward(phi, theta), pullback(phi, theta)
        return lambda v: transposed(fisher(jacobian(v))) / self.units

    def _symmetric_curvature(
        self, theta: Params, fraction: float, rng: np.random.Generator
    ) -> LinearMap:
        """Each step's Jacobian is its own transpose, so one graph serves both directions."""
        assert not isinstance(self.inner, Tensor)
        *starts, phi = self._constant_path(theta)
        steps = []
        for start, support in zip(
            starts, self._samples(fraction, rng) or self.supports, strict=True
        ):
            start = start.detach().requires_grad_()
            steps.append(pullback(self.inner(start, support, None), start))
        factors = [*steps, self.query.curvature(phi, fraction, rng), *reversed(steps)]

        def product(v: Tensor) -> Tensor:
            v = for_each_task(v, len(phi))
            for factor in factors:
                v = factor(v)
            return v.unflatten(0, (self.members, -1)).mean(1)

        return product

    @torch.no_grad()
    def _constant_path(self, theta: Params) -> list[Params]:
        """Return `path` without a graph. A step has usually just evaluated the problem there."""
        known = self._last_path
        if known and known[0].equal(theta):
            return [for_each_task(theta, self.members * self.units), *known[1:]]
        return self.path(theta)

    @property
    def units(self) -> int:
        return len(self.query.rollouts.mask) // self.members

    @property
    def samples(self) -> int:
        return self.query.samples + sum(support.mask.numel() for support in self.supports)

    @property
    def weight(self) -> Tensor:
        return torch.full((self.members,), self.units, device=self.query.rollouts.mask.device)

    def subset(self, indices: Tensor) -> Self:
        firsts = self.units * torch.arange(self.members, device=indices.device)
        indices = (firsts.unsqueeze(1) + indices).flatten()
        return replace(
            self,
            query=replace(self.query, rollouts=self.query.rollouts.tasks(indices)),
            supports=[support.tasks(indices) for support in self.supports],
            inner=self.inner[indices] if isinstance(self.inner, Tensor) else self.inner,
            credit=None if self.credit is None else self.credit[indices],
        )

    @property
    def _initial(self) -> PolicyProblem:
        """The same objective on the rollouts of the policy before adaptation."""
        return replace(self.query, rollouts=self.supports[0]) if self.supports else self.query

    def readapted_path(self, theta: Params) -> list[Params]:
        """Return `path`, with first-order moves as they would be from `theta`. Still, J = 1."""
        again, first_order = self.readapt, isinstance(self.inner, Tensor)
        if again is None or not first_order or theta.equal(again.origin):
            return self.path(theta)
        path = [for_each_task(theta, self.members * self.units)]
        for support in self.supports:
            path.append(path[-1] + again.move(path[-1], support))
        return path

    def _samples(self, fraction: float, rng: np.random.Generator) -> list[Rollouts] | None:
        if fraction == 1 or isinstance(self.inner, Tensor):
            return None
        return [s.sample(fraction, rng, self.inner.whole_episodes) for s in self.supports]
