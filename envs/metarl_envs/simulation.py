"""Gymnasium's robots, simulated as one batch on MuJoCo's threads."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium
import numpy as np
from gymnasium import spaces

from metarl.core.errors import RunError, UsageError
from metarl.core.tasks import Family, Flags, Floats, Indices, Outcome, Pixels, Task
from metarl_envs.camera import Follower

# Importing gymnasium.envs.mujoco would load its renderer too.
_MODELS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


@dataclass(frozen=True)
class Robot:
    """A model file, and how Gymnasium starts, steps and observes it."""

    file: str
    substeps: int
    noise: float
    """Starting positions and velocities are uniform within this distance of rest."""
    normal_velocities: bool = False
    """Whether starting velocities are instead normal, with `noise` as their deviation."""
    velocity_limit: float | None = None
    """Observed velocities are clipped to this size."""
    floor_only: bool = False
    """Whether it touches nothing but the floor, with contact settings shared by all its parts."""
    memory: int | None = None
    """Bytes of workspace for each simulation, if each must keep its contacts after a step."""
    timestep: float | None = None
    """Seconds of a substep, in place of the file's."""


CHEETAH = Robot("half_cheetah.xml", substeps=5, noise=0.1, normal_velocities=True, floor_only=True)
HOPPER = Robot("hopper.xml", substeps=4, noise=5e-3, velocity_limit=10.0)
WALKER = Robot("walker2d_v5.xml", substeps=4, noise=5e-3, velocity_limit=10.0)
ANT = Robot("ant.xml", substeps=5, noise=0.1, normal_velocities=True, memory=2**19)


class Simulation(Family):
    """A robot that observes its positions, apart from where it stands, and then its velocities."""

    robot: Robot
    control_cost: float
    """The weight of the sum of squared controls, which is taken off every reward."""
    unobserved: int = 1
    """How many leading positions the observation leaves out."""

    def __init__(self) -> None:
        self.model = _load_model(self.robot)
        self._seconds = self.model.opt.timestep * self.robot.substeps
        self.frame_rate = 1 / self._seconds
        features = self.model.nq - self.unobserved + self.model.nv
        low, high = self.model.actuator_ctrlrange.astype(np.float32).T
        self.observation_space = spaces.Box(-np.inf, np.inf, (features,), np.float64)
        self.action_space = spaces.Box(low, high, dtype=np.float32)

    @abstractmethod
    def score(self, speed: Floats) -> tuple[Floats, Flags]:
        """Return the rewards before the control cost, and which episodes end: `[slot, episode]`.

        The state after the step is in `positions` and `velocities`, `[slot, episode, joint]`.
        """

    def progress(self, speed: Floats) -> Floats:
        """Return the speed that counts as progress, for a family with that measure."""
        return speed

    def open(self, slots: int, episodes: int) -> None:
        import torch

        threads = min(torch.get_num_threads(), slots * episodes)
        persistent = self.robot.memory is not None
        self._batch = import_mujoco().batch.Batch(self.model, slots * episodes, threads, persistent)
        # Live views of the simulations' states.
        self.positions: Floats = self._batch.bind("qpos").reshape(slots, episodes, -1)
        self.velocities: Floats = self._batch.bind("qvel").reshape(slots, episodes, -1)
        self._controls: Floats = self._batch.bind("ctrl").reshape(slots, episodes, -1)
        self._place, self._warnings = self.positions[..., 0], self._batch.warning

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        self._batch.reset(self._simulations(slots), stage=0)
        noise = self.robot.noise
        for slot, rng in zip(slots, rngs, strict=True):
            positions, velocities = self.positions[slot], self.velocities[slot]
            positions += rng.uniform(-noise, noise, positions.shape)
            if self.robot.normal_velocities:
                velocities += noise * rng.standard_normal(velocities.shape)
            else:
                velocities += rng.uniform(-noise, noise, velocities.shape)
        return self._observe()[slots]

    def step(self, actions: Floats, active: Flags) -> Outcome:
        before = self._place.copy()
        self._controls[...] = actions
        self._advance(active)
        speed = (self._place - before) / self._seconds
        rewards, terminated = self.score(speed)
        rewards = rewards - self.control_cost * np.square(self._controls).sum(-1)
        metres = self.progress(speed)[..., None] * self._seconds if self.measures else None
        return Outcome(self._observe(), rewards, terminated, measures=metres)

    def concurrent_copy(self) -> "Simulation | None":
        if not type(self).__module__.startswith(f"{__package__}."):
            return None  # a subclass may keep state that a copy would lose
        second = copy.copy(self)
        Simulation.close(second)  # which only forgets the batch
        return copy.deepcopy(second)

    def frame(self) -> Pixels:
        return self._camera(self.positions[0, 0])

    @cached_property
    def _camera(self) -> Follower:
        return Follower(self.model)

    def close(self) -> None:
        # The views keep the batch and its threads alive.
        for name in (
            "_batch",
            "_camera",
            "positions",
            "velocities",
            "_controls",
            "_place",
            "_warnings",
        ):
            vars(self).pop(name, None)

    def _simulations(self, slots: Indices) -> Flags:
        """Return the mask of the batch's simulations that belong to `slots`."""
        chosen = np.zeros(self.positions.shape[:2], bool)
        chosen[slots] = True
        return chosen.ravel()

    def _advance(self, active: Flags) -> None:
        everyone = np.count_nonzero(active) == active.size
        self._batch.step(None if everyone else active.ravel(), self.robot.substeps)
        if np.count_nonzero(self._warnings):
            raise self._instability()

    def _observe(self) -> Floats:
        velocities = self.velocities
        if (limit := self.robot.velocity_limit) is not None:
            velocities = np.minimum(np.maximum(velocities, -limit), limit)
        return np.concatenate((self.positions[..., self.unobserved :], velocities), axis=-1)

    def _instability(self) -> RunError:
        """Describe the first warning. MuJoCo itself only restarts the simulation and goes on."""
        simulation, kind = np.argwhere(self._batch.warning[..., 1])[0]
        text = import_mujoco().mju_warningText(kind, self._batch.warning[simulation, kind, 0])
        return RunError(f"The simulation of {self.robot.file} broke down. MuJoCo says: {text}")


