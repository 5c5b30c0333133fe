"""`metrics.jsonl`: one line of strict JSON for each iteration."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from metarl.core.errors import UsageError
from metarl.run.folder import write_text, writing

_COUNTS = ("iteration", "env_steps")


class MetricsLog:
    """A log whose non-finite values are `null` on disk, and NaN when read back."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, metrics: Mapping[str, float]) -> None:
        """Add one iteration."""
        line = {name: float(v) if math.isfinite(v) else None for name, v in metrics.items()}
        line |= {name: int(metrics[name]) for name in _COUNTS}
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def sync(self) -> None:
        """Put the log on disk, so that no checkpoint gets there ahead of its lines."""
        with writing(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())

    def read(self) -> list[dict[str, float]]:
        """Return every whole line."""
        return [self._parse(number, line) for number, line in enumerate(self._lines(), 1)]

    def env_steps(self) -> int:
        """Return the environment steps that the last line counts."""
        lines = self._lines()
        return int(self._parse(len(lines), lines[-1])["env_steps"]) if lines else 0

    def truncate(self, iteration: int) -> None:
        """Drop what follows `iteration`, whole lines and torn ones."""
        kept = [
            line
            for number, line in enumerate(self._lines()[:iteration], 1)
            if self._parse(number, line)["iteration"] <= iteration
        ]
        write_text(self.path, "".join(f"{line}\n" for line in kept))

    def _lines(self) -> list[str]:
        if not self.path.exists():
            return []
        *whole, _unfinished = self.path.read_text(encoding="utf-8", errors="replace").split("\n")
        return whole

    def _parse(self, number: int, line: str) -> dict[str, float]:
        try:
            return {name: math.nan if v is None else v for name, v in json.loads(line).items()}
        except (ValueError, AttributeError):
            raise UsageError(f"Line {number} of {self.path} is damaged. Delete it.") from None
