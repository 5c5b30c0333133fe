"""From settings and a task family to a learner."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from metarl.algorithms.advantages import Advantages
from metarl.algorithms.baselines import Baseline, LinearBaseline, RefittedBaseline, no_baseline
from metarl.algorithms.fine_tuning import Adapter
from metarl.algorithms.learner import PolicyLearner
from metarl.algorithms.on_policy import Collector, OnPolicy
from metarl.algorithms.preprocess import Preprocess
from metarl.algorithms.problems import PolicyProblem
from metarl.algorithms.values import JointProblem
from metarl.core.errors import UsageError
from metarl.core.problem import Problem
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.spaces import observation_sizes
from metarl.core.tasks import Family
from metarl.meta.adaptation import GradientAdaptation
from metarl.meta.compatibility import OFF_POLICY
from metarl.meta.maml import Maml
from metarl.recipes import methods, off_policy
from metarl.recipes.catalogue import is_meta
from metarl.recipes.networks import build_policy, build_value, check_family
from metarl.recipes.settings import Settings
from metarl.sampling.actions import ActionMap
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeBatches, EpisodeSampler
from metarl.sampling.normalizer import Moments
from metarl.sampling.stream import Stream
from metarl.steps.chunks import InChunks
from metarl.steps.epochs import Epochs


def build_sampler(settings: Settings, family: Family) -> EpisodeSampler:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("This torch sees no CUDA device. Use --device cpu.")
    replays = settings.off_policy_method is not None
    whole_box = replays or settings.policy.distribution == "beta"
    actions = ActionMap(
        family.action_space,
        scale=None if whole_box else settings.policy.action_scale or family.action_scale,
        squash=settings.outer.method in OFF_POLICY and is_meta(settings.algorithm),
    )
    return EpisodeSampler(Driver(family, settings.batch.horizon, actions, settings.device, replays))


def build_learner(settings: Settings, family: Family) -> PolicyLearner:
    """Return the untrained learner. No episode is run, and what cannot work is refused."""
    check_family(settings, family)
    parts = _Parts(settings, family)
    if settings.inner.method in OFF_POLICY:
        return off_policy.reptile(settings, parts.shared(), parts.params)
    if is_meta(settings.algorithm):
        return parts.maml()
    if settings.outer.method in OFF_POLICY:
        return off_policy.alone(settings, parts.shared())
    return parts.on_policy()


class _Parts:
    """The pieces that learners are put together from."""

    def __init__(self, settings: Settings, family: Family) -> None:
        self.settings, self.family, self.seed = settings, family, Seed(settings.seed)
        self.sampler = build_sampler(settings, family)
        self.policy = build_policy(settings.policy, family)
        self.value = build_value(settings, family, self.policy, self.sampler.horizon)
        rng = self.seed.child("parameters").rng()
        self.params = self.policy.init(rng, settings.policy.head_gain).to(settings.device)
        self.value_params = self.params[:, :0]
        if self.value is not None:
            self.value_params = self.value.network.init(rng).to(settings.device)
        baseline = settings.baseline
        self.value_step = Epochs(baseline.lr, baseline.epochs, baseline.minibatches)
        self.adaptation = methods.adaptation(settings, self.policy, self.params)
        self.problem = partial(
            PolicyProblem,
            policy=self.policy,
            objective=methods.outer_objective(settings.outer),
            clip=settings.outer.clip,
        )

    def maml(self) -> Maml:
        settings, inner, outer = self.settings, self.settings.inner, self.settings.outer
        exact = None
        if isinstance(self.adaptation, GradientAdaptation) and not inner.first_order:
            exact = None if outer.method == "reptile" else self.adaptation
        rates = [torch.ones_like(self.params)] if inner.learn_lr else []
        fields: dict[str, Any] = self._common(self._task_baseline()) | {
            "params": torch.cat([self.params, *rates], 1),
            "tasks": settings.batch.tasks,
            "episodes": settings.batch.episodes,
            "inner_steps": inner.steps,
            "exact": exact,
            "problem": self.problem,
            "kl_on": outer.kl_on,
            "credit": inner.credit if inner.estimator == "e_maml" else 0.0,
        }
        return off_policy.outer(settings, fields) if outer.method in OFF_POLICY else Maml(**fields)

    def on_policy(self) -> OnPolicy:
        batch, baseline, value = self.settings.batch, self.settings.baseline, self.value
        collector: Collector = EpisodeBatches(self.sampler, batch.tasks, batch.episodes)
        if batch.segment:
            collector = Stream(
                self.sampler.driver, batch.envs, batch.segment, self.seed.child("tasks")
            )
        problem: Callable[[Rollouts], Problem] = self.problem
        critic = None
        if value is not None and baseline.joint:
            problem = partial(
                JointProblem, **self.problem.keywords, value=value, coefficient=baseline.coefficient
            )
        elif value is not None:
            critic = (value, InChunks(self.value_step, batch.chunk))
        return OnPolicy(
            **self._common(value or self._task_baseline()),
            params=torch.cat([self.params, self.value_params], 1),
            collector=collector,
            problem=problem,
            critic=critic,
        )

    def shared(self) -> dict[str, Any]:
        """The fields that every learner has, but for its parameters."""
        return {
            "policy": self.policy,
            "seed": self.seed,
            "sampler": self.sampler,
            "preprocess": self._preprocess(),
            "parameter_noise": self.settings.policy.parameter_noise,
        }

    def _common(self, outer_baseline: Baseline) -> dict[str, Any]:
        settings, chunk = self.settings, self.settings.batch.chunk
        advantages = partial(Advantages, **settings.advantage.model_dump(), chunk=chunk)
        inner_advantages = advantages(
            baseline=self._task_baseline(), gae_lambda=settings.inner.gae_lambda
        )
        return self.shared() | {
            "adapter": Adapter(inner_advantages, self.adaptation, chunk),
            "advantages": advantages(baseline=outer_baseline, gae_lambda=settings.outer.gae_lambda),
            "step": methods.outer_step(settings.outer, chunk),
        }

    def _task_baseline(self) -> Baseline:
        """The baseline as it is fitted to one task's rollouts alone."""
        discount = self.settings.advantage.discount
        if self.value is not None:
            return RefittedBaseline(self.value, self.value_params, self.value_step, discount)
        if self.settings.baseline.kind == "linear":
            return LinearBaseline(discount, timed=self.family.finite_horizon)
        return no_baseline

    def _preprocess(self) -> Preprocess:
        chosen, device = self.settings.preprocess, self.settings.device
        width = sum(observation_sizes(self.family.observation_space))
        return Preprocess(
            observations=Moments.empty(width, device) if chosen.normalize_observations else None,
            observation_clip=chosen.observation_clip,
            returns=Moments.empty(1, device) if chosen.normalize_rewards else None,
            discount=self.settings.advantage.discount,
            reward_scale=chosen.reward_scale,
            reward_clip=chosen.reward_clip,
        )
