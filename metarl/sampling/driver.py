"""One time step of a whole batch: one policy call, one environment call, and the record."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metarl.core.errors import RunError
from metarl.core.modes import one_thread
from metarl.core.protocols import Actor, ArrayActor, decide
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.spaces import observation_sizes
from metarl.core.tasks import Family, Flags, Floats, Indices, Outcome, Task
from metarl.sampling.actions import ActionMap
from metarl.sampling.bounds import ObservationBounds
from metarl.sampling.guard import is_built_in, reported
from metarl.sampling.gymnasium_family import GymnasiumFamily, turns_of
from metarl.sampling.masks import ActionMasks
from metarl.sampling.tally import Tally
from metarl.sampling.task_record import TaskRecord

_NOISE_BLOCK = 50
_WATCHED_STEPS = 1000
"""How many of its first steps a driver compares with the observation space."""


class Transition(NamedTuple):
    """One time step of `Rollouts`, `[slot, episode, ...]`."""

    observations: Floats
    actions: Floats
    behaviour: Floats
    rewards: Floats
    mask: Flags
    time: NDArray[np.int32]
    terminated: Flags
    truncated: Flags
    next_observations: Floats
    success: Flags | None
    measures: Floats | None
    illegal: Flags | None = None


class Move(NamedTuple):
    """A step that has been decided on, and not yet taken."""

    observations: Floats
    active: Flags
    illegal: Flags | None
    behaviour: Floats
    memory: Tensor | None
    samples: Floats
    actions: Floats
    """The samples as the environment gets them."""


class Driver:
    """Runs an actor in a family's environments, and checks what both give."""

    def __init__(
        self,
        family: Family,
        horizon: int | None = None,
        actions: ActionMap | None = None,
        device: torch.device | str = "cpu",
        for_replay: bool = False,
        action_mask: bool = True,
        overlap: bool = False,
        bootstrap: bool = False,
    ) -> None:
        self.family, self.device, self.for_replay = family, device, for_replay
        self.horizon = horizon or family.horizon
        self.limit = horizon or (None if family.open_ended else family.horizon)
        """Where episodes are cut, whatever the environments say."""
        self.finite_horizon = family.finite_horizon and not bootstrap
        """Whether learning takes the time limit for a true ending."""
        self.trained = TaskRecord()
        """The training tasks that were drawn."""
        self.actions = actions or ActionMap(family.action_space, family.action_scale)
        self.masks = ActionMasks(family.action_space)
        self.action_mask = action_mask and self.masks.width > 0
        """Whether the family's action masks are followed, if it gives any."""
        self.overlap = overlap
        """Whether samplers are to run the policy while the simulator runs, where they can."""
        self.turns = turns_of(family)
        self.tally = Tally(family.measures)
        """How the episodes went that have ended since it was cleared."""
        self.seconds = 0.0  # spent inside the family's `step`
        self._shape, self._steps = (0, 0), 0
        self._on_cpu = torch.device(device).type == "cpu"
        observation_sizes(family.observation_space)  # refuses a space that cannot be flattened
        self._built_in = is_built_in(family)
        self._bounds = None if self._built_in else ObservationBounds(family.observation_space)

    @property
    def gives_masks(self) -> bool:
        """Whether the family is known to mask its actions, and they are followed."""
        inner = self.family.innermost()
        if isinstance(inner, GymnasiumFamily):
            return self.action_mask and inner.gives_masks
        return self.action_mask and type(inner).legal_action_mask is not Family.legal_action_mask

    def on(self, family: Family) -> "Driver":
        """Return a driver like this one, for a copy of its family."""
        other = copy.copy(self)
        other.family, other._shape = family, (0, 0)
        return other

    def room_for(self, wanted: int) -> int:
        """Return how many of `wanted` environments can run at once."""
        return wanted if self.turns is None else min(wanted, self.turns.copies)

    def sample_tasks(self, count: int, seed: Seed) -> Sequence[Task]:
        """Draw tasks to train on."""
        with self._calling("The environment's sample_tasks"):
            tasks = self.family.sample_tasks(count, seed.rng())
        if self.family.has_tasks:
            self.trained.add(tasks)
        return tasks

    def example_task(self) -> Task:
        """Return a task that shows what tasks look like, and is not trained on."""
        with self._calling("The environment's sample_tasks"):
            return self.family.sample_tasks(1, Seed(0).rng())[0]

    def open(self, slots: int, episodes: int) -> None:
        if self._shape != (slots, episodes) or self.turns is not None:  # others open it too
            with self._calling("Creating the environments"):
                self.family.open(slots, episodes)
            self._shape = (slots, episodes)

    def reset(self, slots: Indices, tasks: Sequence[Task], seeds: Sequence[Seed]) -> Floats:
        rngs = [seed.child("environment").rng() for seed in seeds]
        with self._calling("The environment's reset"):
            observations = self.family.reset(slots, tasks, rngs)
        return _finite(observations, "The environment's reset gave an observation")

    def noise(self, seeds: Sequence[Seed], episodes: int) -> Iterator[Tensor]:
        """Yield each time step's action noise. A slot's comes from its own seed alone."""
        rngs = [seed.child("actions").rng() for seed in seeds]
        shape = (_NOISE_BLOCK, episodes, self.actions.columns)
        while True:
            block = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs], axis=1)
            yield from torch.as_tensor(block, device=self.device)

    def step(
        self,
        actor: Actor,
        observations: Floats,
        noise: Tensor,
        memory: Tensor | None,
        time: NDArray[np.int32],
        active: Flags,
        on_arrays: ArrayActor | None = None,
    ) -> tuple[Transition, Tensor | None]:
        """Return the transition from `observations`, and the actor's memory after it."""
        move = self.choose(actor, observations, noise, memory, active, on_arrays)
        started = perf_counter()
        outcome = self.advance(move.actions, active)
        self.seconds += perf_counter() - started
        return self.conclude(actor, move, outcome, time)

    def choose(
        self,
        actor: Actor,
        observations: Floats,
        noise: Tensor,
        memory: Tensor | None,
        active: Flags,
        on_arrays: ArrayActor | None,
    ) -> Move:
        """Be the first part of `step`: ask the actor."""
        illegal = self._illegal(active)
        if on_arrays is not None and illegal is None:
            samples, behaviour = on_arrays(observations, noise.numpy())
        else:
            ruled_out = None if illegal is None else self._tensor(illegal)
            decision = decide(actor, self._tensor(observations), noise, memory, ruled_out)
            samples, behaviour = (x.numpy(force=True) for x in decision[:2])
            memory = decision.memory
        if not _all_finite(samples):
            raise RunError("The policy diverged: its actions are not finite. Lower the rate.")
        actions = self.actions(samples)
        if illegal is not None and self.masks.forbids(illegal, actions).any():
            raise RunError(
                f"{type(actor).__name__} chose an action that the environment's mask rules out. "
                "Either it ignores its argument `illegal`, or the policy diverged."
            )
        return Move(observations, active, illegal, behaviour, memory, samples, actions)

    def conclude(
        self, actor: Actor, move: Move, outcome: Outcome, time: NDArray[np.int32]
    ) -> tuple[Transition, Tensor | None]:
        """Be the last part of `step`: check what the environments gave, and tell the actor."""
        active, truncated = move.active, outcome.truncated
        if self.limit is not None:
            late = time >= self.limit - 1
            truncated = late if truncated is None else truncated | late
        elif truncated is None:
            truncated = np.zeros(active.shape, bool)
        transition = Transition(
            move.observations,
            move.samples,
            move.behaviour,
            _finite(outcome.rewards, "The environment's step gave a reward"),
            active,
            time,
            outcome.terminated,
            truncated,
            _finite(outcome.observations, "The environment's step gave an observation"),
            outcome.success,
            outcome.measures,
            move.illegal,
        )
        if self._bounds is not None and self._steps <= _WATCHED_STEPS:
            self._watch(
                self._bounds, move.observations[active], transition.next_observations[active]
            )
        ended = outcome.terminated | truncated
        return transition, update_memory(
            actor, move.memory, move.actions, transition.rewards, ended
        )

    def advance(self, actions: Floats, active: Flags) -> Outcome:
        """Step the environments."""
        self._steps += 1
        with self._calling("The environment's step"):
            return self.family.step(actions, active)

    def record(self, actor: Actor, steps: Sequence[Transition], memory: Tensor | None) -> Rollouts:
        """Stack `steps`, which began from `memory`. Episodes still running are cut short."""

        def column(name: str, *width: int) -> Tensor:
            blank = np.zeros((*steps[0].mask.shape, *width), bool)
            arrays = [blank if (array := getattr(step, name)) is None else array for step in steps]
            return self._tensor(np.moveaxis(np.array(arrays), 0, 2).copy())

        terminated, truncated, mask = column("terminated"), column("truncated"), column("mask")
        last = terminated | truncated
        bootstrap = torch.zeros_like(last) if self.finite_horizon else truncated & ~terminated
        bootstrap[..., -1] |= ~last[..., -1]
        bootstrap &= mask
        last[..., -1] = True
        actions, behaviour = column("actions"), column("behaviour")
        measures = None if steps[0].measures is None else column("measures")
        # The shares of a value of `info` are differences, whose sum needs their precision.
        if measures is not None and not isinstance(self.family.innermost(), GymnasiumFamily):
            measures = measures.float()
        masked = any(step.illegal is not None for step in steps)
        return Rollouts(
            observations=column("observations"),
            actions=actions,
            behaviour=behaviour,
            log_prob=actor.log_prob(behaviour, actions),
            rewards=column("rewards"),
            mask=mask,
            time=column("time"),
            last=last,
            bootstrap=bootstrap,
            next_observations=column("next_observations")
            if self.for_replay or bootstrap.any()
            else None,
            terminated=terminated if self.for_replay or mask.size(1) == 1 else None,
            success=column("success") if any(s.success is not None for s in steps) else None,
            measures=measures,
            memory=None if memory is None else memory.unsqueeze(2),
            illegal=column("illegal", self.masks.width) if masked else None,
        )

    def _tensor(self, values: Floats | Flags) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self._on_cpu else tensor.to(self.device)

    def _illegal(self, active: Flags) -> Flags | None:
        if not self.action_mask or (given := self.family.legal_action_mask()) is None:
            return None
        with self._calling("The environment's action mask"):
            return ~self.masks.of_batch(given, active)

    def _calling(self, what: str) -> AbstractContextManager[None]:
        return reported(what, started=self._steps > 0, users_code=not self._built_in)

    def _watch(self, bounds: ObservationBounds, *observations: Floats) -> None:
        if misfit := bounds.misfit(np.concatenate(observations)):
            self._bounds = None
            warnings.warn(f"{misfit} The policy gets them as they are.", stacklevel=1)


def update_memory(
    actor: Actor, memory: Tensor | None, actions: Floats, rewards: Floats, ended: Flags
) -> Tensor | None:
    """Return the memory once the actor knows how its step went, if it has `observe`, as RL2's."""
    observe = getattr(actor, "observe", None)
    return memory if observe is None else observe(memory, actions, rewards, ended)


def array_actor(actor: Actor, tasks: int, episodes: int) -> ArrayActor | None:
    """Return the actor's quicker form for a batch of this shape, if its own class has one.

    A wrapper that passes on what it lacks would hand out its inner actor's, and be left out.
    """
    on_arrays = getattr(type(actor), "on_arrays", None)
    return None if on_arrays is None else on_arrays(actor, tasks, episodes)


@contextmanager
def acting() -> Iterator[None]:
    """No graphs, and one torch thread: idle ones would spin on the cores a simulator needs."""
    with one_thread(), torch.no_grad():
        yield


def _finite(values: Floats, what: str) -> Floats:
    values = values.astype(np.float32)
    if not _all_finite(values):
        raise RunError(f"{what} that is NaN or infinite.")
    return values


def _all_finite(values: Floats) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # quicker than `all` for a few
