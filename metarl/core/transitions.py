"""Single steps, as off-policy methods learn from them."""

from typing import NamedTuple

from torch import Tensor

from metarl.core.rollouts import Rollouts


class Transitions(NamedTuple):
    """Each field is `[member, step, column]`. Actions are in [-1, 1]."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    """1 where the episode truly ended, and 0 elsewhere, time limits included."""

    @classmethod
    def of(cls, rollouts: Rollouts) -> "Transitions":
        """Return every entry of `rollouts`, padding included, with a member for each task."""
        assert rollouts.next_observations is not None
        assert rollouts.terminated is not None
        return cls(
            rollouts.observations.flatten(1, 2),
            rollouts.actions.flatten(1, 2),
            rollouts.rewards.flatten(1).unsqueeze(2),
            rollouts.next_observations.flatten(1, 2),
            rollouts.terminated.flatten(1).unsqueeze(2).to(rollouts.rewards),
        )
