"""TD3 and SAC with a memory."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from metarl.config.settings import Settings
from metarl.methods.component import Need, shipped
from metarl.methods.declaration import Declaration
from metarl.methods.off_policy.options import OffPolicyOptions, ReplayOptions
from metarl.methods.recurrent.options import RecurrentOptions
from metarl.methods.trials import TrialMethod

if TYPE_CHECKING:
    from metarl.core.protocols import Learner
    from metarl.core.tasks import Family
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes


class RecurrentActorCritic(TrialMethod):
    """An actor and twin critics, with separate memories, that learn from a replay of trials."""

    Options, replays = RecurrentOptions, True
    options: RecurrentOptions
    soft: ClassVar[bool]
    """The actor is stochastic, and its entropy is rewarded."""
    defaults = {
        "batch.tasks": 16,
        "policy": {"memory": 32, "hidden": [64, 64], "activation": "relu", "head_gain": 0.1},
        "advantage.discount": 0.9,
        "off_policy": {"critic_hidden": [64, 64], "actor_lr": 1e-3, "critic_lr": 1e-3, "tau": 0.02},
        "replay": {"batch": 16, "updates": 100},
    }
    presets = shipped(__file__, "recurrent")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.recurrent.build import build

        return build(kit, self.options, self.soft)

    def derive(self, settings: Settings, chosen: dict[str, Any]) -> dict[str, Any]:
        """A preset's window gives way to a transformer, which needs whole trials."""
        whole = settings.policy.cell == "transformer" and "method.window" not in chosen
        return super().derive(settings, chosen) | ({"method.window": 0} if whole else {})

    def check(self, settings: Settings) -> Iterator[str]:
        s, name = settings, settings.algorithm
        if s.policy.cell == "transformer" and self.options.window:
            yield (
                "A transformer reads the time, and windows would never show it the later steps of "
                "a trial. Use --method.window 0. To shorten its attention, use --policy.window."
            )
        if s.policy.distribution == "beta" or s.policy.action_scale is not None:
            yield f"{name} squashes actions onto the whole box. Leave out beta and action_scale."
        if s.policy.parameter_noise:
            yield f"{name} explores with action noise. Use --policy.parameter-noise 0."
        if OffPolicyOptions.of(s).exploration == "ou":
            yield f"{name} explores with independent noise. Use --off-policy.exploration gaussian."
        if s.outer.objective or s.outer.rule:
            yield f"{name} has no objective or rule to replace. Use them with rl2."

    def check_family(self, settings: Settings, family: "Family") -> Iterator[str]:
        from metarl.core.spaces import Choice, action_parts

        parts = action_parts(space := family.action_space)
        if len(parts) == 1 and isinstance(parts[0], Choice):
            if not self.soft:
                yield f"{settings.algorithm} needs continuous actions. Use recurrent-sac."
        elif any(isinstance(part, Choice) or not part.bounded.all() for part in parts):
            yield (
                f"{settings.algorithm} needs bounded continuous actions"
                f"{', or one Discrete choice' * self.soft}, not {space}. Use rl2 or varibad."
            )

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        s, replay = sizes.settings, ReplayOptions.of(sizes.settings)
        hidden, length = OffPolicyOptions.of(s).critic_hidden, s.batch.episodes * sizes.horizon
        size = 2 * sizes.mlp(s.policy.memory, *hidden, 1)
        size += 3 * self.options.state_embedding * s.policy.memory
        yield sizes.network(size, "the critics", "off_policy.critic_hidden method.state_embedding")
        if sizes.phase == "training":
            added = s.iterations * s.batch.tasks * length
            steps = min(replay.capacity, added, s.env_steps or added)
            yield Need(steps * sizes.step, "the replay", "replay.capacity")
            steps = replay.batch * min(self.options.window or length, length)
            yield Need(steps * sizes.units, "an update", "replay.batch method.window")


class RecurrentTd3(RecurrentActorCritic):
    """TD3 whose actor and critics each read the trial through a memory (Ni et al. 2022).

    https://arxiv.org/abs/2110.05038
    """

    soft = False
    defaults = {
        "off_policy.target_noise": 0.2,
        "policy.spread": "fixed",
        "eval.deterministic": True,
    }
    presets = shipped(__file__, "recurrent-td3")


class RecurrentSac(RecurrentActorCritic):
    """The same with SAC, for discrete actions too (Ni et al. 2022).

    https://arxiv.org/abs/2110.05038
    """

    soft = True
    defaults = {"off_policy.temperature": 0.1, "policy.spread": "state"}
    presets = shipped(__file__, "recurrent-sac")


DECLARED = Declaration(methods={"recurrent-td3": RecurrentTd3, "recurrent-sac": RecurrentSac})
