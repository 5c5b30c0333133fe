"""The recurrent baseline of RL2's paper."""

from torch import Tensor

from metarl.core.protocols import Params
from metarl.nets.encoder import Encoder
from metarl.nets.memory import Memory, unroll_from_zero
from metarl.nets.network import Network, NetworkGroup


class RecurrentValue(NetworkGroup):
    """observation -> (encoder) -> memory -> MLP, along `[member, trial, time, column]`."""

    def __init__(self, encoder: Encoder | None, memory: Memory, mlp: Network) -> None:
        super().__init__(encoder=encoder, memory=memory, mlp=mlp)
        self.encoder, self.memory, self.mlp = encoder, memory, mlp

    def __call__(self, params: Params, inputs: Tensor, /) -> Tensor:
        own = self.split(params)
        if self.encoder is not None:
            inputs = self.encoder(own["encoder"], inputs)
        return self.mlp(own["mlp"], unroll_from_zero(self.memory, own["memory"], inputs))
