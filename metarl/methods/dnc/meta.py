"""Divide-and-Conquer as the outer optimizer and as the inner one. Both are experimental."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metarl.core.problem import Update
from metarl.core.protocols import Metrics, Params
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Task
from metarl.meta.adaptation import ExactAdaptation, recentred
from metarl.meta.problem import MetaProblem
from metarl.methods.dnc.learner import DncLearnerBase, DncUpdate, per_local
from metarl.methods.dnc.partition import kmeans
from metarl.methods.maml.learner import MamlLearner


class LocalStep(NamedTuple):
    """What the locals did in an iteration."""

    update: Update
    tasks: Sequence[Task]
    returns: Tensor
    """`[context, task]`: after adaptation, and before the update."""
    teacher: Rollouts
    """Their queries, with the distributions that they would now have after adaptation."""


@dataclass(kw_only=True)
class MetaDncLearner(MamlLearner, DncLearnerBase):
    """Each local is an initialisation for a cluster of tasks, and `params` is the centre.

    Distilling before adaptation would average "go left" and "go right" into standing still. So the
    centre's adapted policy imitates the local's adapted policy.
    """

    central_tasks: int = 0
    local_exact: ExactAdaptation | None
    reused_exact: ExactAdaptation | None
    """Like `exact`, for the locals' step and for distillation's many updates."""

    def learn(self, params: Params) -> Update:
        dnc, rng = self.dnc_update, self.stream("update").rng()
        full, state = self.distils_fully(), self.state
        taught = self.improve_locals(rng)

        # The centre adapts to the same tasks, and learns to end up acting as the locals now would.
        path, supports = self.adapt(params, taught.tasks, {}, "distillation")
        imitation = self.imitation(taught, supports, torch.stack(path, 1).diff(dim=1))
        fit = dnc.distil(imitation, params, state.get("fit", {}), rng, full)

        # Then it takes a MAML step of its own, on new tasks.
        metrics: Metrics = {}
        tasks = self.sampler.driver.sample_tasks(self.central_tasks, self.stream("tasks"))
        problem = self.collect_problem(fit.params, tasks, metrics)
        central = self.step(problem, fit.params, state.get("central", {}), rng)

        metrics |= per_local("return", taught.returns.mean(1).tolist())
        return dnc.conclude(taught.update, fit, central, full, metrics)

    def improve_locals(self, rng: np.random.Generator) -> LocalStep:
        """Each local takes a step on its own MAML problem, coupled before adaptation."""
        dnc, contexts, locals_ = self.dnc_update, self.starts.contexts, self.locals()
        tasks, _ = self.starts.draw(math.ceil(self.tasks / contexts), self.stream("starts"))
        own = self.collect_problem(locals_, tasks, {}, "locals")
        query, returns = own.query.rollouts, self.collected[-1].mean_returns().view(contexts, -1)
        own = replace(own, query=dnc.objective(query), inner=self.local_exact or own.inner)
        first = own.supports[0] if own.supports else query
        visited = first.map(lambda x: x.flatten(1, 2).unflatten(0, (contexts, -1)))
        update = dnc.improve(own, visited, contexts, locals_, self.state.get("local", {}), rng)
        with torch.no_grad():
            adapted = own.readapted_path(update.params)[-1]
            teacher = query.replace(behaviour=self.policy(adapted, query).pack())
        return LocalStep(update, tasks, returns, teacher)

    def imitation(
        self, taught: LocalStep, supports: Sequence[Rollouts], moves: ExactAdaptation | Tensor
    ) -> MetaProblem:
        """Return the centre's error after it adapts on `supports`. First order keeps `moves`."""
        query = self.dnc_update.imitation(taught.teacher)
        return MetaProblem(query, supports, self.reused_exact or moves, self.kl_on)


@dataclass(kw_only=True)
class SelectiveMetaDncLearner(MetaDncLearner):
    """The centre trains on the locals' tasks too, and imitates only the locals that lead it there.

    A local has a share of the centre's tasks to learn from, so it is often the worse teacher.
    """

    def learn(self, params: Params) -> Update:
        dnc, rng = self.dnc_update, self.stream("update").rng()
        full, state = self.distils_fully(), self.state
        taught = self.improve_locals(rng)

        metrics: Metrics = {}
        problem = self.collect_problem(params, taught.tasks, metrics)
        leads = leading(taught.returns, self.collected[-1].mean_returns().view_as(taught.returns))
        central = self.step(problem, params, state.get("central", {}), rng)

        fit = Update(central.params, state.get("fit", {}), {})
        if leads.any():
            tasks = leads.repeat_interleave(taught.returns.size(1)).nonzero().flatten()
            imitation = self.imitation(taught, problem.supports, problem.inner).subset(tasks)
            fit = dnc.distil(imitation, central.params, fit.state, rng, full)

        metrics |= per_local("return", taught.returns.mean(1).tolist())
        metrics["distillation/teachers"] = int(leads.sum())
        return dnc.conclude(taught.update, fit, central._replace(params=fit.params), full, metrics)


def leading(locals_: Tensor, centre: Tensor) -> Tensor:
    """From returns, `[context, task]`, tell which locals are over two standard errors ahead.

    A context with one task has no standard error, and any lead counts.
    """
    gains, tasks = locals_ - centre, locals_.size(1)
    error = gains.std(1) / math.sqrt(tasks) if tasks > 1 else 0.0
    return gains.mean(1) > 2 * error


@dataclass(frozen=True)
class DncAdaptation:
    """One round of DnC over the start states of each task's support. First-order only.

    Locals are coupled within their own task alone: anything more would leak between test tasks.
    """

    dnc_update: DncUpdate
    contexts: int

    def __call__(self, params: Params, support: Rollouts) -> Params:
        dnc, count, rng = self.dnc_update, self.contexts, np.random.default_rng(0)
        support = recentred(dnc.policy, params, support)
        starts = support.observations[:, :, 0].numpy(force=True)
        labels = np.stack([kmeans(own, count, np.random.default_rng(0)) for own in starts])
        if count > 1 and (labels == labels[:, :1]).all():
            warnings.warn(
                "Inner dnc finds only one context, since a task's episodes all start alike. It is "
                "then its local step and a distillation. Use that step alone: --inner trpo, say.",
                stacklevel=1,
            )
            count, labels = 1, np.zeros_like(labels)  # locals without episodes would only cost time
        belongs = torch.as_tensor(
            labels[:, None] == np.arange(count)[:, None], device=params.device
        )

        copies = support.map(lambda x: x.repeat_interleave(count, 0))
        visited = copies.replace(mask=copies.mask & belongs.flatten(0, 1).unsqueeze(2))
        locals_ = params.repeat_interleave(count, 0)
        locals_ = dnc.improve(dnc.objective(visited), visited, count, locals_, {}, rng).params

        with torch.no_grad():
            packed = dnc.policy(locals_, copies).pack().unflatten(0, (-1, count))
            teacher = torch.where(belongs[..., None, None], packed, 0.0).sum(1)
        imitation = dnc.imitation(support.replace(behaviour=teacher))
        return dnc.distil(imitation, params, {}, np.random.default_rng(0), full=True).params
