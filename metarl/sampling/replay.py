"""Replay: one preallocated ring of transitions for each member."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.tasks import Flags, Floats, Indices
from metarl.core.transitions import Transitions


class Replay:
    """Keeps each member's newest `capacity` transitions, a row each, so a draw is one gather."""

    def __init__(
        self, members: int, capacity: int, observation_size: int, action_size: int
    ) -> None:
        self.widths = [observation_size, action_size, 1, observation_size, 1]
        self.added = np.zeros(members, np.int64)
        self.rows = self._allocate(capacity)

    @property
    def capacity(self) -> int:
        return self.rows.shape[1]

    def __len__(self) -> int:
        """The number of transitions that the emptiest member holds."""
        return min(int(self.added.min()), self.capacity)

    def add(self, columns: Sequence[Floats | Flags], real: Flags | None = None) -> None:
        """Add the fields of `Transitions`, each `[member, step, column]`, where `real` is true."""
        rows = np.concatenate(columns, axis=2, dtype=np.float32)
        real = np.ones(rows.shape[:2], bool) if real is None else real
        counts = self.added[:, None] + real.cumsum(1)
        members, steps = (real & (counts > counts[:, -1:] - self.capacity)).nonzero()
        self.rows[members, (counts[members, steps] - 1) % self.capacity] = rows[members, steps]
        self.added = counts[:, -1].copy()

    def extend(self, transitions: Transitions, mask: Tensor) -> None:
        """Add the real steps of some rollouts."""
        self.add(
            [field.numpy(force=True) for field in transitions], mask.flatten(1).numpy(force=True)
        )

    def sample(
        self,
        size: int,
        rng: np.random.Generator,
        device: torch.device,
        members: Indices | None = None,
        span: int | None = None,
    ) -> Transitions:
        """Draw with replacement, for `members` or for all.

        With `span`, a member's draws come from one random run of that many rows of its ring.
        Without, they do not depend on the other members.
        """
        members = np.arange(len(self.added)) if members is None else members
        held = np.minimum(self.added[members], self.capacity)[:, None]
        places = (rng.random(size) * np.minimum(held, span or self.capacity)).astype(np.intp)
        if span is not None:
            places = (places + rng.integers(held)) % held
        every = self.rows.reshape(-1, self.rows.shape[2])
        rows = every.take(places + self.capacity * members[:, None], axis=0)
        return Transitions(*torch.as_tensor(rows, device=device).split_with_sizes(self.widths, 2))

    def resize(self, capacity: int) -> None:
        """Change the capacity, keeping the newest transitions."""
        state, self.rows = self.state_dict(), self._allocate(capacity)
        self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        """Return the filled rows as views: saving them takes no copy."""
        rows = [torch.from_numpy(ring[:n]) for ring, n in zip(self.rows, self.added, strict=True)]
        return {"rows": rows, "added": self.added.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the rings as they were, or under another capacity their newest transitions."""
        saved = zip(self.rows, state["rows"], state["added"], strict=True)
        for member, (ring, rows, added) in enumerate(saved):
            rows = rows.numpy()
            if len(rows) == min(added, self.capacity):
                ring[: len(rows)], self.added[member] = rows, added
                continue
            kept = min(len(rows), self.capacity)
            rows.take(np.arange(added - kept, added), axis=0, mode="wrap", out=ring[:kept])
            self.added[member] = kept

    def _allocate(self, capacity: int) -> Floats:
        row_bytes = 4 * sum(self.widths) * len(self.added)
        memory = psutil.virtual_memory().total
        if capacity * row_bytes > memory:
            raise UsageError(
                f"A replay of {capacity:,} transitions needs "
                f"{capacity * row_bytes / 2**30:,.1f} GiB, and this machine has "
                f"{memory / 2**30:.1f}. Set --replay.capacity well under {memory // row_bytes:,}."
            )
        return np.empty((len(self.added), capacity, sum(self.widths)), np.float32)
