"""Whole episodes for every task of a meta-batch at once."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from metarl.core.errors import RunError
from metarl.core.protocols import Actor
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.sampling.driver import Driver
from metarl.sampling.play import DEFAULT_HORIZON, Play, finish, finish_overlapped
from metarl.sampling.stream import Stream
from metarl.sampling.turns import playing

_NO_OVERLAP = (
    "simulator.overlap has no effect: it needs a family with `concurrent_copy`, as the robots "
    "have, and an actor with `for_tasks`."
)


def require_a_seed_each(tasks: Sequence[Task], seeds: Sequence[Seed]) -> None:
    if isinstance(seeds, Seed) or len(seeds) != len(tasks):
        raise RunError("`collect` needs a seed for each task. Give it seed.split(len(tasks)).")


class EpisodeSampler:
    """Collects `[task, episode, time]` rollouts. A task's episodes depend on its seed alone."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.family = driver, driver.family
        self.horizon = driver.horizon or DEFAULT_HORIZON

    def collect(
        self,
        actor: Actor,
        tasks: Sequence[Task],
        seeds: Sequence[Seed],
        episodes: int,
        starts: Sequence[Seed] | None = None,
    ) -> Rollouts:
        """Run `episodes` episodes of each task, with one seed for each task.

        `starts` seed the environments instead, which leaves `seeds` the actions' noise.
        """
        require_a_seed_each(tasks, seeds)
        starts, turns = starts or seeds, self.driver.turns
        if turns is None or len(tasks) * episodes <= turns.copies:
            given = actor, tasks, seeds, starts, episodes
            rollouts = self._overlapped(*given) or self._play(*given, range(episodes))
        else:
            parts = []
            for some, runs in turns.of_batch(len(tasks), episodes):
                own, at = actor.for_tasks(some, len(tasks)), slice(some.start, some.stop)
                play = partial(self._play, own, tasks[at], seeds[at], starts[at], episodes)
                parts.append(_side_by_side([play(run) for run in runs]))
            rollouts = Rollouts.joined(parts)
        self.driver.tally.add_episodes(rollouts)
        return rollouts

    def _overlapped(
        self,
        actor: Actor,
        tasks: Sequence[Task],
        seeds: Sequence[Seed],
        starts: Sequence[Seed],
        episodes: int,
    ) -> Rollouts | None:
        """Play half of the tasks in each of two copies of the family, if that can be done."""
        count, driver = len(tasks), self.driver
        if not (driver.overlap and count > 1 and driver.family is self.family):
            return None
        with ExitStack() as copies:
            plays = []
            for half in (range(count // 2), range(count // 2, count)):
                family = self.family.concurrent_copy() if hasattr(actor, "for_tasks") else None
                if family is None:
                    warnings.warn(_NO_OVERLAP, stacklevel=1)
                    return None
                copies.callback(family.close)
                own, at = actor.for_tasks(half, count), slice(half.start, half.stop)
                given = tasks[at], seeds[at], starts[at], episodes, range(episodes)
                plays.append(_begin(driver.on(family), own, *given))
            driver.seconds += finish_overlapped(plays)
            return Rollouts.joined([play.rollouts() for play in plays])

    def _play(
        self,
        actor: Actor,
        tasks: Sequence[Task],
        seeds: Sequence[Seed],
        starts: Sequence[Seed],
        episodes: int,
        run: range,
    ) -> Rollouts:
        play = _begin(self.driver, actor, tasks, seeds, starts, episodes, run)
        self.driver.seconds += finish(play)
        rollouts = play.rollouts()
        if len(run) == 1 < episodes and not self.driver.for_replay:  # not the task's only row
            return rollouts.replace(terminated=None)
        return rollouts

    def stream(self, envs: int, length: int, seed: Seed, tasks: Sequence[Task] | None) -> Stream:
        """Return a source of segments, whose environments run where this sampler's do."""
        return Stream(self.driver, envs, length, seed, tasks)

    def derived(self, make: Callable[["EpisodeSampler"], "EpisodeSampler"]) -> "EpisodeSampler":
        """Return `make(self)`, such as a sampler of a wrapped family, on the same workers."""
        return make(self)


def _begin(
    driver: Driver,
    actor: Actor,
    tasks: Sequence[Task],
    seeds: Sequence[Seed],
    starts: Sequence[Seed],
    episodes: int,
    run: range,
) -> Play:
    """Start a `run` of each task's `episodes`, with the seeds and noise that all would get."""
    driver.open(len(tasks), len(run))
    with playing(driver.turns, run if len(run) < episodes else None):
        observations = driver.reset(np.arange(len(tasks)), tasks, starts)
    memory, noises = actor.blank_memory(len(tasks), episodes), driver.noise(seeds, episodes)
    if len(run) < episodes:
        memory = None if memory is None else memory[:, run.start : run.stop]
        noises = (noise[:, run.start : run.stop].contiguous() for noise in noises)
    return Play(driver, actor, observations, memory, noises)


def _side_by_side(parts: Sequence[Rollouts]) -> Rollouts:
    """Return the episodes of all `parts`, which are of the same tasks."""
    if len(parts) == 1:
        return parts[0]
    swap = partial(torch.transpose, dim0=0, dim1=1)
    return Rollouts.joined([part.map(swap) for part in parts]).map(swap)


@dataclass(frozen=True)
class EpisodeBatches:
    """Whole episodes on new tasks each time. Nothing carries over, so there is nothing to save."""

    sampler: EpisodeSampler
    tasks: int
    episodes: int
    fixed: Sequence[Task] | None = None
    """Tasks to use instead of new ones."""

    def collect(self, actor: Actor, seed: Seed) -> tuple[Rollouts, list[float]]:
        tasks = self.fixed or self.sampler.driver.sample_tasks(self.tasks, seed.child("tasks"))
        rollouts = self.sampler.collect(actor, tasks, seed.split(self.tasks), self.episodes)
        return rollouts, rollouts.rewards.double().sum(2).flatten().tolist()

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass
