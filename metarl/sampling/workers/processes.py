"""A worker as a fresh interpreter on this machine. It runs none of the user's main script."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from metarl.sampling.workers.host import Host, Reply, Request
from metarl.sampling.workers.pool import Lost

IN_WORKER = "METARL_WORKER"
"""An environment variable that a worker's process has."""

_MAIN = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve()"
_GUARD = 'trap "" INT TERM; read -r line; kill -s KILL -- "-$0"'
"""Its input ends when the run does, however that happens. It then kills the worker's group, which
works even on a simulator that hangs inside C code."""


class ProcessLink:
    """The worker leads a process group, so Ctrl-C passes it by and its own children end with it."""

    def __init__(self, threads: int) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _MAIN,
                    Path(__file__).parents[3],
                    f"{theirs.fileno()}",
                ],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is for results
                pass_fds=(theirs.fileno(),),
                env=os.environ | {"OMP_NUM_THREADS": str(threads), IN_WORKER: "1"},
                start_new_session=True,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, f"{self._process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._replies = self._socket.makefile("rb")

    def exchange(self, request: Request | None, seconds: float) -> Reply:
        self._socket.settimeout(seconds)
        try:
            self._socket.sendall(pickle.dumps(request))
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError, ConnectionError):
            raise Lost(self._fate()) from None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def release(self) -> None:
        self._process.wait()
        self._replies.close()
        self._socket.close()
        self._guard.kill()
        self._guard.communicate()
        self.kill()  # whatever the environment started and left running

    def _fate(self) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if status >= 0:
            return f"exited with status {status}"
        hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
        return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def serve() -> None:
    """Answer the requests on the socket that the command line names."""
    handle, host = int(sys.argv[2]), Host()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # If the environment's own children held the socket, the run would not see this process end.
    os.set_inheritable(handle, False)
    os.register_at_fork(after_in_child=lambda: os.dup2(0, handle, inheritable=False))
    with socket.socket(fileno=handle) as line, line.makefile("rb") as requests:
        try:
            while True:
                reply = host.answer(pickle.load(requests))
                sys.stdout.flush()
                line.sendall(pickle.dumps(reply))
        except (EOFError, ConnectionError):
            host.answer(None)
        except SystemExit as stop:
            if isinstance(stop.code, str):
                print(stop.code, file=sys.stderr)
            os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
