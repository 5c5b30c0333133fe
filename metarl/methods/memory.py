"""Refusing settings that cannot fit in memory, before anything is allocated.

Each size is a lower bound on what is held at once, so that a run that fits is not refused.
Episodes count at their time limit. What environments and users' modules hold is not known.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Literal

import psutil
import torch

from metarl.config.options import flatten, spell
from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.core.spaces import Choice, action_parts, observation_sizes
from metarl.core.tasks import Family
from metarl.methods.component import Need, gathered
from metarl.methods.method import parts
from metarl.methods.resolve import method_of
from metarl.nets.mlp import MLP
from metarl.nets.recurrent import GRU
from metarl.nets.tuned import WIDEST

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Phase = Literal["networks", "training", "evaluation"]

POLICY = "policy.hidden policy.memory"
_STEP_OBJECTS = 200
"""The Python objects around one time step's arrays, in floats."""


def require_memory(settings: Settings, family: Family, phase: Phase) -> None:
    """Refuse settings whose networks, iteration or evaluation is too large."""
    sizes = Sizes(settings, family, phase)
    every = parts(method_of(settings), settings)
    _require(settings, (need for part in every for need in gathered(part, "memory", sizes)))


def available(device: str) -> int:
    """Return the bytes of this machine with its swap, or of this container, and of the device."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(Path(path).read_text(encoding="ascii")))
    with suppress(AttributeError):  # only Linux and FreeBSD tell their `ulimit -v`
        limits += [n for n in psutil.Process().rlimit(psutil.RLIMIT_AS)[:1] if n > 0]
    on_gpu = device == "cuda" and torch.cuda.is_available()
    return min(limits) + (torch.cuda.get_device_properties().total_memory if on_gpu else 0)


class Sizes:
    """The numbers that estimates of memory are made of, in floats, and the common estimates."""

    def __init__(self, settings: Settings, family: Family, phase: Phase) -> None:
        s = self.settings = settings
        self.family, self.phase = family, phase
        actions, memory = action_parts(family.action_space), s.policy.memory
        self.observed = sum(observation_sizes(family.observation_space))
        self.inputs = self.observed if s.policy.encoder == "none" else 1
        """What the first of a network's own layers reads, at least."""
        self.columns = sum(1 if isinstance(p, Choice) else len(p.low) for p in actions)
        outputs = sum(p.count if isinstance(p, Choice) else len(p.low) for p in actions)
        self.policy = self.mlp(memory or self.inputs, *s.policy.hidden, outputs)
        self.policy += GRU(self.inputs, memory).size
        self.units = self.kept(s.policy.hidden) + 6 * memory + outputs
        """What differentiating the policy keeps of each step."""
        self.step = self.observed + self.columns + 4
        """One step of `Rollouts`."""
        self.horizon = s.batch.horizon or family.horizon or 1
        self.members = s.batch.tasks if s.batch.per_task else 1
        self.per_task = " batch.tasks" * s.batch.per_task
        self.copies = 4 if phase == "training" else 1
        """Of a network that is trained: itself, its gradient and the optimizer's state."""
        self.test_tasks = self.members if s.batch.per_task else s.eval.tasks
        self._test_episodes = max(s.eval.episodes, s.eval.scored or 1)
        at_once = max(1, s.batch.chunk // (self._test_episodes * self.horizon))
        self.test_group = min(self.test_tasks, at_once)

    def mlp(self, *widths: int) -> int:
        """Return the number of parameters of layers of these widths."""
        return MLP(widths, "relu").size

    def kept(self, hidden: Sequence[int]) -> int:
        """Return what a gradient keeps of each step. The tuned kernels may redo the first layer."""
        tuned = self.settings.policy.tuned and max(hidden, default=0) <= WIDEST
        return sum(hidden[1:] if tuned else hidden)

    def network(self, size: int, what: str, names: str) -> Need:
        """Each member's network `copies` times, or as it is while being drawn in float64."""
        return Need(max(self.copies * self.members, 5) * size, what, names + self.per_task)

    def batch(self) -> tuple[int, int, str]:
        """Return the rows and the length of one batch, and the settings that give them."""
        batch = self.settings.batch
        if batch.segment:
            names = "batch.segment batch.envs" + self.per_task
            return self.members * batch.envs, batch.segment, names
        names = "batch.tasks batch.episodes batch.horizon"
        return batch.tasks * batch.episodes, self.horizon, names

    def policy_and_rollouts(self, stages: int, setting: str) -> Iterator[Need]:
        """What every method holds, where an iteration collects `stages` batches."""
        s = self.settings
        yield self.network(self.policy, "the policy", POLICY)
        if s.batch.segment:
            envs = self.members * s.batch.envs
            yield Need(5 * envs, "the environments", "batch.envs" + self.per_task)
        if self.phase == "training":
            rows, length, names = self.batch()
            steps = rows * length * (stages + 1)  # a stage is held twice while it is stacked
            size = steps * self.step + length * _STEP_OBJECTS
            yield Need(size, "an iteration's steps", f"{names} {setting}")
        if self.phase == "evaluation":
            size = self.test_tasks * (s.eval.steps + 1) * 16
            yield Need(size, "the test tasks", "eval.tasks eval.steps")
            size = 2 * self.test_group * self._test_episodes * self.step + _STEP_OBJECTS
            names = "eval.episodes eval.scored batch.horizon"
            names += " batch.chunk" * (self.test_group > 1)
            yield Need(size * self.horizon, "an evaluation's steps", names)

    def attention(self, length: int) -> Iterator[Need]:
        """A transformer's cache for each row that acts, over sequences of `length` steps."""
        s, policy = self.settings, self.settings.policy
        if policy.cell == "transformer" and self.phase != "networks":
            rows = s.batch.tasks if self.phase == "training" else self.test_group
            names = "batch.tasks" if self.phase == "training" else "batch.chunk"
            cache = 2 * policy.layers * (policy.window or length) * policy.memory
            yield Need(2 * rows * cache, "the keys and values", f"policy.window {POLICY} {names}")

    def policy_gradient(self, fine_tunes: bool = True) -> Iterator[Need]:
        """The baseline, and the graph of an on-policy step in training or in adapting to a test."""
        s = self.settings
        if s.baseline.kind in ("network", "components"):
            size = self.mlp(self.inputs, *s.baseline.hidden, 1)
            yield self.network(size, "the baseline", "baseline.hidden")
        if self.phase == "training":
            rows, length, _ = self.batch()
            steps = min(rows * length // s.outer.minibatches, s.batch.chunk)
            yield Need(steps * self.units, "a gradient", f"batch.chunk {POLICY}")
        if self.phase == "evaluation" and s.eval.steps and fine_tunes:
            names = f"batch.chunk {POLICY}"
            yield Need(2 * self.test_group * self.policy, "each task's parameters", names)
            steps = self.test_group * s.eval.episodes * self.horizon
            yield Need(steps * self.units, "a gradient", f"{names} eval.episodes")


def _require(settings: Settings, needs: Iterable[Need]) -> None:
    # A subclass that calls `super()` repeats its parents' needs.
    needs, memory = set(needs), available(settings.device)
    if (total := 4 * sum(need.floats for need in needs)) <= memory:
        return
    _, what, names = max(needs)
    values = flatten(settings.model_dump())
    given = {name: spell(values[name]) for name in names.split() if values.get(name)}
    flags = [f"--{name.replace('_', '-')} ({value})" for name, value in given.items()]
    raise UsageError(
        f"These settings need at least {_gibibytes(total)} of memory, most of it for {what}, and "
        f"there is {_gibibytes(memory)}. Lower {' or '.join(flags)}."
    )


def _gibibytes(count: int) -> str:
    return f"{Decimal(count) / 2**30:,.1f} GiB"
