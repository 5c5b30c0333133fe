"""How sampling speeds up with workers, and how many bytes an iteration sends and receives.

python experiments/scaling.py speed      on a quiet machine with two free cores
python experiments/scaling.py traffic    on any machine
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from metarl.api.job import Job
from metarl.methods.resolve import resolve
from metarl.tasks.families import TaskSource

WORK = {"batch.tasks": 20, "batch.episodes": 20}


class Slow(gymnasium.Env[Any, Any]):
    """Walk to a goal on a line. Each step burns a millisecond of processor time."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def sample_tasks(self, count: int) -> list[float]:
        return list(self.np_random.uniform(-1, 1, count))

    def set_task(self, task: float) -> None:
        self.goal = task

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        self.place = np.clip(self.place + 0.1 * action, -1, 1)
        return self.place, -abs(float(self.place[0]) - self.goal), False, False, {}


@contextmanager
def warmed_up(source: TaskSource, options: dict[str, Any]) -> Iterator[Job]:
    """Yield a MAML-TRPO job after its first iteration, which starts the workers."""
    name = source if isinstance(source, str) else "slow"
    with ExitStack() as resources:
        job = Job(resolve("maml-trpo", name, overrides=options), source, resources)
        job.learner.iterate()
        yield job


def speed(iterations: int) -> None:
    """Alternate between one worker and two, so that a change in the machine's pace hits both."""
    batch = {"batch.tasks": 8, "batch.episodes": 5, "batch.horizon": 25}
    steps, seconds = iterations * 2 * np.prod(list(batch.values())), np.zeros(2)
    with (
        warmed_up(Slow, batch | {"workers": 1}) as one,
        warmed_up(Slow, batch | {"workers": 2}) as two,
    ):
        for _ in range(iterations):
            seconds += [job.learner.iterate()["time/sampling"] for job in (one, two)]
    print(f"1 worker: {steps / seconds[0]:.0f} steps/s")
    print(f"2 workers: {steps / seconds[1]:.0f} steps/s")
    print(f"ratio: {seconds[0] / seconds[1]:.2f}")


def traffic(families: list[str], workers: int, iterations: int) -> None:
    """Print what one iteration costs the run's own process, which no worker can take off it."""
    print("| Family | Parameters | Update | Steps | Round trips | MB | CPU seconds |")
    print("|---" * 7 + "|")
    for family in families:
        for update in (False, True):
            with warmed_up(family, WORK | {"workers": workers, "worker.update": update}) as job:
                before = totals(job)
                for _ in range(iterations):
                    job.learner.iterate()
                steps, rounds, size, seconds = (totals(job) - before) / iterations
            parameters = job.learner.state_dict()["params"].numel()
            print(
                f"| {family} | {parameters:,} | {'distributed' if update else 'local'} "
                f"| {steps:,.0f} | {rounds:.1f} | {size / 1e6:.2f} | {seconds:.3f} |"
            )


def totals(job: Job) -> NDArray[np.float64]:
    assert job.pool is not None
    steps = job.learner.state_dict()["env_steps"]
    return np.array([steps, job.pool.rounds, job.pool.traffic, time.process_time()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["speed", "traffic"])
    parser.add_argument("--iterations", type=int, default=4, help="measured, after one that is not")
    parser.add_argument("--families", nargs="+", default=["navigation", "cheetah-direction"])
    parser.add_argument("--workers", type=int, default=2, help="for traffic")
    given = parser.parse_args()
    if given.measure == "speed":
        speed(given.iterations)
    else:
        traffic(given.families, given.workers, given.iterations)