class TaskSimulation(Simulation):
    """A robot whose reward depends on its task, which is a number or a flat array."""

    task_size: int = 1

    def open(self, slots: int, episodes: int) -> None:
        super().open(slots, episodes)
        self.tasks = np.zeros((slots, self.task_size))

    def reset(
        self, slots: Indices, tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> Floats:
        self.tasks[slots] = np.reshape(tasks, (len(slots), self.task_size))
        return super().reset(slots, tasks, rngs)


def balanced_directions(count: int, rng: np.random.Generator) -> list[float]:
    """Return as many +1 as -1, in random order, so that a meta-batch favours neither.

    If the count is odd, the spare one is a coin toss.
    """
    pairs = np.tile([1.0, -1.0], (count + 1) // 2)
    return rng.permutation(pairs)[:count].tolist()


def _load_model(robot: Robot) -> Any:
    mujoco, root = import_mujoco(), ElementTree.parse(_MODELS / robot.file).getroot()
    # MuJoCo is to drop this attribute of the cheetah's file, so the masses are scaled below.
    masses = [compiler.attrib.pop("settotalmass", None) for compiler in root.iter("compiler")]
    # Unlike `MjModel.from_xml_path`, this reports through Python's warnings and writes no log file.
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    if robot.floor_only:
        _skip_contact_search(spec)
    if robot.memory is not None:
        spec.memory = robot.memory
    if robot.timestep is not None:
        spec.option.timestep = robot.timestep
    model = spec.compile()
    for mass in filter(None, masses):
        mujoco.mj_setTotalmass(model, float(mass))
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _skip_contact_search(spec: Any) -> None:
    """List each part's pair with the floor, and turn off stages that have nothing to do.

    The results are the same to the bit, and a step takes about a seventh less time.
    """
    floor, *parts = spec.geoms
    for part in parts:
        slide, spin, roll = np.maximum(part.friction, floor.friction)
        spec.add_pair(
            geomname1=floor.name,
            geomname2=part.name,
            condim=part.condim,
            friction=[slide, slide, spin, roll, roll],
            solref=part.solref,
            solimp=part.solimp,
        )
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for stage in ("ISLAND", "MIDPHASE", "SENSOR", "EQUALITY", "FRICTIONLOSS"):
        spec.option.disableflags |= int(getattr(import_mujoco().mjtDisableBit, f"mjDSBL_{stage}"))


def import_mujoco() -> Any:
    try:
        import mujoco.batch
    except ImportError as error:
        raise UsageError(
            f"This family needs MuJoCo 4.2 or later ({error}). "
            'Install the extra: run `pip install ".[mujoco]"` in your clone of metarl.'
        ) from error
    return mujoco
