"""The on-policy inner optimizers."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from metarl.config.learning import Inner
from metarl.config.options import Layer
from metarl.config.settings import Settings
from metarl.methods.component import Component, shipped
from metarl.methods.optimizer import InnerOptimizer, Reuse

if TYPE_CHECKING:
    from metarl.core.problem import Step
    from metarl.core.protocols import Adaptation, Objective
    from metarl.meta.adaptation import GradientAdaptation
    from metarl.methods.kit import Kit


class SmallBatchPresets(Component):
    """The batch and network that the inner optimizers with a costly step have in common."""

    presets = shipped(__file__, "small-batch")


class OnPolicyInner(InnerOptimizer):
    """An objective on the support, and a way to descend it."""

    clips = False
    """Its objective is PPO's clipped surrogate."""
    penalizes = False
    """Its objective has a KL penalty."""
    # With one inner step, Reptile is multi-task training.
    poor_under: ClassVar[Collection[str]] = ("reptile",)

    def objective(self, options: Inner) -> "Objective":
        from metarl.losses import surrogates

        if self.clips:
            return partial(surrogates.clipped_surrogate, clip=options.clip)
        return surrogates.dice if options.estimator == "dice" else surrogates.ratio_surrogate


class GradientInner(OnPolicyInner):
    """Plain gradient steps."""

    differentiable = True

    def adaptation(self, kit: "Kit", reuse: Reuse) -> "Adaptation":
        from metarl.methods.on_policy.adaptation import gradient_adaptation

        return gradient_adaptation(kit, self, reuse)

    def check(self, settings: Settings) -> Iterator[str]:
        if settings.inner.estimator == "dice" and (self.clips or self.penalizes):
            yield "The dice estimator replaces the inner objective. Use it with --inner vpg."


class StepInner(OnPolicyInner):
    """Any step, as a black box."""

    defaults = {"inner.first_order": True}

    def step(self, options: Inner) -> "Step":
        raise NotImplementedError

    def adaptation(self, kit: "Kit", reuse: Reuse) -> "Adaptation":
        from metarl.methods.on_policy.adaptation import step_adaptation

        return step_adaptation(kit, self)


class ExactStepInner(StepInner):
    """A step that can be differentiated through, or taken as a black box for first order."""

    differentiable = True
    defaults = {"inner.first_order": False}

    def exact_step(self, options: Inner, plain: "GradientAdaptation") -> "GradientAdaptation":
        """Return the step on the objective of `plain`, whose rate is 1 where a parameter adapts."""
        raise NotImplementedError

    def adaptation(self, kit: "Kit", reuse: Reuse) -> "Adaptation":
        from metarl.methods.on_policy.adaptation import unit_adaptation

        if not kit.is_exact():
            return super().adaptation(kit, reuse)
        return self.exact_step(kit.settings.inner, unit_adaptation(kit, self, reuse))

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """Another objective may lack the further derivatives, so exactness must be asked for."""
        replaced = settings.inner.objective or settings.inner.estimator == "dice"
        asked = "inner.first_order" in chosen
        return {"inner.first_order": True} if replaced and not asked else {}

    def check(self, settings: Settings) -> Iterator[str]:
        if settings.inner.head_only:
            yield f"Inner {self.name} moves every parameter. Use --inner vpg with head_only."
        if settings.inner.learn_lr:
            yield f"Inner {self.name} has no rates to learn. Use --inner vpg with learn_lr."
        if settings.inner.estimator == "dice" and self.clips and not settings.inner.first_order:
            yield "The dice estimator replaces the inner objective. Use it with --inner vpg."


class NoInner(GradientInner):
    """The multi-task baseline. At test time it is fine-tuned by the policy gradient."""

    name, adapts = "none", False
    poor_under = ()
    defaults = {"inner.steps": 0}

    def check(self, settings: Settings) -> Iterator[str]:
        if settings.inner.steps:
            yield "Inner none takes no steps. Use --inner.steps 0, or --inner vpg."


