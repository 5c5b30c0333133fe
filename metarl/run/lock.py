"""The lock on a folder, and the check before each write that this process still holds it.

A lock belongs to a file, not to its path. If the folder is deleted or moved, another process can
lock a new folder at the same path, and the first must then stop writing there.
"""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from metarl.core.errors import RunError, UsageError

NAME = ".lock"

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

_Stamp = tuple[int, int, int]

_holds: list["_Hold"] = []


class LockLostError(RunError):
    """The folder at the run's path is no longer the one that this process locked."""


@contextmanager
def holding(folder: Path, shown: Path) -> Iterator[None]:
    """Lock `folder`, an absolute path that messages give as `shown`."""
    with ExitStack() as resources:
        hold = _Hold(folder, shown, resources)
        _holds.append(hold)
        resources.callback(_holds.remove, hold)
        yield


def require_held(path: Path) -> None:
    """Raise if `path` is in a folder that this process locked, and whose lock it has lost."""
    for hold in _holds_over(path.absolute()):
        with hold.checking:
            hold.require()


def note_written(path: Path) -> None:
    """Remember how a file was left, to tell later whether anyone else has written it."""
    for hold in _holds_over(path := path.absolute()):
        if path.parent == hold.folder:
            with hold.checking:
                hold.written[path] = _stamp(path)


def _holds_over(path: Path) -> list["_Hold"]:
    """A thread that has a lock of its own there is not bound by one that another thread lost."""
    over = [hold for hold in list(_holds) if path.is_relative_to(hold.folder)]
    return [hold for hold in over if hold.thread is threading.current_thread()] or over


def _stamp(path: Path) -> _Stamp | None:
    """Return something that changes whenever the file does."""
    found = _stat(path)
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


class _Hold:
    def __init__(self, folder: Path, shown: Path, resources: ExitStack) -> None:
        self.folder, self._shown, self._resources = folder, shown, resources
        self.written: dict[Path, _Stamp | None] = {}
        self.thread, self.checking = threading.current_thread(), threading.Lock()
        self._folder_stat = folder.stat()
        self._take()

    def require(self) -> None:
        file = self.folder / NAME
        if _is_same(file, self._lock_stat):
            return None
        if not _is_same(self.folder, self._folder_stat):
            fault = "was moved, deleted or replaced"
        elif file.exists() or any(_stamp(path) != was for path, was in self.written.items()):
            fault = "was emptied, or taken over by another process,"
        else:  # only the lock file was deleted, as programs that clear out old files do
            with suppress(UsageError, OSError):
                return self._take()
            fault = "was taken over by another process"
        raise LockLostError(
            f"{self._shown} {fault} while this process was using it, so nothing more is written "
            "there. If the run was moved, resume it at its new place."
        )

    def _take(self) -> None:
        file = self.folder / NAME
        self._resources.callback(_acquire(file, self._shown).release)
        self._lock_stat = file.stat()  # the lock keeps the file open, so no other gets its inode


def _acquire(file: Path, shown: Path) -> filelock.BaseFileLock:
    # Some versions of filelock clear a dead process's lock at one try, and take it at the next.
    lock: filelock.BaseFileLock = filelock.FileLock(file, timeout=0.2, thread_local=False)
    try:
        lock.acquire()
        return lock
    except (OSError, NotImplementedError) as error:
        if not _lacks_flock(file):
            if not isinstance(error, filelock.Timeout):
                raise
            raise UsageError(
                f"Another process is training in {shown}. Stop it, or wait for it to end."
            ) from None

    # Without `flock`, the file itself is the lock, and names its holder. filelock takes it over
    # from a dead process on this machine. An empty one is what `flock` leaves, and holds nothing.
    if file.stat().st_size == 0:
        file.unlink()
    lock = filelock.SoftFileLock(file, timeout=0.5, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another process is training in {shown}, or was killed there on another machine. "
            "This file system has no `flock` to tell which. If none is training there, "
            f"delete {shown / NAME} and try again."
        ) from None
    if file.stat().st_size == 0:  # filelock before 3.22 names no holder
        file.write_text(f"{os.getpid()}\n")
    return lock


def _lacks_flock(file: Path) -> bool:
    try:
        import fcntl

        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except ImportError:  # Windows has locks of its own
        return False
    except OSError as error:
        return error.errno in _NO_FLOCK
    return False


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_same(path: Path, was: os.stat_result) -> bool:
    return (now := _stat(path)) is not None and os.path.samestat(now, was)
