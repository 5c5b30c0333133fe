"""From settings and a task family to the sampler that runs its episodes."""

from contextlib import ExitStack
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from metarl.config.settings import Settings
from metarl.core.seeds import Seed
from metarl.core.tasks import Family
from metarl.methods.method import parts
from metarl.methods.resolve import method_of
from metarl.sampling.actions import ActionMap
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.guard import reported
from metarl.sampling.gymnasium_family import turns_of
from metarl.tasks.families import TaskSource, open_family
from metarl.tasks.splits import as_trained_on

_in_worker: WeakKeyDictionary[ExitStack, dict[int, EpisodeSampler]] = WeakKeyDictionary()
"""A worker's latest samplers, by its resources and by the `id` of the run's own family."""


@dataclass(frozen=True)
class SamplerRecipe:
    """All that makes a run's sampler. A worker gets it, and needs none of the method's code."""

    settings: Settings
    replays: bool
    squashes: bool
    next_states: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "SamplerRecipe":
        found = parts(method_of(settings), settings)
        flags = ((part.replays, part.squashes, part.next_states) for part in found)
        return cls(settings, *map(any, zip(*flags, strict=True)))

    def open(
        self, source: TaskSource, resources: ExitStack, beside: EpisodeSampler | None = None
    ) -> EpisodeSampler:
        """Return a sampler of a new instance of the family.

        With `simulator.copies` it shares the instance of `beside`, a sampler of the same source.
        """
        if beside is not None and turns_of(beside.family) is not None:
            family = beside.family.innermost()
        else:
            seed = Seed(self.settings.seed).child("construction")
            family = open_family(source, seed, self.settings.simulator)
            resources.callback(_close, family)
        return self.build(as_trained_on(family, self.settings))

    def open_in_worker(
        self, source: TaskSource, family: int, resources: ExitStack
    ) -> EpisodeSampler:
        """Like `open`, beside this worker's other samplers for the run's instance `family`."""
        opened = _in_worker.setdefault(resources, {})
        opened[family] = self.open(source, resources, opened.get(family))
        return opened[family]

    def build(self, family: Family) -> EpisodeSampler:
        s = self.settings
        whole_box = self.replays or s.policy.distribution == "beta"
        scale = None if whole_box else s.policy.action_scale or family.action_scale
        actions = ActionMap(family.action_space, scale=scale, squash=self.squashes)
        masks, next_states = s.simulator.action_mask, self.replays or self.next_states
        flags = (next_states, masks, s.simulator.overlap, s.advantage.bootstrap)
        return EpisodeSampler(Driver(family, s.batch.horizon, actions, s.device, *flags))


def build_sampler(settings: Settings, family: Family) -> EpisodeSampler:
    return SamplerRecipe.of(settings).build(family)


def _close(family: Family) -> None:
    with reported("The environment's close"):
        family.close()
