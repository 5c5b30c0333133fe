"""Several episodes of one task as one long episode, for methods that adapt through a memory."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from torch import Tensor

from metarl.core.spaces import Choice, action_parts, observation_sizes
from metarl.core.tasks import Family, Flags, Floats, Indices, Outcome, Task
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler


class TrialObservation(NamedTuple):
    """The family's own observation, and the `Feedback` on the step before it."""

    observation: Tensor
    ended: Tensor
    reward: Tensor
    action: Tensor
    pairs: Tensor
    reached: Tensor


class Feedback:
    """Lays out what a step tells the agent: whether the episode ended, the reward, and the action.

    Choices are one-hot. With `pairs`, observation x action and reward x observation x action
    follow, as outer products. With `reached`, it ends with the observation that the step led to,
    which a reset would otherwise hide. Before a trial's first step the feedback is all zeros.
    """

    def __init__(self, family: Family, pairs: bool = False, reached: bool = False) -> None:
        columns: list[int] = []
        values: list[float] = []
        for part in action_parts(family.action_space):
            first = columns[-1] + 1 if columns else 0
            if isinstance(part, Choice):
                columns += [first] * part.count
                values += range(part.start, part.start + part.count)
            else:
                columns += range(first, first + len(part.low))
                values += [np.nan] * len(part.low)
        self.columns, self.choices = np.array(columns), np.array(values)
        self.observed = sum(observation_sizes(family.observation_space))
        self.acted, self.pairs, self.reached = len(columns), pairs, reached
        self.width = 2 + self.acted + (pairs * 2 * self.acted + reached) * self.observed

    def __call__(
        self,
        before: Floats,
        actions: Floats,
        rewards: Floats,
        ended: Flags,
        after: Floats | None = None,
    ) -> Floats:
        """Return `[..., width]` for the step from the observations `before` to those `after`."""
        encoded, rewards = self.encode(actions), rewards[..., None].astype(np.float32)
        parts = [ended[..., None], rewards, encoded]
        if self.pairs:
            pairs = (before[..., None] * encoded[..., None, :]).reshape(*ended.shape, -1)
            parts += [pairs, rewards * pairs]
        if self.reached:
            parts.append(np.zeros_like(before) if after is None else after)
        return np.concatenate(parts, -1, dtype=np.float32)

    def split(self, observations: Tensor) -> TrialObservation:
        """Return the parts of observations of `Trials`."""
        reached = self.reached * self.observed
        sizes = [self.observed, 1, 1, self.acted, self.width - 2 - self.acted - reached, reached]
        return TrialObservation(*observations.split_with_sizes(sizes, -1))

    def encode(self, actions: Floats) -> Floats:
        """Return `[..., acted]` for actions as the environment gets them."""
        repeated = actions[..., self.columns]
        return np.where(np.isnan(self.choices), repeated, repeated == self.choices).astype(
            np.float32
        )


class Trials(Family):
    """An episode here is `episodes` episodes of `family`, each of at most `length` steps.

    An observation is the family's own, then the `Feedback` on the step before it. Where `length` is
    an open-ended family's own horizon, episodes end there only if `cut` says so. A trial's last
    step is a true ending, or with `time_limits` only if its episode's is.
    """

    def __init__(
        self,
        family: Family,
        episodes: int,
        length: int,
        pairs: bool = False,
        cut: bool = False,
        reached: bool = False,
        time_limits: bool = False,
    ) -> None:
        self.open_ended = family.open_ended and length == family.horizon and not cut
        self.family, self.episodes, self.length = family, episodes, length
        self.feedback, self.time_limits = Feedback(family, pairs, reached), time_limits
        width = self.feedback.observed + self.feedback.width
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width,))
        self.action_space, self.action_scale = family.action_space, family.action_scale
        self.horizon, self.measures = episodes * length, family.measures

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self.family.sample_tasks(count, rng)

    def open(self, slots: int, episodes: int) -> None:
        assert episodes == 1, "a family restarts whole slots, so a slot holds one trial"
        self.family.open(slots, 1)
        self._time, self._finished = np.zeros((2, slots, 1), int)
        self._seen = np.zeros((slots, 1, self.feedback.observed), np.float32)
        self._tasks: list[Task] = [None] * slots
        self._rngs: list[Any] = [None] * slots

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        self._time[slots] = self._finished[slots] = 0
        for slot, task, rng in zip(slots, tasks, rngs, strict=True):
            self._tasks[slot], self._rngs[slot] = task, rng
        self._seen[slots] = self.family.reset(slots, tasks, rngs)
        return np.pad(self._seen[slots], [(0, 0), (0, 0), (0, self.feedback.width)])

    def step(self, actions: Floats, active: Flags) -> Outcome:
        outcome = self.family.step(actions, active)
        self._time += active
        ended = outcome.terminated | (self._time >= self._episode_limit())
        ended = active & (ended if outcome.truncated is None else ended | outcome.truncated)
        self._finished += ended
        over = self._finished == self.episodes
        cut = over & ~outcome.terminated & self.time_limits
        # What a critic bootstraps from must look as if the episode went on.
        flag = ended & ~cut
        feedback = self.feedback(self._seen, actions, outcome.rewards, flag, outcome.observations)
        self._seen[...] = outcome.observations
        if (again := (ended & ~over).nonzero()[0]).size:
            self._time[again] = 0
            tasks, rngs = ([kept[i] for i in again.tolist()] for kept in (self._tasks, self._rngs))
            self._seen[again] = self.family.reset(again, tasks, rngs)
        observations = np.concatenate([self._seen, feedback], -1)
        return outcome._replace(observations=observations, terminated=over & ~cut, truncated=cut)

    def most_steps(self) -> int:
        return self.episodes * self._episode_limit()

    def innermost(self) -> Family:
        return self.family.innermost()

    def concurrent_copy(self) -> Family | None:
        if (inner := self.family.concurrent_copy()) is None:
            return None
        second = copy.copy(self)  # `open` gives it arrays of its own
        second.family = inner
        return second

    def close(self) -> None:
        self.family.close()

    def _episode_limit(self) -> int:
        return (self.open_ended and self.family.most_steps()) or self.length


def trial_sampler(
    episodes: int, options: Mapping[str, bool], sampler: EpisodeSampler
) -> EpisodeSampler:
    """Return a sampler of `Trials` of `sampler`'s family, with these further arguments."""
    trials, old = Trials(sampler.family, episodes, sampler.horizon, **options), sampler.driver
    return EpisodeSampler(
        Driver(trials, None, old.actions, old.device, old.for_replay, old.action_mask, old.overlap)
    )
