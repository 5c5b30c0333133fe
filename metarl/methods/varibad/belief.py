"""VariBAD's belief q(m | trial so far), and the actor that keeps it up to date."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from metarl.core.protocols import Decision, Params
from metarl.nets.actors import PolicyActor
from metarl.nets.encoder import Encoder
from metarl.nets.memory import Memory, unroll_from_zero
from metarl.nets.network import Network, NetworkGroup
from metarl.sampling.trials import Feedback


class BeliefEncoder(NetworkGroup):
    """A memory reads each step's next state, action and reward, and a layer gives a Gaussian.

    A belief is its mean, and then its log-variance. The first is that of a memory of zeros.
    """

    def __init__(
        self, feedback: Feedback, encoder: Encoder | None, memory: Memory, head: Network
    ) -> None:
        super().__init__(encoder=encoder, memory=memory, head=head)
        self.feedback, self.encoder, self.memory, self.head = feedback, encoder, memory, head

    def along(self, params: Params, observations: Tensor) -> Tensor:
        """Return the belief at each of `[1, trial, time, column]` observations, two or more."""
        own = self.split(params)
        inputs = self._inputs(own, observations[:, :, 1:])  # the first follows no step
        outputs = unroll_from_zero(self.memory, own["memory"], inputs)
        return self.head(own["head"], pad(outputs, (0, 0, 1, 0)))

    def step(self, params: Params, observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the belief at `[1, row, column]` observations, and the state after them.

        The state is the memory's, and then 1 once the trial has begun.
        """
        own, (hidden, begun) = self.split(params), state.tensor_split([-1], -1)
        outputs, hidden = self.memory(own["memory"], self._inputs(own, observations), hidden)
        return self.head(own["head"], outputs * begun), pad(hidden * begun, (0, 1), value=1.0)

    def features(self, params: Params, states: Tensor) -> Tensor:
        """Return what the networks read of the family's own observations."""
        own = self.split(params)
        return states if self.encoder is None else self.encoder(own["encoder"], states)

    def _inputs(self, own: dict[str, Params], observations: Tensor) -> Tensor:
        step = self.feedback.split(observations)
        state = step.reached if self.encoder is None else self.encoder(own["encoder"], step.reached)
        return torch.cat([state, step.action, step.reward], -1)


@dataclass(frozen=True)
class BeliefActor:
    """An `Actor` on `Trials`, whose policy reads the observation, the end flag and the belief."""

    encoder: BeliefEncoder
    params: Params
    policy: PolicyActor

    def blank_memory(self, tasks: int, episodes: int) -> Tensor:
        return self.params.new_zeros(tasks, episodes, self.encoder.memory.width + 1)

    def __call__(
        self,
        observations: Tensor,
        noise: Tensor,
        memory: Tensor | None,
        illegal: Tensor | None = None,
    ) -> Decision:
        assert memory is not None
        belief, memory = self.belief(observations, memory)
        decision = self.policy(self.policy_inputs(observations, belief), noise, None, illegal)
        return decision._replace(memory=memory)

    def belief(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the belief at `[task, episode, column]` observations, and the new memory."""
        rows = (x.flatten(0, 1).unsqueeze(0).to(self.params) for x in (observations, memory))
        belief, after = self.encoder.step(self.params, *rows)
        return belief.reshape(*memory.shape[:2], -1), after.view_as(memory)

    def policy_inputs(self, observations: Tensor, belief: Tensor) -> Tensor:
        step = self.encoder.feedback.split(observations.to(belief))
        return torch.cat([step.observation, step.ended, belief], -1)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return self.policy.log_prob(behaviour, actions)

    def mode(self, behaviour: Tensor) -> Tensor:
        return self.policy.mode(behaviour)

    def for_tasks(self, part: range, total: int) -> "BeliefActor":
        return self
