"""Where a sweep's runs train. Each launcher returns once its run has ended, with any failure."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

from metarl.run.lock import require_held
from metarl.tools.sweep_child import FAILED, FINISHED, POLL_SECONDS
from metarl.tools.sweep_member import complete, explain

_UNFINISHED = "It exited with status 0 before it had finished."

Order = Mapping[str, Any]
Urgency = Callable[[], int]
"""Whether the sweep is stopping: 0 for no, 1 for after saving, 2 for at once."""


def log_of(folder: str | Path) -> Path:
    return Path(f"{folder}.log")


def here(order: Order, progress: bool) -> str | None:
    """Train in this process."""
    require_held(Path(order["out"]))
    try:
        complete(**order, progress=progress)
    except Exception as error:
        return explain(error)
    except SystemExit as stop:
        if stop.code:
            raise
        return _UNFINISHED  # else the whole sweep would end here, as a success
    return None


def in_process(order: Order, urgency: Urgency, alone: bool, cwd: str | None = None) -> str | None:
    """Train in a child. It has its own session, so that only the sweep hears Ctrl-C."""
    log = log_of(order["out"])
    require_held(log)
    log.parent.mkdir(parents=True, exist_ok=True)
    request = Path(gettempdir(), f"metarl-stop-{uuid4().hex}")
    program = [sys.executable, "-P", "-u", "-m", "metarl.tools.sweep_child"]
    with log.open("ab") as file:
        start = file.tell()
        child = subprocess.Popen(
            [*program, str(os.getpid()), str(request)],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            cwd=cwd,
            env=({} if alone else {"OMP_NUM_THREADS": "1"}) | os.environ,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows' own
        )
    assert child.stdin is not None
    with suppress(OSError), child.stdin:  # a child that has ended says why in its log
        child.stdin.write(json.dumps(order).encode())
    _wait(child, request, urgency)
    require_held(log)
    if child.returncode < 0:
        return (
            f"It was ended by signal {-child.returncode} ({signal.strsignal(-child.returncode)})."
        )
    lines = log.read_bytes()[start:].decode(errors="replace").splitlines()
    if child.returncode == 0:
        return None if any(FINISHED in line for line in lines) else _UNFINISHED
    told = [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]
    return told[-1] if told else f"It exited with status {child.returncode}."


def _wait(child: "subprocess.Popen[bytes]", request: Path, urgency: Urgency) -> None:
    """Wait for the child. Creating the file `request` asks it to save and stop."""
    while child.returncode is None:
        try:
            if urgency():
                request.touch()
            if urgency() > 1:
                child.kill()
            child.wait(POLL_SECONDS)
        except subprocess.TimeoutExpired:
            continue
        except KeyboardInterrupt:  # how Ray cancels a task
            request.touch()
    request.unlink(missing_ok=True)


def on_ray(order: Order, urgency: Urgency, ray: Any, marker: Path) -> str | None:
    """Train in a child of a Ray task, on a node that sees the file `marker`."""
    require_held(marker)
    # Ray would wait for ever for a GPU that no node declares. The run then says if it sees none.
    gpus = order.get("device") == "cuda" and ray.cluster_resources().get("GPU", 0) >= 1
    task = ray.remote(_on_node).options(num_cpus=1, num_gpus=int(gpus), max_retries=0)
    result, cancelled = task.remote(order, marker, os.getcwd()), False
    while not ray.wait([result], timeout=POLL_SECONDS)[0]:
        if urgency() > 1:
            return "It was abandoned."  # leaving the cluster ends its tasks
        if urgency() and not cancelled:
            ray.cancel(result)
            cancelled = True
    try:
        return ray.get(result)
    except ray.exceptions.RayError as error:
        return explain(getattr(error, "cause", None) or error)


def _on_node(order: Order, marker: Path, cwd: str) -> str | None:
    if not marker.exists():
        return f"A node does not see {marker.parent}. Put --out on a file system that all share."
    # Ray cancels a task by a simulated Ctrl-C, which a node started as `ray start &` ignores.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return in_process(order, lambda: 0, alone=False, cwd=cwd if os.path.isdir(cwd) else None)
