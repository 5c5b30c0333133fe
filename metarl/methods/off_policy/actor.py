"""How an off-policy agent acts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.export import ExportedPolicy, traced
from metarl.core.protocols import Decision, Params, members_for
from metarl.nets.actors import PolicyActor
from metarl.nets.distributions import Gaussian
from metarl.sampling.actions import ActionMap


@dataclass
class OffPolicyActor:
    """An `Actor` in [-1, 1], whose members each take an equal run of the slots.

    Zero noise gives the deterministic policy. Training points `params` at each new actor, and
    `None` acts uniformly at random. No method needs these actions' probabilities.
    """

    core: ActorCritic
    params: Params | None
    normalize: Callable[[Tensor], Tensor]
    device: torch.device

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        if not self.core.actions.correlated:
            return None
        return torch.zeros(tasks, episodes, self.core.policy.head.columns, device=self.device)

    def __call__(self, observations: Tensor, noise: Tensor, memory: Tensor | None) -> Decision:
        if self.params is None:
            return Decision(2 * torch.special.ndtr(noise) - 1, noise[..., :0], memory)
        by_member = (len(self.params), -1, noise.size(2))
        inputs = self.normalize(observations).reshape(len(self.params), -1, observations.size(2))
        pi = self.core.policy.at(self.params, inputs)
        assert isinstance(pi, Gaussian)
        memory = None if memory is None else memory.reshape(by_member)
        actions, memory = self.core.actions.explore(pi, noise.reshape(by_member), memory)
        memory = None if memory is None else memory.view_as(noise)
        return Decision(actions.view_as(noise), noise[..., :0], memory)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return actions.new_zeros(actions.shape[:-1])

    def export(self, memory: Tensor | None, actions: ActionMap) -> nn.Module:
        assert self.params is not None
        network = PolicyActor(self.core.policy, self.params, self.normalize)
        return traced(ExportedPolicy(network, actions, squash=True))

    def for_tasks(self, part: range, total: int) -> "OffPolicyActor":
        params = None if self.params is None else members_for(self.params, part, total)
        return replace(self, params=params)
