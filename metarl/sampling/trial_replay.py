"""A replay of whole trials, for methods whose networks read a sequence."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from metarl.core.rollouts import Rollouts
from metarl.core.tasks import Indices


class Sequences(NamedTuple):
    """Runs of consecutive steps, as `[1, sequence, time, ...]`, padded with zeros."""

    observations: Tensor
    """One more than there are steps: each step leads to the next observation."""
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    mask: Tensor
    illegal: Tensor | None
    """For each observation. After a trial's last step nothing is ruled out."""


class TrialReplay:
    """Keeps the newest trials that hold `capacity` steps between them, and at least one."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.steps = capacity, 0
        self._trials: deque[Tensor] = deque()
        """Each `[step + 1, column]`, with the fields of `Sequences` side by side."""
        self._returns: deque[float] = deque()
        self._widths: list[int] = []
        self._best: Indices | None = None

    def __len__(self) -> int:
        """The number of steps that it holds."""
        return self.steps

    def add(self, trials: Rollouts) -> None:
        """Add each row, which must be a whole trial with its `next_observations`."""
        trials = trials.pooled()
        assert trials.next_observations is not None
        assert trials.terminated is not None
        seen = torch.cat([trials.observations[0, :, :1], trials.next_observations[0]], 1)
        flags = (x[0, ..., None] for x in (trials.rewards, trials.terminated, trials.mask))
        illegal = trials.actions[..., :0] if trials.illegal is None else trials.illegal
        by_step = (trials.actions[0], *flags, illegal[0])
        fields = [seen, *(pad(values.to(seen), (0, 0, 0, 1)) for values in by_step)]
        widths, rows = [field.size(2) for field in fields], torch.cat(fields, 2).cpu()
        if self._widths and widths != self._widths:  # an environment may give a mask only at times
            extra = widths[-1] - self._widths[-1]
            self._trials = deque(pad(trial, (0, max(extra, 0))) for trial in self._trials)
            rows = pad(rows, (0, max(-extra, 0)))
        self._widths = max(widths, self._widths)
        for row, steps in zip(rows, trials.mask[0].sum(1).tolist(), strict=True):
            self._append(row[: steps + 1].clone())

    def sample(
        self,
        count: int,
        rng: np.random.Generator,
        device: torch.device,
        window: int = 0,
        best: float = 0.0,
    ) -> Sequences:
        """Draw trials with replacement, or from each a run of `window` steps if that is not 0.

        A run that would overhang its trial by up to half is moved inside, so that the first and
        the last steps are drawn at least half as often as the others. The share `best` of the draws
        is among the trials whose return is at least the replay's mean.
        """
        indices = rng.integers(len(self._trials), size=count)
        if chosen := round(best * count):
            indices[:chosen] = rng.choice(self._above_average(), chosen)
        drawn = [self._trials[index] for index in indices.tolist()]
        if window:
            steps = np.array([len(trial) - 1 for trial in drawn])
            firsts = (rng.integers(steps) - window // 2).clip(0, np.maximum(steps - window, 0))
            drawn = [x[first : first + window + 1] for x, first in zip(drawn, firsts, strict=True)]
        rows = pad_sequence(drawn, batch_first=True).unsqueeze(0).to(device)
        seen, actions, *flags, illegal = rows.split_with_sizes(self._widths, 3)
        rewards, terminated, mask = (values[:, :, :-1, 0] for values in flags)
        ruled_out = illegal > 0 if illegal.size(3) else None
        return Sequences(seen, actions[:, :, :-1], rewards, terminated, mask > 0, ruled_out)

    def state_dict(self) -> dict[str, Any]:
        rows = torch.cat([torch.zeros(0, sum(self._widths)), *self._trials])
        return {"rows": rows, "lengths": [*map(len, self._trials)], "widths": self._widths}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._trials, self._returns, self.steps = deque(), deque(), 0
        self._widths = list(state["widths"])
        for trial in state["rows"].split_with_sizes(state["lengths"]):
            self._append(trial.clone())

    def _append(self, trial: Tensor) -> None:
        self._trials.append(trial)
        self._returns.append(trial[:, sum(self._widths[:2])].sum().item())
        self.steps, self._best = self.steps + len(trial) - 1, None
        while self.steps > self.capacity and len(self._trials) > 1:
            self.steps -= len(self._trials.popleft()) - 1
            self._returns.popleft()

    def _above_average(self) -> Indices:
        if self._best is None:
            returns = np.array(self._returns)
            self._best = np.flatnonzero(returns >= min(returns.mean(), returns.max()))
        return self._best
