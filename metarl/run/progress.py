"""Progress on standard error: a bar on a terminal, and sparse plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

BAR_SECONDS = 0.2
LINE_SECONDS = 10.0

Report = Callable[[Mapping[str, float]], None]


@contextmanager
def show_progress(title: str, done: int, total: int, key: str = "iteration") -> Iterator[Report]:
    """Yield a function that takes each iteration's metrics, while `key` counts up to `total`."""
    console = Console(stderr=True)
    live = console.is_interactive
    bar = Progress(
        BarColumn(bar_width=20),
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        redirect_stdout=False,
    )
    row = bar.add_task(f"{done}/{total}", total=total, completed=done)
    started, shown = time.monotonic(), -math.inf

    def report(metrics: Mapping[str, float]) -> None:
        nonlocal shown
        count, now = int(metrics[key]), time.monotonic()
        if count < total and now - shown < (BAR_SECONDS if live else LINE_SECONDS):
            return
        shown = now
        left = (now - started) / (count - done) * (total - count)
        clock = f"{_clock(left)} left" if count < total else f"took {_clock(now - started)}"
        text = "  ".join(filter(None, [f"{count}/{total}", _returns(metrics), clock]))
        if live:
            bar.update(row, completed=count, description=text, refresh=True)
        else:
            print(text, file=sys.stderr, flush=True)

    print(title, file=sys.stderr, flush=True)
    if live:
        with bar:
            yield report
    else:
        yield report


def _returns(metrics: Mapping[str, float]) -> str:
    """Return the return before adaptation and after the last step, as far as there are any."""
    steps = sorted(int(k.rpartition("_")[2]) for k in metrics if k.startswith("return/step_"))
    values = [f"{metrics[f'return/step_{k}']:.2f}" for k in steps[:1] + steps[1:][-1:]]
    return f"return {' -> '.join(values)}" if values else ""


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
