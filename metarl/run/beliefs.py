"""A method's belief over a family's states, drawn as its trials go on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from metarl.core.protocols import Actor
from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Episode, Family, Floats, Task
from metarl.run.behaviour import task_name
from metarl.run.few_shot import Evaluator
from metarl.sampling.actions import ActionMap
from metarl.sampling.guard import reported

_MOMENTS = 4
"""Of the first episode, from its start to its end."""
_LATER = 3
"""Later episodes whose ends are shown."""


class Believed(NamedTuple):
    episode: Episode
    beliefs: Floats
    """`[time + 1, state]`"""


def can_show(method: Any, family: Family) -> bool:
    shades = type(family.innermost()).shade_states is not Family.shade_states
    return shades and hasattr(method, "beliefs")


def record(evaluator: Evaluator, method: Any, tasks: Sequence[Task]) -> list[list[Believed]]:
    """Return, for each task, the first episode of each adaptation step with its beliefs."""
    watcher = _Watcher(method, evaluator.sampler.driver.actions)
    # An episode is seen when it is adapted on, so the last one needs a step after it.
    replace(evaluator, fixed=tasks, chunk=1, steps=evaluator.steps + 1)(watcher)
    return watcher.trials


def drawing(
    family: Family, tasks: Sequence[Task], trials: Sequence[Sequence[Believed]], title: str
) -> Figure:
    """Return a row for each task: moments of its first episode, and the ends of later ones."""
    later = np.unique(np.linspace(1, len(trials[0]) - 1, _LATER).round().astype(int))
    later = later if len(trials[0]) > 1 else later[:0]
    columns = _MOMENTS + len(later)
    figure = Figure(figsize=(1.8 * columns + 1.2, 1.0 + 2.0 * len(tasks)), layout="compressed")
    figure.suptitle(title, fontweight="bold", parse_math=False, wrap=True)
    panels = figure.subplots(len(tasks), columns, squeeze=False)
    for number, (row, task, trial) in enumerate(zip(panels, tasks, trials, strict=True), start=1):
        times = np.linspace(0, len(trial[0].episode.rewards), _MOMENTS).round().astype(int)
        moments = [*((0, t) for t in times), *((k, len(trial[k].episode.rewards)) for k in later)]
        for axes, (k, time) in zip(row, moments, strict=True):
            (seen, actions, rewards), beliefs = trial[k]
            with reported("The family's drawing"):
                family.shade_states(axes, beliefs[time])
                family.draw(axes, task, [Episode(seen[: time + 1], actions[:time], rewards[:time])])
            axes.set_title(f"Episode {k + 1}, step {time}", fontsize="small")
        row[0].set_ylabel(task_name(family, number, task), fontsize="small", parse_math=False)
    for image in axes.images[:1]:
        figure.colorbar(image, ax=panels, label="Belief that a state pays", shrink=0.8)
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


@dataclass
class _Watcher:
    """A `FewShot` for one task at a time, which notes what `method` believes."""

    method: Any
    actions: ActionMap
    trials: list[list[Believed]] = field(default_factory=list)

    def start(self, tasks: range) -> Any:
        self.trials.append([])
        return self.method.start(tasks)

    def update(self, state: Any, rollouts: Rollouts) -> Any:
        assert rollouts.next_observations is not None
        steps = int(rollouts.mask[0, 0].sum())
        fields = (
            rollouts.observations,
            rollouts.next_observations,
            rollouts.actions,
            rollouts.rewards,
        )
        seen, following, samples, rewards = (x[0, 0, :steps].numpy(force=True) for x in fields)
        episode = Episode(np.vstack([seen[:1], following]), self.actions(samples), rewards)
        beliefs = self.method.beliefs(state, rollouts)[0].numpy(force=True)
        self.trials[-1].append(Believed(episode, beliefs))
        return self.method.update(state, rollouts)

    def actor(self, state: Any) -> Actor:
        actor: Actor = self.method.actor(state)
        return actor
