"""The state of an off-policy learner."""

from typing import NamedTuple

from torch import Tensor

from metarl.algorithms.top import BanditState
from metarl.core.problem import StepState
from metarl.core.protocols import Params


class Agent(NamedTuple):
    """All that the update changes, for each member."""

    theta: Params
    """What the actor's optimizer moves: `actor` itself, or the row that it is adapted from."""
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    log_temperature: Tensor
    optimism: Tensor
    bandits: list[BanditState]
    updates: int
    actor_state: StepState
    critic_state: StepState
    temperature_state: StepState

    @classmethod
    def fresh(
        cls, actor: Params, critic: Params, log_temperature: Tensor, optimism: Tensor
    ) -> "Agent":
        """Return an agent with no history: its targets are copies, its optimizers new."""
        return cls(
            actor, actor, critic, actor, critic, log_temperature, optimism, [], 0, {}, {}, {}
        )
