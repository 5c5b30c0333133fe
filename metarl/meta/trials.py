"""Adapting through a memory that lasts for a trial: several episodes of one task."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from metarl.algorithms.export import export, traced
from metarl.algorithms.learner import PolicyLearner
from metarl.core.protocols import Decision, Metrics, decide, members_for
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.tasks import Flags, Floats
from metarl.meta.trial_export import ExportedTrial
from metarl.sampling.actions import ActionMap
from metarl.sampling.trials import Feedback, Trials


@dataclass(kw_only=True)
class TrialLearner(PolicyLearner):
    """A learner whose sampler's episodes are `Trials`, as after `kit.use_trials()`."""

    @property
    def trials(self) -> Trials:
        assert isinstance(self.sampler.family, Trials)
        return self.sampler.family

    @abstractmethod
    def trial_actor(self) -> Any:
        """Return the `Actor` of the present parameters on `Trials`. Its memory starts at zero."""

    def few_shot(self, schedule: Schedule) -> "MemoryAdaptation":
        driver = self.sampler.driver
        return MemoryAdaptation(
            self.trial_actor(), self.trials.feedback, driver.actions, driver.masks.width
        )

    def trial_metrics(self, trials: Rollouts) -> Metrics:
        """Return the mean scores of a trial's first, second and later episodes, and its total.

        Their observations need only begin with the family's own and the flag of an episode's end.
        """
        episodes = self.trials.episodes
        episode = trials.observations[..., self.trials.feedback.observed].cumsum(2).long()

        def by_episode(values: Tensor) -> Tensor:
            sums = values.new_zeros(len(values), 1, episodes, dtype=torch.float64)
            return sums.scatter_add(2, episode, values.double())

        scores = {"return": by_episode(trials.rewards)}
        if trials.success is not None:
            scores["success"] = by_episode(trials.success).clamp(max=1)
        if trials.measures is not None:
            for name, shares in zip(
                self.sampler.family.measures, trials.measures.unbind(3), strict=True
            ):
                given = by_episode(trials.mask & ~shares.isnan()) > 0
                scores[name] = by_episode(shares.nan_to_num()).where(given, torch.nan)
        metrics = {
            f"{name}/step_{k}": mean
            for name, values in scores.items()
            for k, mean in enumerate(values.nanmean((0, 1)).tolist())
        }
        metrics["return/trial"] = trials.mean_returns().mean().item()
        metrics["episodes"] = len(episode) * episodes
        return metrics


@dataclass(frozen=True)
class MemoryAdaptation:
    """A `FewShot` whose state is a `TrialActor`'s memory, `[task, 1, size]`."""

    network: Any
    """An `Actor` on the observations of `Trials`."""
    feedback: Feedback
    actions: ActionMap
    mask_width: int = 0

    def start(self, tasks: range) -> Tensor:
        blank = self.network.blank_memory(len(tasks), 1)
        return torch.nn.functional.pad(blank, (0, self.feedback.observed + self.feedback.width))

    @torch.no_grad()
    def update(self, state: Tensor, rollouts: Rollouts) -> Tensor:
        """Return the memory after it has read these episodes' steps, in order."""
        return deque(self.states(state, rollouts), maxlen=1)[0]

    def states(self, state: Tensor, rollouts: Rollouts) -> Iterator[Tensor]:
        """Yield the state after each step of these episodes, in order."""
        actor, following = self.actor(state), rollouts.next_observations
        actions = self.actions(rollouts.actions.numpy(force=True))
        rewards, ended = rollouts.rewards.numpy(force=True), rollouts.last.numpy(force=True)
        for episode, t in rollouts.mask.any(0).nonzero().tolist():
            at = (slice(None), slice(episode, episode + 1), t)
            memory = actor(
                rollouts.observations[at], torch.zeros_like(rollouts.actions[at]), state
            ).memory
            after = None if following is None else following[at].numpy(force=True)
            memory = actor.observe(memory, actions[at], rewards[at], ended[at], after)
            state = torch.where(rollouts.mask[at].unsqueeze(2), memory, state)
            yield state

    def actor(self, state: Tensor) -> "TrialActor":
        return TrialActor(self.network, self.feedback, state, self.mask_width)


@dataclass(frozen=True)
class TrialActor:
    """Carries on with each task's trial from `state`, in the family's own episodes.

    Its memory is the network's, the last observation, and the feedback on the step from there.
    """

    network: Any
    feedback: Feedback
    state: Tensor
    mask_width: int = 0

    def blank_memory(self, tasks: int, episodes: int) -> Tensor:
        return self.state.expand(tasks, episodes, -1)

    def __call__(
        self,
        observations: Tensor,
        noise: Tensor,
        memory: Tensor | None,
        illegal: Tensor | None = None,
    ) -> Decision:
        hidden, _, feedback = self.split(memory)
        observations = observations.to(feedback)
        if self.feedback.reached:  # within an episode, the last step has led to this observation
            others, stored = feedback.tensor_split([-self.feedback.observed], -1)
            feedback = torch.cat([others, stored.where(others[..., :1] > 0, observations)], -1)
        inputs = torch.cat([observations, feedback], -1)
        decision = decide(self.network, inputs, noise, hidden, illegal)
        assert decision.memory is not None
        return decision._replace(memory=torch.cat([decision.memory, inputs], -1))

    def observe(
        self,
        memory: Tensor | None,
        actions: Floats,
        rewards: Floats,
        ended: Flags,
        after: Floats | None = None,
    ) -> Tensor:
        hidden, before, _ = self.split(memory)
        feedback = self.feedback(before.numpy(force=True), actions, rewards, ended, after)
        return torch.cat([hidden, before, torch.as_tensor(feedback).to(hidden)], -1)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        found: Tensor = self.network.log_prob(behaviour, actions)
        return found

    def mode(self, behaviour: Tensor) -> Tensor:
        found: Tensor = self.network.mode(behaviour)
        return found

    def export(self, memory: Tensor | None, actions: ActionMap, masked: bool = False) -> nn.Module:
        hidden, _, first = self.split(self.state)
        space = spaces.Box(-math.inf, math.inf, (self.feedback.observed + self.feedback.width,))
        blank, width = self.network.blank_memory(1, 1), self.mask_width * masked
        network = export(self.network, blank, actions, space, width)
        return traced(ExportedTrial(network, self.feedback, hidden, first, actions), masked)

    def for_tasks(self, part: range, total: int) -> "TrialActor":
        return replace(self, state=members_for(self.state, part, total))

    def split(self, memory: Tensor | None) -> tuple[Tensor, ...]:
        """Return the network's memory, the last observation and the feedback."""
        assert memory is not None
        width = self.feedback.width
        return memory.tensor_split([-width - self.feedback.observed, -width], -1)
