"""The exported policy of a method that reads its trial."""

import torch
from torch import Tensor, nn

from metarl.algorithms.export import Exported, buffer
from metarl.sampling.actions import ActionMap
from metarl.sampling.trials import Feedback


class ExportedTrial(Exported):
    """Gives `network`, an exported policy of `Trials`, the feedback on each step.

    Its memory is the network's, the last observation and action, and 1 within an episode. An
    episode's first step takes `hidden` and `first` instead: where the trial has got to.
    """

    def __init__(
        self,
        network: nn.Module,
        feedback: Feedback,
        hidden: Tensor,
        first: Tensor,
        actions: ActionMap,
    ) -> None:
        super().__init__(actions, actions.squash)
        self.network = network
        self.first_hidden, self.first_feedback = buffer(hidden.flatten()), buffer(first.flatten())
        self.columns = nn.Buffer(torch.tensor(feedback.columns))
        self.choices = buffer(torch.tensor(feedback.choices).nan_to_num())
        self.continuous = nn.Buffer(torch.tensor(feedback.choices).isnan())
        self.sizes = [hidden.numel(), feedback.observed, feedback.acted, 1]
        self.memory_size, self.pairs, self.reached = (
            sum(self.sizes),
            feedback.pairs,
            feedback.reached,
        )

    def forward(
        self, observation: Tensor, memory: Tensor, reward: Tensor, action_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden, before, acted, running = memory.split(self.sizes, -1)
        reward = reward.unsqueeze(-1)
        parts = [torch.zeros_like(reward), reward, acted]
        if self.pairs:
            pairs = (before.unsqueeze(-1) * acted.unsqueeze(-2)).flatten(-2)
            parts += [pairs, reward * pairs]
        parts += [observation] * self.reached
        feedback = torch.cat(parts, -1).where(running > 0, self.first_feedback)
        inputs = torch.cat([observation, feedback], -1)
        hidden = hidden.where(running > 0, self.first_hidden)
        action, hidden = self.network(inputs, hidden, *[action_mask] * self.masked)
        repeated = action.index_select(-1, self.columns)
        acted = repeated.where(self.continuous, (repeated == self.choices).float())
        return action, torch.cat([hidden, observation, acted, torch.ones_like(running)], -1)
