"""From what a user calls their tasks to a `Family`."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import gymnasium

from metarl.core.errors import UsageError
from metarl.core.seeds import Seed
from metarl.core.tasks import Family

TaskSource = str | Callable[[], Any] | gymnasium.Env[Any, Any]


def open_family(source: TaskSource, seed: Seed) -> Family:
    """Return a new instance of the family that `source` names or builds."""
    for group in ("metarl.families", "metarl.simulators"):
        for entry in entry_points(group=group, name=source):
            family: Family = entry.load()()
            return family
    raise UsageError(f"There is no task family {source!r}.")


def describe_families() -> dict[str, str]:
    """Return one line about each installed family, by name."""
    entries = sorted(entry_points(group="metarl.families"), key=lambda entry: entry.name)
    return {entry.name: entry.load().__doc__.splitlines()[0] for entry in entries}
