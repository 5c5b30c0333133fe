"""Fixed-length segments from environments that keep running between iterations."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metarl.core.errors import RunError, UsageError
from metarl.core.protocols import Actor
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Flags, Floats, Indices, Task
from metarl.sampling.driver import Driver, Transition, acting, array_actor
from metarl.sampling.task_record import fingerprint
from metarl.sampling.turns import drawing_on, runs

REPLAY_LIMIT = 100_000
"""The longest unfinished episode that resuming plays again. Longer ones start afresh."""

_SAVED = ("episode", "time", "total", "history", "observations")


class Stream:
    """`envs` environments, each of which starts a new episode on a new task when one ends.

    An episode is a function of its seed and its actions. So the saved state is the actions of the
    unfinished episodes, and resuming plays them again: no environment needs to be picklable.
    A stream on few copies also plays them again whenever anything else has used those.
    """

    def __init__(
        self,
        driver: Driver,
        envs: int,
        length: int,
        seed: Seed,
        tasks: Sequence[Task] | None = None,
        first: int = 0,
    ) -> None:
        """With `tasks`, one for each environment, no new ones are drawn.

        `first` makes these the environments from that number on of a larger stream.
        """
        self.driver, self.envs, self.length, self.seed = driver, envs, length, seed
        self.tasks, self.numbers = tasks, range(first, first + envs)
        self.episode = np.zeros(envs, np.int64)
        self.time = np.zeros((envs, 1), np.int32)
        self.total = np.zeros((envs, 1))
        self.history: Floats = np.zeros((envs, 0, driver.actions.columns), np.float32)
        self.observations: Floats | None = None
        self.memory: Tensor | None = None
        self._live = False
        self._scores = np.full((envs, len(driver.tally.names)), np.nan)
        """Each running episode's success and measures so far. Playing it again restores them."""
        # A worker's tasks reach the run's record through the state. So each environment keeps the
        # fingerprints of as many of its last tasks as one segment can begin, with 0 for none.
        draws = tasks is None and driver.family.has_tasks
        self._drawn = np.zeros((envs, length + 2 if draws else 0), np.int64)

    def collect(self, actor: Actor, seed: Seed) -> tuple[Rollouts, list[float]]:
        """Return the next segments, `[env, 1, time]`, and the returns of episodes that ended."""
        if (room := self.driver.room_for(self.envs)) < self.envs:
            return self._collect_in_turns(actor, seed, room)
        self._begin(actor)
        first = self.memory
        with acting():
            steps, endings = zip(*self.run(actor, seed), strict=True)
        returns = [result for ended in endings for _, result in ended]
        return self.driver.record(actor, steps, first), returns

    def run(self, actor: Actor, seed: Seed) -> Iterator[tuple[Transition, list[tuple[int, float]]]]:
        """Yield each step of the next segments, and the slot and return of what ended there."""
        if (turns := self.driver.turns) is not None and turns.copies < self.envs:
            raise UsageError(
                f"This method steps {self.envs} environments together, and simulator.copies is "
                f"{turns.copies}. Lower batch.envs."
            )
        observations = self._begin(actor)
        active, actions = np.ones((self.envs, 1), bool), [self.history]
        noises = self.driver.noise([seed.child(number) for number in self.numbers], 1)
        quick = array_actor(actor, self.envs, 1)
        for _, noise in zip(range(self.length), noises, strict=False):
            if turns is not None and turns.holder is not self:
                raise RunError("With simulator.copies, use the sampler only between segments.")
            step, self.memory = self.driver.step(
                actor, observations, noise, self.memory, self.time, active, quick
            )
            actions.append(step.actions)
            observations, self.time = step.next_observations, self.time + 1
            self.total += step.rewards
            self._score(step.success, step.measures, active)
            ended = (step.terminated | step.truncated).nonzero()[0]
            results = [(slot, self.total[slot, 0].item()) for slot in ended.tolist()]
            if results:
                self.driver.tally.add(self._scores[ended])
                observations = self._restart(ended, observations)
            yield step, results
        self.observations, history = observations, np.concatenate(actions, axis=1)
        self.history = history[:, history.shape[1] - min(self.time.max(), REPLAY_LIMIT) :]

    def state_dict(self) -> dict[str, Any]:
        if self.observations is None:
            return {}
        arrays = {name: torch.tensor(getattr(self, name)) for name in _SAVED}
        return arrays | {"memory": self.memory, "drawn": torch.tensor(self._drawn)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state:
            vars(self).update({name: state[name].numpy().copy() for name in _SAVED})
            self.memory = (
                None
                if state["memory"] is None
                else state["memory"].to(self.driver.device, copy=True)
            )
            self._live = False
            if "drawn" in state:
                self._drawn = state["drawn"].numpy().copy()
                self.driver.trained.add_fingerprints(self._drawn[self._drawn != 0].tolist())

    def _collect_in_turns(
        self, actor: Actor, seed: Seed, room: int
    ) -> tuple[Rollouts, list[float]]:
        state, segments, returns, states = self.state_dict(), [], [], []
        for part in runs(self.envs, room):
            tasks = self.tasks and [self.tasks[i] for i in part]
            turn = Stream(
                self.driver, len(part), self.length, self.seed, tasks, self.numbers[part.start]
            )
            turn.load_state_dict(state_of(state, part))
            rollouts, ended = turn.collect(actor.for_tasks(part, self.envs), seed)
            segments.append(rollouts)
            returns += ended
            states.append(turn.state_dict())
        self.load_state_dict(joined_states(states))
        return Rollouts.joined(segments), returns

    def _score(self, success: Flags | None, measures: Floats | None, active: Flags) -> None:
        if success is not None:
            own = self._scores[:, :1]
            np.fmax(own, success != 0, out=own, where=active)
        if measures is not None:
            own, shares = self._scores[:, 1:], measures[:, 0]
            np.add(np.nan_to_num(own), shares, out=own, where=active & ~np.isnan(shares))

    def _begin(self, actor: Actor) -> Floats:
        """Bring the environments to where the state says they are, and return what they show."""
        turns = self.driver.turns
        if self.observations is None:
            self.observations, self.memory = self._start(), actor.blank_memory(self.envs, 1)
        elif not self._live or (turns is not None and turns.holder is not self):
            self.observations = self._play_again(self.observations)
        self._live = True
        if turns is not None:
            turns.holder = self
        return self.observations

    def _play_again(self, saved: Floats) -> Floats:
        observations, kept = self._start(), self.history.shape[1]
        for index in range(kept):
            active = (self.time >= kept - index) & (self.time <= kept)
            actions = self.driver.actions(self.history[:, index : index + 1])
            outcome = self.driver.advance(actions, active)
            observations[active] = outcome.observations[active]
            self._score(outcome.success, outcome.measures, active)
        lost = ((observations != saved).any(2) | (self.time > kept)).nonzero()[0]
        if not lost.size:
            return observations
        warnings.warn(
            f"{lost.size} unfinished episodes could not be played again from their seeds and "
            "actions, so they start afresh. The run will differ from an uninterrupted one.",
            stacklevel=1,
        )
        return self._restart(lost, observations)

    def _start(self) -> Floats:
        self.driver.open(self.envs, 1)
        return self._reset(np.arange(self.envs))

    def _restart(self, slots: Indices, observations: Floats) -> Floats:
        self.episode[slots] += 1
        self.time[slots] = self.total[slots] = 0
        if self.memory is not None:
            self.memory[slots] = 0
        observations = observations.copy()
        observations[slots] = self._reset(slots)
        return observations

    def _reset(self, slots: Indices) -> Floats:
        seeds = [self.seed.child(self.numbers[slot], int(self.episode[slot])) for slot in slots]
        if self.tasks is None:
            with drawing_on(self.driver.turns, int(slots[0])):
                tasks = [self.driver.sample_tasks(1, seed.child("task"))[0] for seed in seeds]
            if kept := self._drawn.shape[1]:
                self._drawn[slots, self.episode[slots] % kept] = list(map(fingerprint, tasks))
        else:
            tasks = [self.tasks[slot] for slot in slots]
        self._scores[slots] = np.nan
        return self.driver.reset(slots, tasks, seeds)


def state_of(state: Mapping[str, Any], part: range) -> dict[str, Any]:
    """Return the state of some of a stream's environments."""
    return {name: x if x is None else x[part.start : part.stop] for name, x in state.items()}


def joined_states(states: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Histories end at the present, so shorter ones are padded in front."""
    longest = max(state["history"].size(1) for state in states)

    def padded(history: Tensor) -> Tensor:
        return torch.nn.functional.pad(history, (0, 0, longest - history.size(1), 0))

    states = [{**state, "history": padded(state["history"])} for state in states]
    return {
        name: None if first is None else torch.cat([state[name] for state in states])
        for name, first in states[0].items()
    }
