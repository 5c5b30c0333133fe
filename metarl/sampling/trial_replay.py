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
    """For each observation. The last has no mask, so what the trial never allowed is ruled out."""


class TrialReplay:
    """Keeps the newest trials that hold `capacity` steps between them, and at least one."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.steps = capacity, 0
        self._trials: deque[Tensor] = deque()
        """Each `[step + 1, column]`, with the fields of `Sequences` side by side."""
        self._returns: deque[float] = deque()
        self._widths: list[int] = []
        self._known: tuple[Indices, Indices] | None = None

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
        if illegal.size(3):
            never_legal = (illegal[0] | ~trials.mask[0, ..., None]).all(1)
            fields[-1][range(len(seen)), trials.mask[0].sum(1)] = never_legal.to(seen)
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

        A step's chance does not depend on how soon its trial ends, which would bias the critics'
        targets. So longer trials give more runs, and a run stops short at its trial's end. One may
        also begin up to half a window early, and is then moved to the start. The share `best` of
        the draws is among the trials whose return is at least the replay's mean.
        """
        steps, above_average = self._summary()
        starts = steps + window // 2 if window else np.ones_like(steps)
        chosen = round(best * count)
        indices = rng.choice(len(steps), count, p=starts / starts.sum() if window else None)
        if chosen:
            among = starts[above_average]
            indices[:chosen] = rng.choice(above_average, chosen, p=among / among.sum())
        drawn = [self._trials[index] for index in indices.tolist()]
        if window:
            firsts = (rng.integers(starts[indices]) - window // 2).clip(0)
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
        self.steps, self._known = self.steps + len(trial) - 1, None
        while self.steps > self.capacity and len(self._trials) > 1:
            self.steps -= len(self._trials.popleft()) - 1
            self._returns.popleft()

    def _summary(self) -> tuple[Indices, Indices]:
        """Return each trial's steps, and the trials whose return is at least the mean."""
        if self._known is None:
            returns = np.array(self._returns)
            best = np.flatnonzero(returns >= min(returns.mean(), returns.max()))
            self._known = np.array([trial.size(0) - 1 for trial in self._trials]), best
        return self._known
