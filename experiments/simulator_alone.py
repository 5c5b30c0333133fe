"""Time an iteration of MAML-TRPO, and then its resets and steps again with nothing between them."""

import argparse
import copy
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

from metarl.api.job import Job
from metarl.methods.resolve import resolve

WORK = {"batch.tasks": 20, "batch.episodes": 20, "outer.max_kl": 0.03, "outer.damping": 1e-5}
WORK |= {"advantage.discount": 0.99, "inner.gae_lambda": 1, "outer.gae_lambda": 1}
WORK |= {"policy.head_gain": 1}
"""Fixed here, so that retuning a preset does not change what is timed."""


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def both(job: Job) -> tuple[float, float]:
    """Return the seconds of one iteration, and of its calls of the family alone."""
    calls: list[Callable[[], object]] = []
    reset, step = job.family.reset, job.family.step

    def noted_reset(slots: Any, tasks: Any, rngs: Any) -> Any:
        calls.append(partial(reset, slots, tasks, copy.deepcopy(rngs)))
        return reset(slots, tasks, rngs)

    def noted_step(actions: Any, active: Any) -> Any:
        calls.append(partial(step, actions, active))
        return step(actions, active)

    with patch.multiple(job.family, reset=noted_reset, step=noted_step):
        whole = seconds(job.learner.iterate)
    return whole, sum(map(seconds, calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", help="a built-in family")
    parser.add_argument("--iterations", type=int, default=3, help="after one that is not measured")
    args = parser.parse_args()
    with ExitStack() as resources:
        job = Job(resolve("maml-trpo", args.tasks, overrides=WORK), args.tasks, resources)
        job.learner.iterate()
        whole, alone = map(median, zip(*(both(job) for _ in range(args.iterations)), strict=True))
    print(json.dumps({"seconds_per_iteration": whole, "simulator_seconds": alone}))


if __name__ == "__main__":
    main()
