"""Watching the evaluator: the episodes that it scores before and after adaptation."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from PIL import Image

from metarl.core.protocols import Actor, FewShot
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Episode, Family, Flags, Floats, Indices, Outcome, Pixels, Task
from metarl.run.few_shot import Evaluator
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.guard import reported

MOST_FRAMES = 300
"""Of one episode. The rest of a longer one is not filmed."""
MOST_FRAMES_A_SECOND = 30
LARGEST_FRAME = (320, 320)


@dataclass
class Take:
    """One task's episodes after `step` adaptation steps."""

    task: Task
    step: int
    starts: Floats = field(init=False)
    steps: list[tuple[Floats, Floats, Floats, Flags]] = field(default_factory=list)
    """At each time: the episodes' next observations, actions and rewards, and which were active."""
    frames: dict[int, Pixels] = field(default_factory=dict)
    """The first episode's, by time."""

    @cached_property
    def episodes(self) -> list[Episode]:
        columns = (np.stack(column, axis=1) for column in zip(*self.steps, strict=True))
        return [
            Episode(np.vstack([start, observations[real]]), actions[real], rewards[real])
            for start, observations, actions, rewards, real in zip(
                self.starts, *columns, strict=True
            )
        ]


def frame_stride(family: Family) -> int:
    """Return the steps from one frame to the next, for a video that plays in real time."""
    return math.ceil(family.frame_rate / MOST_FRAMES_A_SECOND)


def record(
    evaluator: Evaluator, method: FewShot[Any], tasks: Sequence[Task], film: bool
) -> list[list[Take]]:
    """Evaluate on `tasks`, and return each one's takes at the first and the last step."""
    recorder = _Recorder(evaluator.sampler.family, evaluator.sampler.horizon, film)
    driver = copy.copy(evaluator.sampler.driver)
    driver.family = cast(Family, recorder)
    director = _Director(method, recorder, tasks, evaluator.steps)
    dataclasses.replace(evaluator, sampler=EpisodeSampler(driver), fixed=tasks, chunk=1)(director)
    return director.takes


class _Director:
    """A `FewShot` for one task at a time. An actor's first episodes are those that are scored."""

    def __init__(
        self, method: FewShot[Any], recorder: "_Recorder", tasks: Sequence[Task], steps: int
    ) -> None:
        self._method, self._recorder, self._tasks, self._steps = method, recorder, tasks, steps
        self.takes: list[list[Take]] = []

    def start(self, tasks: range) -> Any:
        self._task, self._step = self._tasks[tasks.start], 0
        self.takes.append([])
        return self._method.start(tasks)

    def update(self, state: Any, rollouts: Rollouts) -> Any:
        self._step += 1
        return self._method.update(state, rollouts)

    def actor(self, state: Any) -> Actor:
        if self._step in (0, self._steps):
            self._recorder.next_take = Take(self._task, self._step)
            self.takes[-1].append(self._recorder.next_take)
        return self._method.actor(state)


class _Recorder:
    """Stands in for a family, and fills `next_take` with its first slot's next episodes."""

    def __init__(self, family: Family, horizon: int, film: bool) -> None:
        self._family, self._horizon, self._film = family, horizon, film
        self.next_take: Take | None = None
        self._take: Take | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._family, name)

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        observations = self._family.reset(slots, tasks, rngs)
        self._take, self.next_take = self.next_take, None
        if self._take is not None:
            self._take.starts = observations[0].copy()
            self._shoot(self._take)
        return observations

    def step(self, actions: Floats, active: Flags) -> Outcome:
        outcome = self._family.step(actions, active)
        if (take := self._take) is not None:
            take.steps.append((outcome.observations[0], actions[0], outcome.rewards[0], active[0]))
            cut = outcome.truncated is not None and outcome.truncated[0, 0]
            last = cut or outcome.terminated[0, 0] or len(take.steps) == self._horizon
            if active[0, 0] and (last or len(take.steps) % frame_stride(self._family) == 0):
                self._shoot(take)
        return outcome

    def _shoot(self, take: Take) -> None:
        if self._film and len(take.steps) <= MOST_FRAMES * frame_stride(self._family):
            with reported("Rendering"):
                image = Image.fromarray(cast(Pixels, self._family.frame()))
            image.thumbnail(LARGEST_FRAME)
            take.frames[len(take.steps)] = np.asarray(image)
