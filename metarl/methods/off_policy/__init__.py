"""DDPG, TD3, SAC and TOP: alone, and as inner and outer optimizers."""

from metarl.methods.declaration import Declaration
from metarl.methods.off_policy.options import OffPolicyOptions, ReplayOptions
from metarl.methods.off_policy.parts import DdpgParts, SacParts, Td3Parts, TopParts
from metarl.methods.off_policy.roles import OffPolicy, OffPolicyInner, OffPolicyOuter


class Ddpg(DdpgParts, OffPolicy):
    """A deterministic actor and one critic, from replay (Lillicrap et al. 2016).

    https://arxiv.org/abs/1509.02971
    """

    defaults = {"outer": "ddpg"}


class Td3(Td3Parts, OffPolicy):
    """DDPG with twin critics, a delayed actor and smoothed targets (Fujimoto et al. 2018).

    https://arxiv.org/abs/1802.09477
    """

    defaults = {"outer": "td3"}


class Sac(SacParts, OffPolicy):
    """Soft actor-critic with a tuned temperature (Haarnoja et al. 2018).

    https://arxiv.org/abs/1812.05905
    """

    defaults = {"outer": "sac"}


class Top(TopParts, OffPolicy):
    """TD3 with quantile critics and learned optimism; also called dope (Moskovitz et al. 2021).

    https://arxiv.org/abs/2102.03765
    """

    defaults = {"outer": "top"}


class InnerDdpg(DdpgParts, OffPolicyInner):
    pass


class InnerTd3(Td3Parts, OffPolicyInner):
    defaults = {"off_policy.actor_lr": 1e-3}  # its actor moves at every second update only


class InnerSac(SacParts, OffPolicyInner):
    pass


class InnerTop(TopParts, OffPolicyInner):
    defaults = InnerTd3.defaults


_ALL = (DdpgParts, Td3Parts, SacParts, TopParts)

DECLARED = Declaration(
    methods={"ddpg": Ddpg, "td3": Td3, "sac": Sac, "top": Top},
    inner=[InnerDdpg, InnerTd3, InnerSac, InnerTop],
    outer=[type(f"Outer{parts.name.title()}", (parts, OffPolicyOuter), {}) for parts in _ALL],
    tables=[OffPolicyOptions, ReplayOptions],
    aliases={"dope": "top"},
)
