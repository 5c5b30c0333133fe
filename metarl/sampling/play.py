"""Episodes under way, and two batches of them that take turns between policy and simulator."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter

import numpy as np
from torch import Tensor

from metarl.core.protocols import Actor
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Floats, Outcome
from metarl.sampling.driver import Driver, Move, Transition, acting, array_actor

DEFAULT_HORIZON = 1000


class Play:
    """A batch of episodes from their first observations on, one decision at a time."""

    def __init__(
        self,
        driver: Driver,
        actor: Actor,
        observations: Floats,
        memory: Tensor | None,
        noises: Iterator[Tensor],
    ) -> None:
        self.driver, self.actor, self.noises = driver, actor, noises
        self.observations, self.blank, self.memory = observations, memory, memory
        self.active = np.ones(observations.shape[:2], bool)
        self.on_arrays = array_actor(actor, *observations.shape[:2])
        self.most = driver.limit or driver.family.most_steps() or DEFAULT_HORIZON
        self.steps: list[Transition] = []

    @property
    def running(self) -> bool:
        return len(self.steps) < self.most and bool(self.active.any())

    def choose(self) -> Move:
        given = self.observations, next(self.noises), self.memory, self.active
        return self.driver.choose(self.actor, *given, self.on_arrays)

    def conclude(self, move: Move, outcome: Outcome) -> None:
        time = np.full(self.active.shape, len(self.steps), np.int32)
        step, self.memory = self.driver.conclude(self.actor, move, outcome, time)
        self.steps.append(step)
        self.observations = step.next_observations
        self.active = self.active & ~(step.terminated | step.truncated)

    def rollouts(self) -> Rollouts:
        if self.active.any():
            last = self.steps[-1]
            self.steps[-1] = last._replace(truncated=last.truncated | self.active)
            fault = "plays on past its" if self.driver.horizon else "states no"
            warnings.warn(
                f"The environment {fault} time limit, so episodes are cut after "
                f"{self.most} steps. Set batch.horizon to choose another length.",
                stacklevel=1,
            )
        return self.driver.record(self.actor, self.steps, self.blank)


def finish(play: Play) -> float:
    """Play to the end, and return the seconds that went into the environments."""
    waited = 0.0
    with acting():
        while play.running:
            move, started = play.choose(), perf_counter()
            outcome = play.driver.advance(move.actions, move.active)
            waited += perf_counter() - started
            play.conclude(move, outcome)
    return waited


def finish_overlapped(plays: Sequence[Play]) -> float:
    """Be `finish` for all, with the environments on another thread and the actors on this one."""
    waited = 0.0
    with acting(), ThreadPoolExecutor(1, "simulator") as threads:
        under_way = deque(_begun(play, threads) for play in plays)
        while under_way:
            (play, move, future), started = under_way.popleft(), perf_counter()
            outcome = future.result()
            waited += perf_counter() - started
            play.conclude(move, outcome)
            if play.running:
                under_way.append(_begun(play, threads))
    return waited


def _begun(play: Play, threads: ThreadPoolExecutor) -> tuple[Play, Move, Future[Outcome]]:
    move = play.choose()
    return play, move, threads.submit(play.driver.advance, move.actions, move.active)
