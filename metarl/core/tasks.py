"""Task families: a distribution over tasks, and a batch of environments that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Task = Any
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Pixels = NDArray[np.uint8]


class Outcome(NamedTuple):
    """What one step gives, as `[slot, episode]` arrays that later steps do not overwrite.

    Entries of inactive environments are ignored, and must only be finite.
    """

    observations: Floats
    """`[slot, episode, feature]`, flat as `gymnasium.spaces.flatten` lays them out."""
    rewards: Floats
    terminated: Flags
    truncated: Flags | None = None
    """Time limits of the environment's own. The sampler applies `horizon` itself."""
    success: Flags | None = None
    measures: Floats | None = None
    """`[slot, episode, measure]`: this step's share of each of the family's `measures`."""


class Episode(NamedTuple):
    """One episode, as the environment saw it."""

    observations: Floats
    """`[time + 1, feature]`"""
    actions: Floats
    """`[time, column]`"""
    rewards: Floats


class Family(ABC):
    """A task distribution whose environments all step in one call.

    The batch has `slots` rows. A slot runs one task in `episodes` environments side by side, and
    takes all of its randomness from the generator it was reset with, so that a task's episodes do
    not depend on its neighbours. An environment never resets by itself.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    horizon: int | None = None
    """Steps after which an episode is cut, if the family has such a limit."""
    open_ended: bool = False
    """Whether `horizon` is only the usual length, since the environments end episodes themselves
    and some may play on. The sampler then does not cut there."""
    finite_horizon: bool = True
    """Whether the time limit belongs to the task. If so, a baseline sees the time and does not
    bootstrap there. Off-policy critics never see the time, so they always do."""
    action_scale: float | None = None
    """What a Gaussian policy's output is multiplied by. `None` is half the width of the box."""
    has_tasks: bool = True
    """False for an ordinary environment, which has nothing to adapt to."""
    held_out: bool = True
    """False where test tasks must repeat training tasks, as with two directions."""
    trials: bool = False
    """Whether results are quoted as the total reward of all episodes in a task, as for bandits."""
    measures: tuple[str, ...] = ()
    """Names of quantities that are summed over an episode and logged beside the return."""
    frame_rate: float = 10.0
    """Steps in a second of video."""

    @abstractmethod
    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        """Draw training tasks."""

    def sample_test_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        """Draw evaluation tasks: by default from the same distribution."""
        return self.sample_tasks(count, rng)

    @abstractmethod
    def open(self, slots: int, episodes: int) -> None:
        """Make `slots * episodes` environments, in place of any earlier ones."""

    @abstractmethod
    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        """Start new episodes in `slots`, one task and generator each, and leave the rest alone.

        Returns their first observations, `[len(slots), episode, feature]`.
        """

    @abstractmethod
    def step(self, actions: Floats, active: Flags) -> Outcome:
        """Advance the `active` environments. The others neither move nor draw noise.

        `actions` is `[slot, episode, column]`, within bounds, with one column for each entry of
        a box and for each discrete choice.
        """

    def legal_action_mask(self) -> Flags | None:
        """Return which actions are legal now, or None if all are.

        It is `[slot, episode, value]`, with a flag for each value of each discrete choice.
        """
        inner = self.innermost()
        return None if inner is self else inner.legal_action_mask()

    def most_steps(self) -> int | None:
        """Return the length beyond which the episodes under way count as endless, if any."""
        return self.horizon

    def innermost(self) -> "Family":
        """Return the family that runs the environments, where this one only wraps another."""
        return self

    def concurrent_copy(self) -> "Family | None":
        """Return an unopened copy, if `step` works outside Python and may run on another thread.

        With `simulator.overlap`, each half of a batch is played in such a copy.
        """
        return None

    def shaped(self) -> "Family":
        """Return the family that experts train on: the same tasks, perhaps with denser rewards."""
        return self

    def frame(self) -> Pixels | None:
        """Return the first environment as it looks now, `[height, width, RGB]`, if it can tell."""
        return None

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        """Draw a task and some of its episodes. A family that has frames needs no drawing."""
        raise NotImplementedError

    def listed_states(self) -> Floats | None:
        """Return every observation, `[state, feature]`, if there are only a few."""
        inner = self.innermost()
        return None if inner is self else inner.listed_states()

    def shade_states(self, axes: "Axes", values: Floats) -> None:
        """Show a value from 0 to 1 for each listed state, as an image under `draw`'s marks."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release the environments."""


class FamilyWrapper(Family):
    """A family that leaves everything to another. A subclass overrides what it changes."""

    def __init__(self, family: Family) -> None:
        self.family = family
        for name in Family.__annotations__:
            setattr(self, name, getattr(family, name))

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self.family.sample_tasks(count, rng)

    def sample_test_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return self.family.sample_test_tasks(count, rng)

    def open(self, slots: int, episodes: int) -> None:
        self.family.open(slots, episodes)

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        return self.family.reset(slots, tasks, rngs)

    def step(self, actions: Floats, active: Flags) -> Outcome:
        return self.family.step(actions, active)

    def legal_action_mask(self) -> Flags | None:
        return self.family.legal_action_mask()

    def most_steps(self) -> int | None:
        return self.family.most_steps()

    def innermost(self) -> Family:
        return self.family.innermost()

    def frame(self) -> Pixels | None:
        return self.family.frame()

    def draw(self, axes: "Axes", task: Task, episodes: Sequence[Episode]) -> None:
        self.family.draw(axes, task, episodes)

    def shade_states(self, axes: "Axes", values: Floats) -> None:
        self.family.shade_states(axes, values)

    def close(self) -> None:
        self.family.close()
