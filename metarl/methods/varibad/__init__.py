"""VariBAD."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from metarl.config.settings import Settings
from metarl.methods.component import Need, shipped
from metarl.methods.declaration import Declaration
from metarl.methods.on_policy import OnPolicy
from metarl.methods.trials import TrialMethod
from metarl.methods.varibad.options import VaribadOptions

if TYPE_CHECKING:
    from metarl.core.protocols import Learner
    from metarl.core.tasks import Family
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes


class Varibad(TrialMethod, OnPolicy):
    """PPO on a belief about the task, which a sequential VAE infers (Zintgraf et al. 2020).

    https://arxiv.org/abs/1910.08348
    """

    Options, next_states = VaribadOptions, True
    options: VaribadOptions
    defaults = {
        "batch.tasks": 32,
        "policy": {"memory": 64, "hidden": [64, 64], "activation": "tanh", "head_gain": 0.01},
        "preprocess": {"normalize_observations": True, "normalize_rewards": True},
        "advantage.discount": 0.97,
        "baseline": {"kind": "network", "joint": True},
        "outer": {"method": "ppo", "gae_lambda": 0.9, "lr": 7e-4, "epochs": 4, "minibatches": 4},
        "outer.entropy": 0.01,
        "outer.max_grad_norm": 0.5,
    }
    presets = shipped(__file__, "varibad")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.varibad.build import build

        return build(kit, self.options)

    def check(self, settings: Settings) -> Iterator[str]:
        if self.options.reward_decoder == "none" and not self.options.state_decoder:
            yield (
                "With no decoder, nothing trains the belief. Use --method.state-decoder true, or "
                "a --method.reward-decoder."
            )

    def check_family(self, settings: Settings, family: "Family") -> Iterator[str]:
        if self.options.reward_decoder == "table" and family.listed_states() is None:
            yield (
                f"{settings.tasks} does not list its states, so rewards have no table. Use "
                "--method.reward-decoder network."
            )

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        own, s = self.options, sizes.settings
        embedded = own.state_embedding + own.action_embedding + own.reward_embedding
        size = 3 * embedded * s.policy.memory + sizes.mlp(own.latent, *own.decoder_hidden, 1)
        names = "method.latent method.decoder_hidden"
        yield sizes.network(size, "the belief's networks", f"{names} method.state_embedding")
        if sizes.phase == "training":
            length = s.batch.episodes * sizes.horizon
            added = s.iterations * s.batch.tasks * length
            steps = min(own.capacity, added, s.env_steps or added)
            yield Need(steps * 2 * sizes.observed, "the belief's replay", "method.capacity")
            pairs = own.trials * min(own.prefixes, length) * min(own.targets, length)
            each = own.latent if own.reward_decoder == "network" or own.state_decoder else 1
            names = "method.trials method.prefixes method.targets"
            yield Need(pairs * each + own.trials * length * s.policy.memory, "an update", names)


DECLARED = Declaration(methods={"varibad": Varibad})
