"""Workers behind one interface, wherever they run, and how a lost one is made good.

Whatever a worker holds is a function of the requests that it got, since randomness is addressed by
name. So its replacement is sent those requests again, and then holds the same bits.
"""

import itertools
import logging
import os
import pickle
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from typing import Generic, Protocol, TypeVar

from metarl.core.errors import RunError, UsageError
from metarl.sampling.workers.host import Reply, Request
from metarl.sampling.workers.wire import dumps

START_SECONDS = 120.0
"""However short the timeout, a worker has this long to start and to import the environment."""
_FAREWELL_SECONDS = 5.0

T = TypeVar("T")
R = TypeVar("R")

_log = logging.getLogger(__name__)


class Lost(Exception):
    """A worker is gone. The message says how, as in "exited with status 3"."""


class Link(Protocol):
    """The way to one worker's `Host`."""

    def exchange(self, request: Request | None, seconds: float) -> Reply:
        """Return the answer, or raise `Lost` or `TimeoutError`."""

    def kill(self) -> None:
        """End the worker, and with it an exchange that another thread is waiting in."""

    def release(self) -> None:
        """Free what is left of a killed worker."""


def parts(tasks: int, workers: int) -> list[range]:
    """Divide tasks into even runs, one for each worker that gets any."""
    count = min(tasks, workers)
    edges = [tasks * number // count for number in range(count + 1)]
    return [range(first, end) for first, end in itertools.pairwise(edges)]


class Pool:
    """`size` workers, each launched when it is first asked for something."""

    def __init__(self, launch: Callable[[], Link], size: int, timeout: float, retries: int) -> None:
        self.launch, self.size, self.timeout, self.retries = launch, size, timeout, retries
        self.names = itertools.count(1)
        self._workers = [_Worker(self, number) for number in range(size)]
        self._threads = ThreadPoolExecutor(size, "metarl-worker")
        self.closed = False
        self.rounds = 0
        """Times that the run has waited for its workers."""

    @property
    def traffic(self) -> int:
        """Bytes sent and received so far."""
        return sum(worker.traffic for worker in self._workers)

    def send(self, team: "Team[T]", requests: Mapping[int, Request]) -> list[bytes]:
        """Have these workers answer side by side. The first failure closes the pool."""
        self.rounds += 1
        futures = [
            self._threads.submit(self._workers[number].ask, team, request)
            for number, request in requests.items()
        ]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException:
            self.close()
            raise
        replies = [future.result() for future in futures]
        for text in dict.fromkeys(text for reply in replies for text in reply.warnings):
            warnings.warn(text, stacklevel=1)
        return [reply.result for reply in replies]

    def close(self) -> None:
        """End every worker. Idle ones first close their environments."""
        if self.closed:
            return
        self.closed = True
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            self._threads.submit(worker.dismiss)
        self._threads.shutdown()


class Team(Generic[T]):
    """An object in each worker, which `build` makes there. Its `ExitStack` ends with the worker."""

    def __init__(self, pool: Pool, build: Callable[[ExitStack], T]) -> None:
        self.pool = pool
        self.making = Request(next(pool.names), dumps(build), builds=True)
        self.history: defaultdict[int, list[Request]] = defaultdict(list)

    def ask(self, jobs: Mapping[int, Callable[[T], R]], changes: bool = False) -> list[R]:
        """Apply each job to its worker's object. Say so if that `changes` what later jobs see."""
        requests = self._requests(jobs)
        results = [pickle.loads(result) for result in self.pool.send(self, requests)]
        if changes:
            for number, request in requests.items():
                self.history[number].append(request)
        return results

    def rewind(self, jobs: Mapping[int, Callable[[T], object]]) -> None:
        """Forget the changes so far. `jobs` alone would bring new objects to the present state."""
        self.history.clear()
        for number, request in self._requests(jobs).items():
            self.history[number].append(request)

    def _requests(self, jobs: Mapping[int, Callable[[T], object]]) -> dict[int, Request]:
        return {number: Request(self.making.name, dumps(job)) for number, job in jobs.items()}


class _Worker:
    """One place in the pool, and whichever process fills it."""

    def __init__(self, pool: Pool, number: int) -> None:
        self.pool, self.number, self.traffic = pool, number, 0
        self._title = f"Worker {number + 1} of {pool.size}"
        self._link: Link | None = None
        self._built: set[int] = set()
        self._stopped = False
        self._busy, self._changing = threading.Lock(), threading.Lock()

    def ask(self, team: Team[T], request: Request) -> Reply:
        with self._busy:
            for losses in itertools.count(1):
                try:
                    return self._attempt(team, request)
                except Lost as lost:
                    self._drop()
                    if losses > self.pool.retries or self._stopped:
                        often = f" That is {losses} losses in a row." if losses > 1 else ""
                        raise RunError(
                            f"{self._title} {lost}.{often} To see whether the environment "
                            "is the cause, run it with --workers 0."
                        ) from None
                    _log.warning("%s %s. Its tasks are sampled again.", self._title, lost)
        raise AssertionError

    def stop(self) -> None:
        """Launch nothing more, and break off the request in progress."""
        with self._changing:
            self._stopped = True
            if self._link is not None and self._busy.locked():
                self._link.kill()

    def dismiss(self) -> None:
        with self._busy:
            if self._link is not None:
                with suppress(Lost, TimeoutError):
                    self._link.exchange(None, _FAREWELL_SECONDS)
            self._drop()

    def _attempt(self, team: Team[T], request: Request) -> Reply:
        with self._changing:
            if self._stopped:
                raise Lost("was stopped")
            link = self._link = self._link or self.pool.launch()
        needed = [] if self._built else [_greeting()]
        if request.name not in self._built:
            needed += [team.making, *team.history[self.number]]
        replies = [self._exchange(link, each) for each in (*needed, request)]
        self._built.add(request.name)
        return replies[-1]._replace(warnings=[text for r in replies for text in r.warnings])

    def _exchange(self, link: Link, request: Request) -> Reply:
        seconds = max(self.pool.timeout, START_SECONDS if request.builds else 0)
        try:
            reply = link.exchange(request, seconds)
        except TimeoutError:
            self._drop()
            what = "start (on Ray it needs a free CPU)" if request.builds else "answer"
            raise RunError(
                f"{self._title} did not {what} within {seconds:g} seconds, so it counts as hung. "
                "If it is only slow, raise --worker.timeout."
            ) from None
        self.traffic += len(request.job) + len(reply.result)
        if reply.error is not None:
            if request.builds:
                reply.error.args = (f"{self._title} could not start. {reply.error}",)
            raise reply.error
        return reply

    def _drop(self) -> None:
        with self._changing:
            link, self._link = self._link, None
        self._built.clear()
        if link is not None:
            link.kill()
            link.release()


def _greeting() -> Request:
    """Loading a user's file extends the path, so it is read as late as can be."""
    join = partial(_join, [os.path.abspath(folder) for folder in sys.path], version("metarl-lab"))
    return Request(0, dumps(join), builds=True)


def _join(path: list[str], expected: str, _resources: ExitStack) -> None:
    """Have a new worker find the modules that the run finds."""
    if (found := version("metarl-lab")) != expected:
        raise UsageError(
            f"A worker has metarl {found}, and this machine {expected}. Install the same on all."
        )
    sys.path[:0] = [folder for folder in path if folder not in sys.path]
