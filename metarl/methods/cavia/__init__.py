"""CAVIA."""

from typing import TYPE_CHECKING

from metarl.config.section import Count
from metarl.methods import component
from metarl.methods.declaration import Declaration
from metarl.methods.maml import MamlTrpo

if TYPE_CHECKING:
    from torch import nn

    from metarl.methods.kit import Kit


class Cavia(MamlTrpo):
    """MAML that adapts only a context vector, which starts at zero (Zintgraf et al. 2019).

    https://arxiv.org/abs/1810.03642
    """

    class Options(component.Options):
        context: Count = 5
        """How many context parameters the policy reads beside the observation."""

    # The context reaches the actions only through the network, so it needs a large rate.
    defaults = {"inner.lr": 4.0}
    presets = {"navigation": {"iterations": 60}}

    def encoder(self, kit: "Kit") -> "nn.Module":
        from metarl.methods.cavia.context import WithContext
        from metarl.nets.flat import FlatObservation

        own = kit.configured_encoder()
        encoder = FlatObservation(kit.observation_space) if own is None else own
        return WithContext(encoder, self.options.context)

    def adapts(self, name: str) -> bool:
        return name == "encoder.context"

    def meta_learns(self, name: str) -> bool:
        return not self.adapts(name)


DECLARED = Declaration(methods={"cavia": Cavia})
