"""A hopper and a walker whose physics differ from task to task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metarl.core.tasks import Flags, Floats, Indices, Task
from metarl_envs.locomotion import Hopper, Walker2d
from metarl_envs.ranges import Pair, either_sign, interval
from metarl_envs.simulation import HOPPER, WALKER, Simulation

# The model's field, its first row that varies, and the base of its factors. Body 0 is the world,
# and the first three joints place the robot in it.
_VARIED = (
    ("body_mass", 1, 1.5),
    ("body_inertia", 1, 1.5),
    ("geom_friction", 0, 1.5),
    ("dof_damping", 3, 1.3),
)


class RandomPhysics(Simulation):
    """A task is a flat array of exponents u. Each multiplies one quantity by base^u.

    They come in this order: each body's mass, each body's inertia, the friction of the floor and
    of each body, and each motor joint's damping. `exponent` is the range of each |u|.
    """

    horizon = 200
    finite_horizon = True
    has_tasks = True
    measures = ("progress",)
    derives_constants = True
    """Whether the constants that MuJoCo derives from the masses follow the task's."""

    def __init__(self, *, exponent: Pair = (0.0, 3.0)) -> None:
        self._exponents = interval("exponent", exponent, least=0)
        super().__init__()
        if not self._exponents.high:
            self.held_out = False

    def sample_tasks(self, count: int, rng: np.random.Generator) -> Sequence[Task]:
        return list(either_sign(self._exponents, rng, (count, sum(self._sizes()))))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        exponents = np.split(np.array(tasks), np.cumsum(self._sizes())[:-1], axis=1)
        for (field, first, base), u in zip(_VARIED, exponents, strict=True):
            usual = getattr(self.model, field)
            usual = usual.reshape(len(usual), -1)
            values = self._batch.expand(field).reshape(*self.positions.shape[:2], *usual.shape)
            values[slots, :, first:] = usual[first:] * base ** u[:, None, :, None]
        if self.derives_constants:
            self._batch.set_const(self._simulations(slots))
        return super().reset(slots, tasks, rngs)

    def _sizes(self) -> list[int]:
        return [len(getattr(self.model, field)) - first for field, first, _ in _VARIED]


class HopperParams(RandomPhysics, Hopper):
    """Run a hopper whose masses, inertias, friction and damping are hidden."""

    action_scale = 0.5


class WalkerParams(RandomPhysics, Walker2d):
    """Run a walker whose masses, inertias, friction and damping are hidden."""

    action_scale = 0.5


class RandParams(RandomPhysics):
    """Random physics as in `rand_param_envs`, the package that ProMP and PEARL use."""

    action_scale = 0.5
    derives_constants = False

    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        """The step that ends an episode earns the bonus for staying up too."""
        rewards, fallen = super().score(speed)  # type: ignore[safe-super]
        return rewards + fallen, fallen


class HopperRandParams(RandParams, Hopper):
    """ProMP's and PEARL's hopper with hidden physics."""

    robot = replace(HOPPER, timestep=0.004)


class WalkerRandParams(RandParams, Walker2d):
    """ProMP's and PEARL's walker with hidden physics."""

    robot = replace(WALKER, file="walker2d.xml", substeps=5, timestep=0.004)