class InnerVpg(GradientInner):
    name = "vpg"
    presets = shipped(__file__, "inner-vpg")


class InnerVpgGae(GradientInner):
    name = "vpg-gae"
    defaults = {"inner.gae_lambda": 0.97}


class InnerPpo(SmallBatchPresets, GradientInner):
    name, clips = "ppo", True
    # The first epoch, which nothing clips, does most of the moving.
    defaults = {"inner": {"lr": 0.1, "epochs": 2}}


class InnerPpoPenalty(SmallBatchPresets, GradientInner):
    name, penalizes = "ppo-penalty", True
    poor_under = ("reptile", "npo", "ddpg")
    # Plain gradient steps diverge once rate x penalty x the KL's curvature passes 2. Through
    # several unclipped epochs, the `maml` estimator is too erratic for an Adam outer step.
    defaults = {"inner": {"lr": 0.05, "epochs": 3, "kl_penalty": 0.1, "estimator": "lvc"}}
    presets = shipped(__file__, "inner-ppo-penalty")


class InnerTrpo(SmallBatchPresets, ExactStepInner):
    name, poor_under = "trpo", ("reptile", "td3", "top")
    # One step has to reach the task, so its region is far wider than a base algorithm's. Strong
    # damping keeps so long a step from fitting the noise of a few episodes.
    defaults = {"inner": {"max_kl": 0.5, "damping": 1.0}}

    def step(self, options: Inner) -> "Step":
        from metarl.steps.trust_region import TrustRegion

        return TrustRegion(options.max_kl, damping=options.damping)

    def exact_step(self, options: Inner, plain: "GradientAdaptation") -> "GradientAdaptation":
        from metarl.meta.exact_steps import NaturalGradientAdaptation

        return NaturalGradientAdaptation(
            **vars(plain), max_kl=options.max_kl, damping=options.damping
        )


class InnerNpo(SmallBatchPresets, ExactStepInner):
    name, differentiable, exact_on_request = "npo", False, True
    poor_under = ("reptile", "ddpg", "td3", "top")
    # The exact step solves a minimisation to convergence, which takes many times as long.
    defaults = {"inner": {"max_kl": 0.05, "first_order": True}}
    presets = shipped(__file__, "inner-npo")

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        return super().derive(settings, chosen) | without_unfit_std(settings, chosen)

    def step(self, options: Inner) -> "Step":
        from metarl.steps.penalty_lbfgs import PenaltyLBFGS

        return PenaltyLBFGS(options.max_kl)

    def exact_step(self, options: Inner, plain: "GradientAdaptation") -> "GradientAdaptation":
        from metarl.meta.exact_steps import PenaltyAdaptation

        return PenaltyAdaptation(**vars(plain), max_kl=options.max_kl, damping=options.damping)


class InnerAdam(SmallBatchPresets, ExactStepInner):
    name, clips = "adam", True
    # With the usual epsilon every parameter moves by the rate, however small its gradient.
    defaults = {"inner": {"lr": 0.02, "epochs": 2, "epsilon": 0.01}}

    def step(self, options: Inner) -> "Step":
        from metarl.steps.epochs import Epochs

        return Epochs(options.lr, options.epochs, epsilon=options.epsilon)

    def exact_step(self, options: Inner, plain: "GradientAdaptation") -> "GradientAdaptation":
        from metarl.meta.exact_steps import AdamAdaptation

        steps = replace(plain, rate=options.lr * plain.rate, epochs=options.epochs)
        return AdamAdaptation(**vars(steps), epsilon=options.epsilon)


def without_unfit_std(settings: Settings, chosen: Layer) -> Layer:
    """Unset a preset's `inner.std` where the policy has no fixed Gaussian noise to replace."""
    policy = settings.policy
    fits = policy.spread == "fixed" and policy.distribution == "gaussian"
    return {} if fits or "inner.std" in chosen else {"inner.std": None}
