"""The on-policy base algorithms. They differ only in their objective and their step."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from metarl.algorithms.advantages import Advantages
from metarl.algorithms.learner import FineTuner, PolicyLearner
from metarl.algorithms.values import ValueFunction
from metarl.core.problem import Problem, Step, Update
from metarl.core.protocols import Actor, Params
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed


class Collector(Protocol):
    """A source of training batches: whole episodes, or segments of running ones."""

    def collect(self, actor: Actor, seed: Seed) -> tuple[Rollouts, list[float]]:
        """Return a batch, and the returns of the episodes that ended in it."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


@dataclass(kw_only=True)
class BatchLearner(PolicyLearner):
    """Collect a batch with the current policy, estimate advantages, and take one step."""

    collector: Collector
    advantages: Advantages
    problem: Callable[[Rollouts], Problem]
    step: Step
    critic: tuple[ValueFunction, Step] | None = None
    """A value function with an optimizer of its own. A joint loss is part of `problem` instead."""

    recent: list[float] = field(default_factory=list, init=False)
    """The last returns seen, which stand in for an iteration in which no episode ends."""

    def learn(self, params: Params) -> Update:
        with self.sampling():
            raw, returns = self.collect_batch(params)
        self.recent = returns or self.recent
        metrics = {"return/step_0": statistics.fmean(self.recent)} if self.recent else {}
        metrics |= {"episodes": len(returns), "reward": raw.rewards.sum().item() / raw.steps}

        rollouts, _, explained = self.advantages(params, self.accept(raw).pooled(len(params)))
        metrics["baseline/explained_variance"] = explained
        rollouts, rng = rollouts.replace(next_observations=None), self.stream("update").rng()
        trained = params if self.critic is None else params[:, : -self.critic[0].network.size]
        update = self.step(
            self.problem(rollouts.packed()), trained, self.state.get("policy", {}), rng
        )
        new_params, state = update.params, {"policy": update.state}

        if self.critic is not None:
            value, step = self.critic
            problem = value.regression(new_params, rollouts, value.own(params))
            fit = step(problem, value.own(params), self.state.get("value", {}), rng)
            new_params, state["value"] = torch.cat([new_params, fit.params], 1), fit.state
            if "loss/after" in fit.metrics:  # a user's rule need not report it
                metrics["baseline/loss"] = fit.metrics["loss/after"]
        return Update(new_params, state, metrics | update.metrics)

    def collect_batch(self, params: Params) -> tuple[Rollouts, list[float]]:
        """Return the raw batch to learn from, and the returns of the episodes that ended in it."""
        return self.collector.collect(self.actor_of(params), self.stream("sampling"))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "collector": self.collector.state_dict(),
            "recent": self.recent,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.collector.load_state_dict(state["collector"])
        self.recent = state["recent"]


@dataclass(kw_only=True)
class OnPolicyLearner(BatchLearner, FineTuner):
    """A base algorithm. At test time it is fine-tuned."""
