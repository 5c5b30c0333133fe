"""What a method builds its learner from: the run's settings, sampler, networks and updates."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, SupportsFloat, TypedDict

import torch
from torch import Tensor, nn

from metarl.algorithms.advantages import Advantages, Alarm
from metarl.algorithms.auxiliary import AuxiliaryLoss, LearnedObjective, ModuleLoss, extended
from metarl.algorithms.baselines import Baseline, LinearBaseline, RefittedBaseline, no_baseline
from metarl.algorithms.fine_tuning import Adapter, objective_metrics
from metarl.algorithms.preprocess import Preprocess
from metarl.algorithms.problems import PolicyProblem
from metarl.algorithms.values import JointProblem
from metarl.config.learning import Outer
from metarl.config.reads import unwatched
from metarl.config.references import load
from metarl.config.settings import Settings
from metarl.core.annealing import Annealing, Kind, Scheduled
from metarl.core.errors import UsageError
from metarl.core.problem import Step
from metarl.core.protocols import Adaptation, Objective, Params
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.losses.surrogates import with_entropy
from metarl.meta.adaptation import ExactAdaptation, GradientAdaptation, WithStd
from metarl.methods.kit_networks import Networks
from metarl.methods.method import OPTIMIZER_HOOKS, overrides
from metarl.methods.optimizer import OuterOptimizer, Reuse
from metarl.methods.row import Row
from metarl.nets.observations import unnormalized_columns
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.normalizer import Moments
from metarl.sampling.stream import Stream
from metarl.sampling.trials import Feedback, Trials, trial_sampler
from metarl.steps.chunks import InChunks
from metarl.steps.epochs import Epochs
from metarl.steps.restricted import PolicyThenModules, Restricted, restricted

_log = logging.getLogger(__name__)


class LearnerArguments(TypedDict):
    """What every `PolicyLearner` takes, but for its parameters."""

    policy: NetworkPolicy
    seed: Seed
    sampler: EpisodeSampler
    preprocess: Preprocess
    parameter_noise: float
    held: Tensor | None
    own_tasks: Sequence[Task] | None


class Kit(Networks):
    """Parts that are built from the settings and the method's hooks when they are asked for.

    The adapter and the problem may add parameters to the row, so ask for them before `step` and
    `params`. Do not keep the kit in the learner.
    """

    _building_inner_step = False

    def learner_arguments(self) -> LearnerArguments:
        return {
            "policy": self.policy,
            "seed": self.seed,
            "sampler": self.sampler,
            "preprocess": self.preprocess(),
            "parameter_noise": self.settings.policy.parameter_noise,
            "held": self.held_columns(),
            "own_tasks": self.fixed_tasks if self.settings.batch.per_task else None,
        }

    def learning_rate(self, name: str, initial: float) -> SupportsFloat:
        """Return a rate that follows `schedule.lr`, and is logged as `schedule/NAME`.

        `Epochs` and `adam` take it as it is. Elsewhere, read it with `float` at each use.
        """
        return self._scheduled("lr", name, initial)

    def entropy_weight(self, name: str, initial: float) -> SupportsFloat:
        """Return a weight that follows `schedule.entropy`, as `learning_rate` does a rate."""
        return self._scheduled("entropy", name, initial)

    @cached_property
    def annealing(self) -> Annealing:
        """The scheduled values that have been asked for."""
        schedule = self.settings.schedule
        with unwatched():
            decays = schedule.decays
        return Annealing(schedule.iterations, schedule.env_steps) if decays else Annealing()

    def add_loss(self, name: str, loss: AuxiliaryLoss) -> None:
        """Add a loss to what `problem` gives, and its parameters to the row."""
        self._losses[name] = (loss, self._append(name, loss))

    @cached_property
    def row(self) -> Row:
        """The policy's parameters, and with `inner.learn_lr` a rate for each."""
        row, params = Row(), self.policy_params
        row.append("policy", self.policy.layout, params)
        if self.settings.inner.learn_lr:
            row.append("rates", self.policy.layout, torch.ones_like(params))
        return row

    @property
    def params(self) -> Params:
        """The initial row: the policy's parameters, and those that are trained with them."""
        self.layouts |= self.row.layouts
        self.columns |= {name: (x.start, x.stop) for name, x in self.row.columns.items()}
        return self.row.take()

    @property
    def action_columns(self) -> int:
        """The width of `rollouts.actions`. A discrete choice is one column: its index."""
        return self.sampler.driver.actions.columns

    @cached_property
    def fixed_tasks(self) -> list[Task]:
        """`batch.tasks` training tasks that stay the same throughout the run."""
        seed = self.seed.child("fixed tasks")
        return list(self.sampler.driver.sample_tasks(self.settings.batch.tasks, seed))

    def use_trials(
        self, pairs: bool = False, reached: bool = False, time_limits: bool = False
    ) -> Feedback:
        """Make each of the sampler's episodes a trial of `batch.episodes`. Call it first.

        Return the layout of what follows each observation. The arguments are those of `Trials`.
        """
        batch = self.settings.batch
        options = {"pairs": pairs, "reached": reached, "time_limits": time_limits}
        options["cut"] = batch.horizon is not None
        self.sampler = self.sampler.derived(partial(trial_sampler, batch.episodes, options))
        assert isinstance(self.sampler.family, Trials)
        return self.sampler.family.feedback

    def stream(self) -> Stream:
        """Return running environments that give segments of `batch.segment` steps."""
        batch = self.settings.batch
        tasks = None
        if batch.per_task:
            tasks = [task for task in self.fixed_tasks for _ in range(batch.envs)]
        envs = len(self.policy_params) * batch.envs
        return self.sampler.stream(envs, batch.segment, self.seed.child("tasks"), tasks)

    def preprocess(self) -> Preprocess:
        chosen, device = self.settings.preprocess, self.device
        observations, rewards = chosen.normalize_observations, chosen.normalize_rewards
        kept = None
        if observations and self.policy.encoder is not None:
            kept = unnormalized_columns(self.observation_space)
            kept = nn.functional.pad(kept, (0, self.observed - len(kept))).to(device)
        return Preprocess(
            observations=Moments.empty(self.observed, device) if observations else None,
            observation_clip=chosen.observation_clip if observations else 0.0,
            returns=Moments.empty(1, device) if rewards else None,
            discount=self.settings.advantage.discount,
            reward_scale=chosen.reward_scale,
            reward_clip=chosen.reward_clip,
            unnormalized=kept if kept is not None and kept.any() else None,
        )

    def advantages(self, gae_lambda: float, baseline: Baseline | None = None) -> Advantages:
        """Return the estimator of advantages. The baseline is by default fitted to each task."""
        options = self.settings.advantage
        return Advantages(
            discount=options.discount,
            weights=options.weights,
            standardize=options.standardize,
            chunk=self.settings.batch.chunk,
            baseline=baseline or self._task_baseline(),
            gae_lambda=gae_lambda,
            alarm=self._alarm,
        )

    def value_step(self, scheduled: bool = False) -> Step:
        """Return the baseline's own optimizer, whose rate follows the schedule if `scheduled`."""
        options = self.settings.baseline
        if options.rule:
            rule: Step = callable_from(options.rule, "problem, params, state, rng")
            return rule
        lr = self.learning_rate("baseline.lr", options.lr) if scheduled else options.lr
        return Epochs(lr, options.epochs, options.minibatches)

    def adapter(self, reuse: Reuse = "once") -> Adapter:
        """Return the inner optimizer with its advantages."""
        settings, _ = self.settings, self.value_params  # networks count as read in any case
        # Without tasks nothing is ever adapted.
        with nullcontext() if self.sampler.family.has_tasks else unwatched():
            adaptation = self.method.inner(settings).adaptation(self, reuse)
            own = self.inner_objective
            return Adapter(
                self.advantages(settings.inner.gae_lambda),
                self._with_std(adaptation) or adaptation,
                settings.batch.chunk,
                metrics=None if own is None else partial(objective_metrics, self.policy, own),
            )

    def is_exact(self) -> bool:
        """Tell whether the outer gradient passes through the inner step."""
        outer = self.method.outer(self.settings)
        return outer.differentiates and not self.settings.inner.first_order

    def exact(self, reuse: Reuse = "once") -> ExactAdaptation | None:
        """Return the inner step to differentiate through, or `None` for first order."""
        if not self.is_exact():
            return None
        optimizer = self.method.inner(self.settings)
        adaptation = optimizer.adaptation(self, reuse)
        if self.settings.inner.steps:
            self.modules.require_second_derivatives(self.policy.encoder, self.policy.cell)
            if not isinstance(adaptation, GradientAdaptation):
                raise UsageError(
                    f"The exact meta-gradient needs a GradientAdaptation or a subclass of it, and "
                    f"{type(optimizer).__name__} gave {type(adaptation).__name__}. Derive it from "
                    "that, or use --inner.first-order true."
                )
        if not isinstance(adaptation, GradientAdaptation):
            return None
        return self._with_std(adaptation, adaptation.whole_episodes) or adaptation

    @cached_property
    def inner_objective(self) -> Objective | LearnedObjective | None:
        """What `inner.objective` names. Only the exact meta-gradient can train its parameters."""
        if (reference := self.settings.inner.objective) is None:
            return None
        trainable = self.method.kind == "meta" and self.settings.inner.steps > 0
        return self._objective("inner.objective", reference, trainable and self.is_exact())

    def problem(
        self, optimizer: OuterOptimizer, options: Outer | None = None, joint: bool = False
    ) -> Callable[[Rollouts], PolicyProblem]:
        """Return the outer loss on a batch: the objective, the method's auxiliary loss, and with
        `joint` the value loss. Given `options` in place of `outer`, it is the objective alone."""
        chosen = options or self.settings.outer
        objective: Objective | LearnedObjective | None = None
        if chosen.objective and optimizer.uses_objective:
            objective = self._outer_objective if options is None else self.inner_objective
        entropy: SupportsFloat = chosen.entropy
        if optimizer.uses_objective and options is None:
            entropy = self.entropy_weight("outer.entropy", chosen.entropy)
        objective = extended(
            objective or optimizer.objective(chosen), partial(with_entropy, weight=entropy)
        )
        shared: dict[str, Any] = {"policy": self.policy}
        with unwatched():  # here it only says which ratios the log counts as clipped
            shared["clip"] = chosen.clip
        auxiliary = self._auxiliary() if optimizer.uses_objective and options is None else ()
        if joint:
            shared |= {"value": self.value, "coefficient": self.settings.baseline.coefficient}
        if joint or auxiliary:
            return partial(JointProblem, objective=objective, auxiliary=auxiliary, **shared)
        return partial(PolicyProblem, objective=objective, **shared)

    def step(self, optimizer: OuterOptimizer, options: Outer | None = None) -> Step:
        """Return the outer step, in chunks, on the parameters that the method trains.

        Given `options` in place of `outer`, the caller decides which parameters move, and no
        rate is scheduled.
        """
        chosen, chunk = options or self.settings.outer, self.settings.batch.chunk
        if chosen.rule:
            rule = callable_from(chosen.rule, "problem, params, state, rng")
            return self.restricted(InChunks(rule, chunk))
        self._building_inner_step = options is not None
        step: Step = InChunks(optimizer.step(self, chosen), chunk)
        self._building_inner_step = False
        if options is not None:
            return step
        # A trust region limits only the parameters on which the KL depends.
        unlimited = [*self._losses, "outer.objective"]
        with unwatched():
            unlimited += ["inner.objective"] * (chosen.kl_on == "initial")
        if not (optimizer.constrained and (modules := self.row.mask(unlimited)).any()):
            return self.restricted(step)
        lr = self.learning_rate("outer.module_lr", chosen.module_lr)
        adam = InChunks(Epochs(lr, chosen.module_epochs), chunk)
        return PolicyThenModules(
            Restricted(self.restricted(step), ~modules), Restricted(adam, modules, rest=False)
        )

    def restricted(self, step: Step) -> Step:
        """Return `step` on only those of the policy's parameters that the method trains."""
        return restricted(step, self.trained_columns())

    @contextmanager
    def noting_optimizers(self) -> Iterator[None]:
        """Count the method's `inner` and `outer` as asked if anything calls them inside."""

        def noted(hook: str, function: Callable[[Settings], Any], settings: Settings) -> Any:
            self.asked.add(hook)
            return function(settings)

        for hook in OPTIMIZER_HOOKS:
            setattr(self.method, hook, partial(noted, hook, getattr(self.method, hook)))
        try:
            yield
        finally:
            for hook in OPTIMIZER_HOOKS:
                delattr(self.method, hook)

    def _scheduled(self, kind: Kind, name: str, initial: float) -> SupportsFloat:
        """Where nothing would change, the schedule is not read, and so is reported as idle."""
        if not initial or self._building_inner_step:
            return initial
        if (shape := getattr(self.settings.schedule, kind)) == "constant":
            return initial
        final = getattr(self.settings.schedule, f"{kind}_final")
        return self.annealing.add(name, Scheduled(kind, float(initial), shape, final))

    @cached_property
    def _alarm(self) -> Alarm:
        return Alarm()

    def _task_baseline(self) -> Baseline:
        discount = self.settings.advantage.discount
        if self.value is not None:
            return RefittedBaseline(self.value, self.value_params[:1], self.value_step(), discount)
        if self.settings.baseline.kind == "linear":
            return LinearBaseline(discount, timed=self._timed)
        return no_baseline

    def _with_std(self, adaptation: Adaptation, whole_episodes: bool = False) -> WithStd | None:
        """Return the step followed by `inner.std`, if that is set and the policy is Gaussian."""
        self.asked.add("std")
        size, own = self.policy.size, self.policy.head.size
        if not own or (std := self.settings.inner.std) is None:
            return None
        return WithStd(adaptation, slice(size - own, size), std, whole_episodes)

    @cached_property
    def _outer_objective(self) -> Objective | LearnedObjective:
        assert self.settings.outer.objective is not None
        return self._objective("outer.objective", self.settings.outer.objective, True)

    def _objective(
        self, setting: str, reference: str, trainable: bool
    ) -> Objective | LearnedObjective:
        """A module, or a class of one, is trained with the policy."""
        found = load(reference)
        is_class = inspect.isclass(found) and issubclass(found, nn.Module)
        if not (is_class or isinstance(found, nn.Module)):
            objective: Objective = callable_from(reference, "pi, rollouts")
            return objective
        function = self.module(callable_from(reference, "") if is_class else lambda: found)
        _require_signature(function.module.forward, reference, "pi, rollouts")
        if not (function.size and self.settings.outer.train_objective):
            return function.module if is_class else found
        if not trainable:
            _log.warning(
                "The parameters of %s stay as they are: only the exact meta-gradient reaches them.",
                setting,
            )
            return function.module if is_class else found
        return LearnedObjective(function, self._append(setting, function), self.policy.unpack)

    @cached_property
    def _losses(self) -> dict[str, tuple[AuxiliaryLoss, slice]]:
        return {}

    def _auxiliary(self) -> tuple[tuple[AuxiliaryLoss, slice], ...]:
        """Return the added losses, the method's `auxiliary_loss` among them."""
        if "auxiliary_loss" not in self.asked:
            self.asked.add("auxiliary_loss")
            function = self.modules.function(partial(self.method.auxiliary_loss, self))
            if function is not None:
                name = type(function.module).__name__
                _require_signature(function.module.forward, name, "features, rollouts")
                self.add_loss("auxiliary", ModuleLoss(function))
            elif overrides(self.method, "auxiliary_loss"):
                name = type(self.method).__name__
                _log.warning("%s.auxiliary_loss returned None, so there is no extra loss.", name)
        return tuple(self._losses.values())

    def _append(self, name: str, network: Any) -> slice:
        rng = self.seed.child("parameters", name).rng()
        params = torch.stack([network.init(rng) for _ in self.policy_params])
        return self.row.append(name, network.layout, params.to(self.device))


def callable_from(reference: str, arguments: str) -> Any:
    """Load a user's callable, and refuse it now if it could not be called later."""
    found = load(reference)
    _require_signature(found, reference, arguments)
    return found


def _require_signature(function: Any, name: str, arguments: str) -> None:
    try:
        inspect.signature(function).bind(*filter(None, arguments.split(", ")))
    except TypeError:
        raise UsageError(f"{name} must be a callable that takes ({arguments}).") from None
