"""The critics and the actor of recurrent TD3 and SAC."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions
from metarl.core.protocols import Decision, Params
from metarl.nets.actors import PolicyActor
from metarl.nets.distributions import Gaussian
from metarl.nets.encoder import Encoder
from metarl.nets.memory import Memory, unroll_from_zero
from metarl.nets.network import Network, NetworkGroup


class RecurrentCritics(NetworkGroup):
    """Two heads on one memory. The action that is judged goes to the heads, never to the memory.

    The heads also read the first `bypass` columns that the memory does: the present observation.
    """

    def __init__(self, encoder: Encoder | None, memory: Memory, head: Network, bypass: int) -> None:
        super().__init__(encoder=encoder, memory=memory, first=head, second=head)
        self.encoder, self.memory, self.head, self.bypass = encoder, memory, head, bypass

    def features(self, params: Params, observations: Tensor) -> Tensor:
        """Map `[1, sequence, time, column]` to what the heads read, `[1, state, column]`."""
        own = self.split(params)
        if self.encoder is not None:
            observations = self.encoder(own["encoder"], observations)
        outputs = unroll_from_zero(self.memory, own["memory"], observations)
        return torch.cat([outputs, observations[..., : self.bypass]], -1).flatten(1, 2)

    def heads(self, params: Params) -> Params:
        """Return the heads' columns, as a view."""
        return params[:, -2 * self.head.size :]


@dataclass(frozen=True)
class SquashedActor:
    """An `Actor` in [-1, 1], with a memory. Zero noise gives the deterministic policy."""

    network: PolicyActor
    actions: DeterministicActions | SquashedActions
    uniform: bool = False
    """Act at random instead, as in the warm-up."""

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        return self.network.blank_memory(tasks, episodes)

    def __call__(self, observations: Tensor, noise: Tensor, memory: Tensor | None) -> Decision:
        if self.uniform:
            return Decision(2 * torch.special.ndtr(noise) - 1, noise[..., :0], memory)
        _, packed, memory = self.network(observations, noise, memory)
        actions, _ = self.actions.explore(Gaussian(*packed.chunk(2, -1)), noise, None)
        return Decision(actions, noise[..., :0], memory)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return actions.new_zeros(actions.shape[:-1])

    def for_tasks(self, part: range, total: int) -> "SquashedActor":
        return self
