"""What the methods that adapt through a memory have in common. No torch is imported here."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from metarl.config.options import Layer
from metarl.config.settings import Settings
from metarl.methods.component import Need, Table
from metarl.methods.method import Kind, Method

if TYPE_CHECKING:
    from metarl.methods.memory import Sizes

_TEN_PULLS: Table = {"batch.episodes": 10, "eval": {"steps": 9, "tasks": 10_000}}


def _meta_world(goals: int) -> Table:
    """The package's protocol: ten episodes to adapt on, and three more that are scored."""
    return {
        "batch": {"tasks": 20, "episodes": 11},
        "eval": {"steps": 10, "tasks": goals, "scored": 3},
    }


class TrialMethod(Method):
    """A method whose memory lasts for a trial: `batch.episodes` episodes of one task."""

    kind: ClassVar[Kind] = "context"
    defaults = {"batch": {"tasks": 128, "episodes": 2}, "eval": {"steps": 1, "tasks": 200}}
    presets: ClassVar[Mapping[str, Table]] = {
        **dict.fromkeys(("bandit", "bandit-10", "bandit-50"), _TEN_PULLS),
        "bandit-100-pulls": {"batch.episodes": 100, "eval": {"steps": 99, "tasks": 10_000}},
        "dark-room": {"batch.episodes": 4, "eval.steps": 3},
        "gridworld": {"batch.episodes": 4, "eval": {"steps": 3, "tasks": 420}},
        **dict.fromkeys(("ml1-reach", "ml1-push", "ml1-pick-place"), _meta_world(goals=50)),
        **dict.fromkeys(("ml10", "ml45"), _meta_world(goals=250)),
        "wind": {"batch.episodes": 1, "eval.steps": 0},
    }

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """A test lasts as long as a training trial."""
        follows = "batch.episodes" in chosen and "eval.steps" not in chosen
        return {"eval.steps": settings.batch.episodes - 1} if follows else {}

    def check(self, settings: Settings) -> Iterator[str]:
        s, name = settings, settings.algorithm
        if not s.policy.memory:
            yield f"{name} adapts through its memory. Set --policy.memory to its width, such as 64."
        if s.batch.segment:
            yield f"{name} learns from whole trials. Use --batch.episodes, not --batch.segment."
        if s.advantage.bootstrap:
            yield f"{name} decides itself what follows a trial. Leave out --advantage.bootstrap."
        if s.inner.steps or s.inner.learn_lr:
            yield f"{name} has no inner steps. A trial's length is --batch.episodes."

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        yield from sizes.attention(sizes.settings.batch.episodes * sizes.horizon)
