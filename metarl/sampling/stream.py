"""Fixed-length segments from environments that keep running between iterations."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metarl.core.protocols import Actor
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Floats, Indices
from metarl.sampling.driver import Driver, acting
from metarl.sampling.guard import reported

REPLAY_LIMIT = 100_000
"""The longest unfinished episode that resuming plays again. Longer ones start afresh."""


class Stream:
    """`envs` environments, each of which starts a new episode on a new task when one ends.

    An episode is a function of its seed and its actions. So the saved state is the actions of the
    unfinished episodes, and loading it plays them again: no environment needs to be picklable.
    """

    def __init__(self, driver: Driver, envs: int, length: int, seed: Seed) -> None:
        self.driver, self.envs, self.length, self.seed = driver, envs, length, seed
        self.episode = np.zeros(envs, np.int64)
        self.time = np.zeros((envs, 1), np.int32)
        self.total = np.zeros((envs, 1))
        self.history: Floats = np.zeros((envs, 0, driver.actions.columns), np.float32)
        self.observations: Floats | None = None
        self.memory: Tensor | None = None

    def collect(self, actor: Actor, seed: Seed) -> tuple[Rollouts, list[float]]:
        """Return the next segments, `[env, 1, time]`, and the returns of episodes that ended."""
        observations = self._start() if self.observations is None else self.observations
        first = actor.blank_memory(self.envs, 1) if self.memory is None else self.memory
        noises = self.driver.noise(seed.split(self.envs), 1)
        memory, active, steps, returns = first, np.ones((self.envs, 1), bool), [], []
        with acting():
            for _, noise in zip(range(self.length), noises, strict=False):
                step, memory = self.driver.step(
                    actor, observations, noise, memory, self.time, active
                )
                steps.append(step)
                observations, self.time = step.next_observations, self.time + 1
                self.total += step.rewards
                if (ended := (step.terminated | step.truncated).nonzero()[0]).size:
                    returns += self.total[ended, 0].tolist()
                    observations = self._restart(ended, observations)
                    if memory is not None:
                        memory[ended] = 0
        self.observations, self.memory = observations, memory
        history = np.concatenate([self.history, *(step.actions for step in steps)], axis=1)
        self.history = history[:, history.shape[1] - min(self.time.max(), REPLAY_LIMIT) :]
        return self.driver.record(actor, steps, first), returns

    def state_dict(self) -> dict[str, Any]:
        if self.observations is None:
            return {}
        arrays = ("episode", "time", "total", "history", "observations")
        return {name: torch.tensor(getattr(self, name)) for name in arrays} | {
            "memory": self.memory
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not state:
            return
        self.episode, self.time, self.total, self.history, saved = (
            state[name].cpu().numpy().copy()
            for name in ("episode", "time", "total", "history", "observations")
        )
        self.memory = state["memory"]
        observations, kept = self._start(), self.history.shape[1]
        for index in range(kept):
            active = (self.time >= kept - index) & (self.time <= kept)
            with reported("The environment's step"):
                actions = self.driver.actions(self.history[:, index : index + 1])
                observations[active] = self.driver.family.step(actions, active).observations[active]
        lost = ((observations != saved).any(2) | (self.time > kept)).nonzero()[0]
        if lost.size:
            warnings.warn(
                f"{lost.size} unfinished episodes could not be played again from their seeds and "
                "actions, so they start afresh. The run will differ from an uninterrupted one.",
                stacklevel=1,
            )
            observations = self._restart(lost, observations)
        self.observations = observations

    def _start(self) -> Floats:
        self.driver.open(self.envs, 1)
        return self._reset(np.arange(self.envs))

    def _restart(self, slots: Indices, observations: Floats) -> Floats:
        self.episode[slots] += 1
        self.time[slots] = self.total[slots] = 0
        observations = observations.copy()
        observations[slots] = self._reset(slots)
        return observations

    def _reset(self, slots: Indices) -> Floats:
        seeds = [self.seed.child(int(slot), int(self.episode[slot])) for slot in slots]
        tasks = [self.driver.sample_tasks(1, seed.child("task"))[0] for seed in seeds]
        return self.driver.reset(slots, tasks, seeds)
