"""RL2: with this project's additions, as its paper has it, and with a hypernetwork."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from metarl.config.section import Count
from metarl.config.settings import Settings
from metarl.methods.component import shipped
from metarl.methods.declaration import Declaration
from metarl.methods.on_policy import OnPolicy
from metarl.methods.rl2.options import Rl2Options
from metarl.methods.trials import TrialMethod

if TYPE_CHECKING:
    from metarl.core.protocols import Learner
    from metarl.methods.kit import Kit
    from metarl.nets.policies import NetworkPolicy


class Rl2(TrialMethod, OnPolicy):
    """A recurrent policy that learns within a trial of episodes (Duan et al. 2016).

    https://arxiv.org/abs/1611.02779
    """

    Options = Rl2Options
    options: Rl2Options
    defaults = {
        "policy": {"memory": 64, "hidden": [64], "activation": "relu", "head_gain": 0.01},
        "preprocess": {"normalize_observations": True, "normalize_rewards": True},
        "baseline": {"kind": "head", "joint": True},
        "outer": {"method": "ppo", "gae_lambda": 0.9, "lr": 1e-3, "epochs": 3, "minibatches": 4},
        "outer.max_grad_norm": 0.5,
    }
    presets = shipped(__file__, "rl2")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.rl2.build import build

        return build(kit, self._policy)

    def check(self, settings: Settings) -> Iterator[str]:
        baseline = settings.baseline
        if self.options.prediction and not (baseline.kind == "head" and baseline.joint):
            yield "rl2.prediction shares the trunk. Use --baseline.kind head --baseline.joint true."

    def _policy(self, kit: "Kit") -> "NetworkPolicy":
        """The hidden layers also see the observation, which frees each unit to remember long."""
        options = kit.own(Rl2Options)
        return kit.build_policy(bypass=True, span=lambda: options.span)


class HyperRl2(Rl2):
    """RL2 whose memory gives the weights of the policy (Beck et al. 2023).

    https://arxiv.org/abs/2309.14970
    """

    class Options(Rl2Options):
        embedding: Count = 25
        """The numbers that the memory is projected to, and that the weights are a linear map of."""

    options: Options
    presets = shipped(__file__, "hyper-rl2")

    def _policy(self, kit: "Kit") -> "NetworkPolicy":
        from metarl.methods.rl2.hypernetwork import with_hypernetwork

        options = kit.own(Rl2Options)
        memory = partial(kit.memory, span=lambda: options.span)
        policy = kit.build_policy(bypass=True, memory=memory)
        return with_hypernetwork(policy, self.options.embedding)


class Rl2Plain(TrialMethod, OnPolicy):
    """RL2 as its paper has it: a GRU, trained by TRPO with a recurrent baseline.

    Duan et al. (2016), https://arxiv.org/abs/1611.02779
    """

    defaults = {
        "policy": {"memory": 256, "hidden": [], "head_gain": 0.01},
        "baseline": {"kind": "network", "hidden": [], "epochs": 1, "minibatches": 8, "lr": 1e-3},
        "outer": {"method": "trpo", "max_kl": 0.01, "gae_lambda": 0.3},
    }
    presets = shipped(__file__, "rl2-plain")

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.rl2.build import build_plain

        return build_plain(kit)


DECLARED = Declaration(
    methods={"rl2": Rl2, "rl2-plain": Rl2Plain, "hyper-rl2": HyperRl2}, tables=[Rl2Options]
)
