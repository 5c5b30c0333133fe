"""Divide-and-Conquer: alone, and as the outer and the inner optimizer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from metarl.config.options import Layer
from metarl.config.settings import Settings
from metarl.methods.component import Component, Need, shipped
from metarl.methods.declaration import Declaration
from metarl.methods.dnc.options import DncOptions
from metarl.methods.maml import Maml
from metarl.methods.on_policy import OnPolicy
from metarl.methods.on_policy.inner import SmallBatchPresets, without_unfit_std
from metarl.methods.optimizer import Cell, InnerOptimizer, OuterOptimizer, Reuse

if TYPE_CHECKING:
    from metarl.core.protocols import Adaptation, Learner
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes


class _Locals(Component):
    def check(self, settings: Settings) -> Iterator[str]:
        if settings.policy.memory:
            yield "DnC compares its locals state by state, which needs --policy.memory 0."


class _LocalsAndCentre(_Locals):
    def check(self, settings: Settings) -> Iterator[str]:
        s, partition = settings, DncOptions.of(settings).partition
        if s.batch.segment:
            yield (
                "DnC divides episodes by their starts, so it needs whole ones. "
                "Use --batch.segment 0."
            )
        if s.baseline.joint:
            yield "DnC fits its baseline to each context. Use --baseline.joint false."
        if s.policy.parameter_noise:
            yield "DnC has no one policy to perturb. Use --policy.parameter-noise 0."
        if s.batch.per_task:
            yield "One learner per task needs a base algorithm such as ppo or sac."
        if partition not in ("start", "task") and ":" not in partition:
            yield f"dnc.partition is {partition}, but must be start, task or file.py:name."

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        if sizes.phase == "training":
            options, (rows, length, names) = DncOptions.of(sizes.settings), sizes.batch()
            yield Need(options.contexts * sizes.policy, "the locals", "dnc.contexts policy.hidden")
            steps = int(options.central_share) * rows * length
            yield Need(2 * steps * sizes.step, "the centre's steps", f"dnc.central_share {names}")


class Dnc(_LocalsAndCentre, OnPolicy):
    """Divide-and-Conquer: local policies for contexts, distilled into one (Ghosh et al. 2018).

    https://arxiv.org/abs/1711.09874
    """

    Options = DncOptions
    defaults = {
        "batch": {"segment": 0, "tasks": 40},
        "baseline": {"kind": "linear"},
        "outer": {"method": "dnc", "gae_lambda": 0.95, "damping": 0.01, "curvature_fraction": 1.0},
        "outer.epochs": 5,
        "dnc": {"partition": "start"},
    }
    presets = shipped(__file__, "dnc")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.dnc.build import alone

        return alone(kit)

    def as_experts(self, tasks: int) -> dict[str, object]:
        return {"dnc.partition": "task"}


class MetaDnc(Maml):
    """DnC over initialisations, distilled after adaptation (experimental)."""

    Options = DncOptions
    defaults = {"inner": "vpg", "outer": "dnc", "dnc": {"local": "trpo", "central": "trpo"}}
    presets = shipped(__file__, "meta-dnc")


class InnerDnc(SmallBatchPresets, _Locals, InnerOptimizer):
    name, poor_under = "dnc", ("reptile", "imitation")
    defaults = {
        "inner": {"first_order": True, "max_kl": 0.5},
        "dnc": {"local": "trpo", "epochs": 10, "minibatches": 2},
    }
    presets = shipped(__file__, "inner-dnc")

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        return without_unfit_std(settings, chosen)

    def adaptation(self, kit: "Kit", reuse: Reuse) -> "Adaptation":
        from metarl.methods.dnc.build import adaptation

        return adaptation(kit)

    def pair(self, outer: OuterOptimizer) -> Cell:
        if not outer.experimental:
            return Cell("first-order", experimental=True)
        reason = "inner dnc is a first-order step for on-policy, imitation or Reptile outer updates"
        return Cell("refused", reason, nearest=("trpo", outer.name))


class OuterDnc(_LocalsAndCentre, OuterOptimizer):
    name, experimental = "dnc", True
    defaults = {"outer.epochs": 5, "dnc": {"partition": "task", "teachers": "leading"}}
    presets = shipped(__file__, "outer-dnc")

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """Only a centre that imitates all locals has a batch of its own to size."""
        preset = DncOptions.of(settings).central_share != DncOptions().central_share
        sized = preset or "dnc.central_share" in chosen
        return {"dnc.teachers": "all"} if sized and "dnc.teachers" not in chosen else {}

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.dnc.build import outer

        return outer(kit)


DECLARED = Declaration(
    methods={"dnc": Dnc, "meta-dnc": MetaDnc},
    inner=[InnerDnc],
    outer=[OuterDnc],
    tables=[DncOptions],
)
