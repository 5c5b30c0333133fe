"""What `--inner` and `--outer` choose. No torch is imported here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

from metarl.config.learning import Outer
from metarl.config.settings import Settings
from metarl.methods.component import Component

if TYPE_CHECKING:
    from metarl.core.problem import Step
    from metarl.core.protocols import Adaptation, Learner, Objective
    from metarl.methods.kit import Kit

Reuse = Literal["once", "by step", "by episode"]
"""Whether a support serves one outer update, or several with importance weights, and which."""


@dataclass(frozen=True)
class Cell:
    """What a pair of an inner and an outer optimizer amounts to."""

    label: Literal["multi-task", "distillation", "exact", "first-order", "refused"]
    reason: str = ""
    nearest: tuple[str, str] | None = None
    experimental: bool = False
    """No paper stands behind the pair."""
    poor: bool = False
    """With one inner step and its presets, it learns navigation badly or not at all."""

    @property
    def valid(self) -> bool:
        return self.label != "refused"

    def __str__(self) -> str:
        return self.label + "*" * self.experimental + "!" * self.poor


class InnerOptimizer(Component):
    """Adapts a policy to one task."""

    name: ClassVar[str] = "custom"
    adapts: ClassVar[bool] = True
    """False for the one that takes no step in training."""
    differentiable: ClassVar[bool] = False
    """The outer gradient can pass through its step, and does so by default."""
    exact_on_request: ClassVar[bool] = False
    """It is first-order by default, but differentiable without `inner.first_order`."""
    poor_under: ClassVar[Collection[str]] = ()
    """The outer optimizers under which it was measured to be `Cell.poor`."""

    def adaptation(self, kit: "Kit", reuse: Reuse) -> "Adaptation":
        """Return the inner update. It should move only `kit.adapted_columns()`."""
        raise NotImplementedError

    def build(self, kit: "Kit", outer: "OuterOptimizer") -> "Learner":
        """Return the meta-learner of this pair."""
        return outer.build(kit)

    def pair(self, outer: "OuterOptimizer") -> Cell:
        return outer.pair(self)

    def cell(self, outer: "OuterOptimizer") -> Cell:
        """Return `pair`, with the mark of what was measured."""
        found = self.pair(outer)
        return replace(found, poor=True) if outer.name in self.poor_under else found

    def check(self, settings: Settings) -> Iterator[str]:
        if self.adapts and not self.differentiable:
            if not (settings.inner.first_order or self.exact_on_request):
                yield (
                    f"Inner {self.name} cannot be differentiated through. "
                    "Use --inner.first-order true, or --inner vpg for the exact meta-gradient."
                )
            if settings.inner.head_only:
                yield f"Inner {self.name} moves every parameter. Use --inner vpg with head_only."


class OuterOptimizer(Component):
    """Moves the trained parameters. A base algorithm is one of these alone."""

    name: ClassVar[str] = "custom"
    constrained: ClassVar[bool] = False
    """The KL alone gives the size of its step."""
    uses_objective: ClassVar[bool] = True
    """It minimises `objective` on the query rollouts. Otherwise those only serve the log."""
    differentiates: ClassVar[bool] = True
    """It uses the derivative of the adaptation. Otherwise it moves toward the result."""
    distributable: ClassVar[bool] = False
    """Its update is a sum over tasks, which workers can share."""
    experimental: ClassVar[bool] = False

    def objective(self, options: Outer) -> "Objective":
        """Return its loss. On a first update the ratio surrogate has the plain policy gradient."""
        from metarl.losses.surrogates import ratio_surrogate

        return ratio_surrogate

    def step(self, kit: "Kit", options: Outer) -> "Step":
        """Return its step. `Kit.step` adds chunks, a user's rule and frozen parameters."""
        raise NotImplementedError

    def takes_minibatches(self, settings: Settings) -> bool:
        """Tell whether its step may ask a problem for a `minibatch`. A user's rule may."""
        return bool(settings.outer.rule)

    def reuse(self, settings: Settings) -> Reuse:
        """Say whether it makes several updates through one support."""
        return "once"

    def build(self, kit: "Kit") -> "Learner":
        """Return the meta-learner that has it as the outer optimizer."""
        from metarl.methods.maml.build import maml_arguments
        from metarl.methods.maml.learner import MamlLearner

        return MamlLearner(**maml_arguments(kit, self))

    def pair(self, inner: InnerOptimizer) -> Cell:
        """Say how it learns through `inner` by default, or why it cannot."""
        if not inner.adapts:
            return Cell("multi-task")
        exact = inner.differentiable and self.differentiates
        return Cell("exact" if exact else "first-order", experimental=self.experimental)
