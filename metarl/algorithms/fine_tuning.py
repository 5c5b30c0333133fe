"""Adapting a policy's parameters to each task, in meta-training and at test time alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from metarl.algorithms.advantages import Advantages
from metarl.algorithms.auxiliary import LearnedObjective, bound
from metarl.algorithms.preprocess import Preprocess
from metarl.core.problem import combine
from metarl.core.protocols import Actor, Adaptation, Metrics, Objective, Params
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.losses.surrogates import loss_and_metrics
from metarl.nets.actors import PolicyActor
from metarl.nets.policies import NetworkPolicy
from metarl.steps.chunks import split


@dataclass(frozen=True)
class Adapter:
    """Estimate advantages on each task's rollouts, then take one inner step on them."""

    advantages: Advantages
    adaptation: Adaptation
    chunk: int = 100_000
    metrics: Callable[[Params, Rollouts], Metrics] | None = None
    """Gives what the inner objective reports beside its loss, if it is one that may."""

    @torch.no_grad()
    def __call__(self, params: Params, rollouts: Rollouts) -> tuple[Params, Rollouts]:
        """Return the adapted parameters, and the rollouts with the advantages that were used."""
        support = self.advantages(params, rollouts).rollouts
        runs = split(len(params), support.mask.numel(), self.chunk, params.device)
        if len(runs) == 1:
            return self.adaptation(params, support), support
        return torch.cat(
            [self.adaptation(params[run], support.tasks(run)) for run in runs]
        ), support


@torch.no_grad()
def objective_metrics(
    policy: NetworkPolicy,
    objective: Objective | LearnedObjective,
    params: Params,
    support: Rollouts,
) -> Metrics:
    """Return what an inner objective reports beside its loss, over all tasks."""
    _, found = loss_and_metrics(bound(objective, params)(policy(params, support), support))
    return {f"inner/{name}": combine(name, x, 1 / len(x)).item() for name, x in found.items()}


class AdaptedParams(NamedTuple):
    params: Params
    steps: int


@dataclass(frozen=True)
class FineTuning:
    """The `FewShot` of gradient-based methods. Step k moves `schedule.rate(k)` of its way.

    Task i starts from member i of `params`, or from its only member.
    """

    policy: NetworkPolicy
    params: Params
    preprocess: Preprocess
    adapter: Adapter
    schedule: Schedule

    def start(self, tasks: range) -> AdaptedParams:
        return AdaptedParams(self.params[[task % len(self.params) for task in tasks]], 0)

    def update(self, state: AdaptedParams, rollouts: Rollouts) -> AdaptedParams:
        adapted, _ = self.adapter(state.params, self.preprocess(rollouts))
        share = self.schedule.rate(state.steps)
        return AdaptedParams(state.params.lerp(adapted, share), state.steps + 1)

    def actor(self, state: AdaptedParams) -> Actor:
        return PolicyActor(self.policy, state.params, self.preprocess.normalize)
