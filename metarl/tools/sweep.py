"""Train every run of a sweep that is not yet finished."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from metarl.api import callbacks
from metarl.api.placement import check_placement, placed
from metarl.api.runs import Run
from metarl.core.errors import RunError, UsageError
from metarl.core.modes import own_modes
from metarl.methods import settings_file
from metarl.run import provenance
from metarl.run.folder import RunFolder
from metarl.run.interrupts import Interrupted, deferred_signals
from metarl.sampling.cluster import connected
from metarl.tasks import sources
from metarl.tools import sweep_launch as launch
from metarl.tools import sweep_stored
from metarl.tools.sweep_child import POLL_SECONDS
from metarl.tools.sweep_member import is_finished, order, restate
from metarl.tools.sweep_objects import for_one_run
from metarl.tools.sweep_plan import FORMAT, Member, about, plan

Launcher = Callable[[launch.Order, launch.Urgency], str | None]
Report = Callable[[Member, str | None], None]


@dataclass(frozen=True)
class Sweep:
    """How a sweep ended. As a path, it is the sweep's folder."""

    path: Path
    runs: Mapping[str, Run]
    """The finished runs, by name."""
    failures: Mapping[str, str]
    """Why each of the others failed, by name."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [f"{len(self.runs)} of {len(self.runs) + len(self.failures)} runs are finished."]
        for name, reason in self.failures.items():
            log = launch.log_of(self.path / name)
            lines.append(f"{name} failed: {reason}{f' See {log}' if log.exists() else ''}")
        return "\n".join(lines)


@own_modes()
def sweep(
    declared: str | PathLike[str] | Mapping[str, Any],
    *,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Sweep:
    """Train the runs of a sweep file, or of a dictionary of its tables, and skip finished ones.

    `jobs` runs train at once, in processes of their own or on the Ray cluster at address `ray`.
    With `jobs=0` they train in this process. A failed run raises nothing: see `failures`.
    """
    if jobs is not None and (jobs < 0 or (ray and not jobs)):
        raise UsageError(f"jobs is {jobs}, but must be at least {1 if ray else 0}.")
    with _each_warning_once():
        return _sweep(*_members(declared, out), jobs, ray, progress)


def _sweep(
    root: Path, members: Sequence[Member], jobs: int | None, ray: str | None, progress: bool
) -> Sweep:
    folder, failures = RunFolder(root), dict[str, str]()
    if folder.config.exists():
        raise UsageError(f"{root} is the folder of a single run. Choose another --out.")
    members = sweep_stored.as_stored(root, members)
    left = [member for member in members if not is_finished(member)]
    provenance.warn_of_edits(
        (RunFolder(member.folder) for member in members),
        "Finished runs stay as they are, and `plot` keeps runs of different code apart.",
    )
    orders = {member.name: order(member, here=jobs == 0) for member in left}
    _rehearse(left, elsewhere=ray is not None)
    ended = len(members) - len(left)

    def report(member: Member, failure: str | None) -> None:
        nonlocal ended
        ended += 1
        if failure is not None:
            failures[member.name] = failure
        if progress:
            outcome = "finished" if failure is None else "failed"
            print(f"{ended}/{len(members)} {outcome}: {member.name}", file=sys.stderr, flush=True)

    with ExitStack() as resources:
        cluster = resources.enter_context(connected(ray)) if ray is not None and left else None
        resources.enter_context(folder.locked())
        for member in members:
            restate(member)
        sweep_stored.record(root, members)
        if progress:
            logs = " Each has a .log beside its folder." if left and jobs != 0 else ""
            print(f"{len(left)} of {len(members)} runs to do in {root}.{logs}", file=sys.stderr)
        launcher: Launcher = partial(launch.in_process, alone=(jobs or 1) == 1)
        if cluster is not None:
            jobs = jobs or max(1, int(cluster.cluster_resources().get("CPU", 0)))
            marker = resources.enter_context(tempfile.NamedTemporaryFile(prefix=".", dir=root))
            launcher = partial(launch.on_ray, ray=cluster, marker=Path(marker.name).absolute())
        if jobs == 0:
            for member in left:
                report(member, launch.here(orders[member.name], progress))
        else:
            _side_by_side(left, orders, launcher, jobs or 1, report)
    for member in members:
        if "tasks" in member.objects:
            sources.remember(member.folder, member.settings.tasks, member.objects["tasks"])
    runs = {m.name: Run(m.folder.absolute()) for m in members if m.name not in failures}
    return Sweep(root, runs, {m.name: failures[m.name] for m in members if m.name in failures})


def _members(
    declared: str | PathLike[str] | Mapping[str, Any], out: str | PathLike[str] | None
) -> tuple[Path, list[Member]]:
    if isinstance(declared, Mapping):
        if out is None:
            raise UsageError("A sweep without a file needs `out`, the folder for its runs.")
        return (root := Path(out).expanduser()), plan(declared, root)
    file = Path(declared).expanduser()
    tables = settings_file.load(file, "sweep file", FORMAT)
    with about(file):
        return _members(tables, Path("runs", file.stem) if out is None else out)


def _rehearse(members: Sequence[Member], elsewhere: bool) -> None:
    """Build one learner for all the seeds of each combination, to refuse what cannot work."""
    distinct: dict[Path, Member] = {}
    for member in members:
        distinct.setdefault(member.folder.parent, member)
    for member in distinct.values():
        from metarl.api.job import Job
        from metarl.api.warm_start import warm_start

        settings = placed(member.settings)
        if elsewhere:
            settings = settings.model_copy(update={"device": "cpu"})
        # An environment that raises fails its own runs, and no others.
        with about(member.name), suppress(RunError), ExitStack() as resources:
            check_placement(member.settings)
            own = for_one_run(member.objects)
            for callback in own.get("callbacks", settings.callbacks):
                callbacks.opened(callback)
            source = own["tasks"] if "tasks" in own else sources.recall(settings.tasks)
            job = Job(settings, source, resources, training=True, new=True)
            if not RunFolder(member.folder).started:
                warm_start(job)
            job.prepare(try_environment=False)


def _side_by_side(
    members: Sequence[Member],
    orders: Mapping[str, launch.Order],
    launcher: Launcher,
    jobs: int,
    report: Report,
) -> None:
    abandoned = False

    def urgency() -> int:
        return 2 if abandoned else int(stop.signal_number is not None)

    def train(member: Member) -> str | None:
        try:
            return "It did not start." if urgency() else launcher(orders[member.name], urgency)
        except OSError as error:
            return str(error)

    with deferred_signals() as stop, ThreadPoolExecutor(jobs) as pool:
        try:
            started = {pool.submit(train, member): member for member in members}
            pending = set(started)
            while pending:  # on Windows, no signal would interrupt a wait without a limit
                ended, pending = wait(pending, POLL_SECONDS, FIRST_COMPLETED)
                for future in ended:
                    if future.result() is None or not urgency():
                        report(started[future], future.result())
        except BaseException:
            abandoned = True
            raise
    if stop.signal_number is not None:
        raise Interrupted("Stopped and saved. The same command continues.", stop.signal_number)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    seen: set[str] = set()

    def is_first(record: logging.LogRecord) -> bool:
        first = record.getMessage() not in seen
        seen.add(record.getMessage())
        return first

    logger = logging.getLogger("metarl.methods.build")
    logger.addFilter(is_first)
    try:
        yield
    finally:
        logger.removeFilter(is_first)
