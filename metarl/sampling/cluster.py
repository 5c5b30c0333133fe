"""Connecting to a Ray cluster that the user names. None is ever started or looked for."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from metarl.core.errors import UsageError

_SECONDS = 3.0
_HINT = "Give the HOST:PORT that `ray start --head` printed, and run metarl on one of its nodes."
# Ray's head speaks gRPC, so it answers HTTP/2's opening with a frame of type 4, its settings.
_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address`. A connection that was there stays."""
    host, port = _host_and_port(address)
    try:
        import ray
    except ImportError:
        raise UsageError("--ray needs Ray. Install metarl-lab with its `ray` extra.") from None
    _knock(address, host, port)
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address or ""
        if not _same(host, port, current):
            raise UsageError(
                f"This process is connected to the Ray cluster at {current}, not {address}. "
                "Name that one, or call ray.shutdown() first."
            )
        yield ray
        return
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
    except Exception as error:
        ray.shutdown()
        raise UsageError(f"Cannot join the Ray cluster at {address}: {error} {_HINT}") from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without saving
    try:
        yield ray
    finally:
        ray.shutdown()


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError(f"{address!r} is not the address of a Ray cluster. {_HINT}")


def _knock(address: str, host: str, port: int) -> None:
    """Ray itself would keep trying a wrong address for minutes."""
    try:
        with socket.create_connection((host, port), _SECONDS) as line, line.makefile("rb") as reply:
            line.sendall(_OPENING)
            reason = None if reply.read(4)[3:] == b"\x04" else "something else is listening there"
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    if reason is not None:
        raise UsageError(f"No Ray cluster answers at {address}: {reason}. {_HINT}")


def _same(host: str, port: int, current: str) -> bool:
    """Ray reports a cluster on this machine by its outward address, whatever it was called."""
    found = urlsplit(f"//{current}")
    names = {host, *(entry[4][0] for entry in socket.getaddrinfo(host, port))}
    return port == found.port and not names.isdisjoint({found.hostname, "127.0.0.1", "::1"})
