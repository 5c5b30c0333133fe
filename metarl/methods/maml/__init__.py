"""MAML with any inner and outer optimizer, and the named methods that are such a pair."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from metarl.config.learning import Outer
from metarl.config.settings import Settings
from metarl.methods.component import Component, Need, shipped
from metarl.methods.declaration import Declaration
from metarl.methods.method import CANNOT_DISTRIBUTE, Method
from metarl.methods.optimizer import Cell, InnerOptimizer, OuterOptimizer

if TYPE_CHECKING:
    from metarl.core.problem import Step
    from metarl.core.protocols import Learner
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes


class Maml(Method):
    """Any pair of optimizers: choose with --inner and --outer.

    Finn et al. (2017), https://arxiv.org/abs/1703.03400
    """

    def build(self, kit: "Kit") -> "Learner":
        return self.inner(kit.settings).build(kit, self.outer(kit.settings))

    def components(self, settings: Settings) -> Sequence[Component]:
        return self.inner(settings), self.outer(settings)

    def describe(self, settings: Settings) -> str:
        named = type(self) is not Maml
        return "" if named else f" --inner {settings.inner.method} --outer {settings.outer.method}"

    def distribute(self, learner: "Learner", settings: Settings) -> "Learner":
        from metarl.methods.maml.distributed import distributed

        return distributed(learner, settings, type(self))

    def check_pair(self, settings: Settings) -> Iterator[str]:
        inner, outer = self.inner(settings), self.outer(settings)
        if not settings.inner.steps:
            none = settings.inner.model_copy(update={"method": "none"})
            inner = Method.inner(self, settings.model_copy(update={"inner": none}))
        if (found := inner.pair(outer)).nearest is not None:
            yield (
                f"Inner {inner.name} does not combine with outer {outer.name}: {found.reason}. "
                "The nearest valid pair is --inner {} --outer {}.".format(*found.nearest)
            )

    def check(self, settings: Settings) -> Iterator[str]:
        s, outer = settings, self.outer(settings)
        if s.batch.segment:
            yield "Meta-learners adapt on whole episodes. Use --batch.horizon, not --batch.segment."
        if s.baseline.joint:
            yield "A meta-learner fits its baseline to each task. Use --baseline.joint false."
        first_order = s.inner.first_order or not outer.differentiates
        if s.inner.learn_lr and (first_order or not s.inner.steps):
            yield "Learned rates need the exact meta-gradient. Use meta-sgd without first order."
        if s.inner.learn_lr and s.outer.kl_on == "initial" and outer.constrained:
            yield "The initial policy's KL does not limit learned rates. Use --outer.kl-on adapted."

    def cautions(self, settings: Settings) -> Iterator[str]:
        inner, outer = self.inner(settings), self.outer(settings)
        if settings.inner.steps == 1 and inner.cell(outer).poor:
            yield (
                f"Inner {inner.name} under outer {outer.name} learns navigation badly or not at "
                "all, with one inner step and its presets. `metarl list` marks such pairs with !."
            )

    def check_workers(self, settings: Settings) -> Iterator[str]:
        if settings.worker.update and not self.outer(settings).distributable:
            yield CANNOT_DISTRIBUTE
        if settings.worker.update and settings.preprocess.normalize_rewards:
            yield (
                "Normalised rewards make each task's adaptation depend on the other workers' "
                "rollouts. Use --preprocess.normalize-rewards false, or --worker.update false."
            )

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        s = sizes.settings
        if not self.inner(s).replays:
            yield from sizes.policy_gradient()
        if sizes.phase == "training":
            size = 2 * s.batch.tasks * s.inner.steps * sizes.policy
            yield Need(size, "each task's parameters", "batch.tasks policy.hidden policy.memory")


class MamlTrpo(Maml):
    """MAML with a trust-region outer step (Finn et al. 2017).

    https://arxiv.org/abs/1703.03400
    """

    defaults = {"inner": "vpg", "outer": "trpo"}
    presets = shipped(__file__, "maml-trpo")


class MamlVpg(Maml):
    """MAML with one Adam step on the meta-gradient."""

    defaults = {"inner": "vpg", "outer": "vpg"}
    presets = shipped(__file__, "maml-vpg")


class MamlPpo(Maml):
    """MAML with clipped PPO epochs as the outer step."""

    defaults = {"inner": "vpg", "outer": "ppo"}
    presets = shipped(__file__, "maml-ppo")


class MamlNpo(Maml):
    """MAML with penalty L-BFGS as the outer step."""

    defaults = {"inner": "vpg", "outer": "npo"}
    presets = shipped(__file__, "maml-npo")


class Fomaml(Maml):
    """First-order MAML-TRPO (Finn et al. 2017).

    https://arxiv.org/abs/1703.03400, section 5.2
    """

    defaults = {"inner": {"method": "vpg", "first_order": True}, "outer": "trpo"}
    presets = shipped(__file__, "fomaml")


class EMaml(Maml):
    """MAML-TRPO that also credits exploration before adaptation (Stadie et al. 2018).

    https://arxiv.org/abs/1803.01118
    """

    defaults = {"inner": {"method": "vpg", "estimator": "e_maml", "credit": 0.02}, "outer": "trpo"}
    presets = shipped(__file__, "e-maml")


class Promp(Maml):
    """Proximal meta-policy search (Rothfuss et al. 2019).

    https://arxiv.org/abs/1810.06784
    """

    defaults = {
        "inner": {"method": "vpg", "estimator": "lvc"},
        "outer": {"method": "ppo", "clip": 0.3, "epochs": 5, "lr": 1e-3},
        "outer.kl_on": "initial",
        "outer.kl_penalty": 5e-4,
    }
    presets = shipped(__file__, "promp")


class MetaSgd(Maml):
    """MAML-TRPO that learns an inner rate for each parameter (Li et al. 2017).

    https://arxiv.org/abs/1707.09835
    """

    defaults = {"inner": {"method": "vpg", "learn_lr": True}, "outer": "trpo"}
    presets = shipped(__file__, "meta-sgd")


class MamlExplore(Maml):
    """MAML-TRPO that explores with wide noise, and acts with little once it has adapted."""

    defaults = {
        "inner": {"method": "vpg", "learn_lr": True, "lr": 0.4, "std": 0.5},
        "outer": {"method": "trpo", "max_kl": 0.05, "damping": 0.01},
        "policy": {"spread": "fixed", "std": 2.0, "head_gain": 0.1},
        # The rates are learned for the noisy start. They are far too large for a further step.
        "eval.rate_decay": 0.003,
    }
    presets = shipped(__file__, "maml-explore")


class MamlSmallBatch(MamlExplore):
    """The same with long steps on few episodes, to save samples."""

    defaults = {"batch.episodes": 2, "policy.hidden": [32, 32], "outer.max_kl": 0.2}
    presets = shipped(__file__, "maml-small-batch")


class Anil(Maml):
    """MAML-TRPO that adapts only the policy's head (Raghu et al. 2020).

    https://arxiv.org/abs/1909.09157
    """

    defaults = {"inner": {"method": "vpg", "head_only": True}, "outer": "trpo"}


class Reptile(Maml):
    """Move toward the adapted parameters (Nichol et al. 2018).

    https://arxiv.org/abs/1803.02999
    """

    defaults = {"inner": {"method": "vpg", "steps": 3}, "outer": "reptile"}


class OuterReptile(OuterOptimizer):
    name, uses_objective, differentiates = "reptile", False, False
    defaults = {"outer.lr": 0.5}
    presets = shipped(__file__, "outer-reptile")

    def step(self, kit: "Kit", options: Outer) -> "Step":
        from metarl.methods.maml.reptile import ReptileStep

        return ReptileStep(kit.learning_rate("outer.lr", options.lr), kit.trained_columns())

    def pair(self, inner: InnerOptimizer) -> Cell:
        if inner.adapts:
            return super().pair(inner)
        reason = "Reptile moves toward the adapted parameters, and nothing adapts them"
        return Cell("refused", reason, nearest=("vpg", self.name))

    def check(self, settings: Settings) -> Iterator[str]:
        if settings.outer.objective or settings.outer.rule:
            yield "Reptile has no objective or rule to replace. Use --outer vpg with your own."
        if settings.inner.estimator == "e_maml":
            yield "Reptile has no outer loss for e_maml to add to. Use --outer trpo."


DECLARED = Declaration(
    methods={
        "maml": Maml,
        "maml-trpo": MamlTrpo,
        "maml-vpg": MamlVpg,
        "maml-ppo": MamlPpo,
        "maml-npo": MamlNpo,
        "fomaml": Fomaml,
        "e-maml": EMaml,
        "promp": Promp,
        "meta-sgd": MetaSgd,
        "maml-explore": MamlExplore,
        "maml-small-batch": MamlSmallBatch,
        "anil": Anil,
        "reptile": Reptile,
    },
    outer=[OuterReptile],
)
