"""An off-policy update alone, as the inner optimizer, and as the outer one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from metarl.config.learning import Outer
from metarl.config.settings import Settings
from metarl.methods.component import Need, shipped
from metarl.methods.method import Method
from metarl.methods.off_policy.options import OffPolicyOptions, ReplayOptions
from metarl.methods.off_policy.parts import ActorCriticParts
from metarl.methods.optimizer import Cell, InnerOptimizer, OuterOptimizer, Reuse

if TYPE_CHECKING:
    from metarl.core.problem import Step
    from metarl.core.protocols import Learner
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes

_ACTOR = {"activation": "relu", "spread": "fixed", "head_gain": 0.1}
_RAW = {"normalize_observations": False, "normalize_rewards": False}
_SMALL = {"critic_hidden": [64, 64], "critic_lr": 3e-3, "tau": 0.05, "temperature": 0.05}


class OffPolicy(ActorCriticParts, Method):
    """Act, remember, and learn from replay, step by step."""

    kind, Options = "base", OffPolicyOptions
    defaults = {
        "batch": {"tasks": 8, "segment": 1000, "envs": 1},
        "policy": {"hidden": [256, 256], **_ACTOR},
        "preprocess": _RAW,
        "eval": {"tasks": 20, "deterministic": True},
        "checkpoint": {"every": 25},
    }
    presets = shipped(__file__, "alone")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.off_policy.build import alone

        return alone(kit, self)

    def check(self, settings: Settings) -> Iterator[str]:
        if not settings.batch.segment:
            yield (
                f"{self.name} learns between steps. Set --batch.segment to the steps per iteration."
            )
        envs = settings.batch.envs * (settings.batch.tasks if settings.batch.per_task else 1)
        if envs > (settings.simulator.copies or envs):
            yield (
                f"{self.name} learns after each step of all its {envs} environments, so they "
                f"cannot take turns. Lower batch.envs{' or batch.tasks' * settings.batch.per_task}"
                ", or raise simulator.copies."
            )
        if settings.inner.steps or settings.inner.learn_lr:
            yield f"{self.name} does not adapt. Use: maml --inner vpg --outer {self.name}"

    def check_workers(self, settings: Settings) -> Iterator[str]:
        if settings.has_workers:
            yield (
                f"{self.name} changes its policy after every step, so workers could not finish a "
                "rollout by themselves. Leave out --workers and --ray, or use ppo."
            )

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        s, members = sizes.settings, sizes.members
        yield self.critic_memory(sizes, members, sizes.per_task)
        yield self.replay_memory(sizes, members, s.batch.segment * s.batch.envs, sizes.per_task)
        if sizes.phase == "training":
            yield self.update_memory(sizes, members)
        if sizes.phase == "evaluation" and s.eval.steps:
            yield from self.adaptation_memory(sizes, sizes.test_group, "batch.chunk")


class OffPolicyInner(ActorCriticParts, InnerOptimizer):
    """Each task's actor and critics learn from a replay of its episodes."""

    defaults = {
        "batch": {"tasks": 10, "episodes": 4},
        "policy": {"hidden": [64, 64], **_ACTOR},
        "advantage": {"discount": 0.7},
        "inner": {"first_order": True},
        "off_policy": {"actor_lr": 3e-4, "exploration_std": 1.0, **_SMALL},
        "replay": {"batch": 128, "updates": 100},
        "eval": {"episodes": 4, "deterministic": True},
    }
    presets = shipped(__file__, "inner")

    def build(self, kit: "Kit", outer: OuterOptimizer) -> "Learner":
        from metarl.methods.off_policy.build import reptile

        return reptile(kit, self)

    def pair(self, outer: OuterOptimizer) -> Cell:
        if not outer.differentiates:
            return outer.pair(self)
        reason = "it needs a critic to start from, and only Reptile trains one for it"
        return Cell("refused", reason, nearest=(self.name, "reptile"))

    def check(self, settings: Settings) -> Iterator[str]:
        inner, interval = settings.inner, OffPolicyOptions.of(settings).actor_interval
        if inner.objective:
            yield f"{self.name} has no objective or rule to replace. Use them with ppo or trpo."
        if not inner.steps:
            yield (
                f"Inner {self.name} with no steps does nothing. Use --inner none, or "
                "--inner.steps 1."
            )
        if ReplayOptions.of(settings).updates * inner.steps < interval:
            yield f"The actor would never move. Set --replay.updates to {interval} or more."

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        s = sizes.settings
        yield self.critic_memory(sizes, 1)
        if sizes.phase == "training":
            yield from self.adaptation_memory(sizes, s.batch.tasks, "batch.tasks")
        if sizes.phase == "evaluation" and s.eval.steps:
            yield from self.adaptation_memory(sizes, sizes.test_group, "batch.chunk")


class OffPolicyOuter(ActorCriticParts, OuterOptimizer):
    """The initial policy climbs each task's critics, through the adaptation."""

    squashes, uses_objective, experimental = True, False, True
    defaults = {
        "preprocess": _RAW,
        "batch": {"episodes": 5},
        "policy": {"hidden": [64, 64], "std": 0.7, **_ACTOR},
        "off_policy": {"actor_lr": 1e-3, **_SMALL},
        "replay": {"capacity": 100_000, "batch": 128, "updates": 30},
        "eval": {"deterministic": True},
    }
    presets = shipped(__file__, "outer")

    def step(self, kit: "Kit", options: Outer) -> "Step":
        from metarl.methods.off_policy.build import outer_step

        return outer_step(kit, self)

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.off_policy.build import outer

        return outer(kit, self)

    def reuse(self, settings: Settings) -> Reuse:
        return "by step" if ReplayOptions.of(settings).updates > 1 else "once"

    def check(self, settings: Settings) -> Iterator[str]:
        s, name = settings, self.name
        if s.inner.estimator == "e_maml":
            yield f"Outer {name} has no query return to credit. Use --inner.estimator maml or lvc."
        if s.preprocess.normalize_observations or s.preprocess.normalize_rewards:
            yield (
                f"Outer {name} would replay values scaled by outdated statistics. Use "
                "--preprocess.normalize-observations false --preprocess.normalize-rewards false."
            )

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        s = sizes.settings
        added = (1 + s.inner.steps) * s.batch.episodes * sizes.horizon
        yield self.critic_memory(sizes, s.batch.tasks, "batch.tasks")
        yield self.replay_memory(sizes, s.batch.tasks, added, "batch.tasks")
        if sizes.phase == "training":
            yield self.update_memory(sizes, s.batch.tasks)
