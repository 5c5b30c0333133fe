"""How every meta-learner draws its tasks and collects their episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

from metarl.algorithms.learner import PolicyLearner
from metarl.core.errors import RunError
from metarl.core.protocols import Actor, Metrics
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.nets.actors import as_they_are


@dataclass(kw_only=True)
class MetaLearner(PolicyLearner):
    """An iteration has `inner_steps + 1` stages of `episodes` episodes on each of `tasks` tasks."""

    tasks: int
    episodes: int
    inner_steps: int

    def training_tasks(self) -> Sequence[Task]:
        return self.sampler.driver.sample_tasks(self.tasks, self.stream("tasks"))

    def seeds(self, stage: Seed, count: int) -> list[Seed]:
        """Return each task's own stream within a stage."""
        return stage.split(count)

    def collect(
        self,
        actor: Actor,
        tasks: Sequence[Task],
        k: int,
        metrics: Metrics,
        purpose: str = "sampling",
        episodes: int | None = None,
    ) -> Rollouts:
        """Return the raw episodes after `k` inner steps, and log how they went."""
        if self.preprocess.observations and getattr(actor, "normalize", None) is as_they_are:
            raise RunError(
                "This run normalises observations, but the actor would get them raw. Make it with "
                "`self.actor_of(params)`."
            )
        seeds = self.seeds(self.stream(purpose).child(k), len(tasks))
        with self.sampling():
            raw = self.sampler.collect(actor, tasks, seeds, episodes or self.episodes)
        for name, values in raw.scores(self.sampler.family.measures).items():
            metrics[f"{name}/step_{k}"] = values.nanmean().item()
        return raw
