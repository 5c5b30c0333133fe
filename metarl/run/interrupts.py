"""What stops a run: Ctrl-C and SIGTERM, put off until the iteration is over, and a full disk."""

import errno
import os
import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

from metarl.core.errors import RunError
from metarl.run.folder import RunFolder, WriteError

_NOTICE = b"\nFinishing this iteration and saving. Press Ctrl-C again to stop at once.\n"


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass
class StopRequest:
    """The signal that has arrived, if any."""

    signal_number: int | None = None


@contextmanager
def resumable(folder: RunFolder) -> Iterator[None]:
    """Add the way on to a signal's message, and to that of a failed write."""

    def way_on() -> str:
        if not folder.config.exists():
            return "Nothing was saved, so train again, with the same --out."
        return f"Continue with: metarl resume {shlex.quote(str(folder.path))}"

    try:
        yield
    except KeyboardInterrupt as interrupt:
        stop = interrupt if isinstance(interrupt, Interrupted) else Interrupted("Stopped.")
        raise Interrupted(f"{stop} {way_on()}", stop.signal_number) from None
    except WriteError as error:
        raise RunError(f"{error} {way_on()}") from None
    except OSError as error:  # a tracker's own files
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(f"Cannot write in {folder.path}: {error.strerror}. {way_on()}") from None


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Note the first signal, and raise `Interrupted` at a Ctrl-C after it.

    A repeated SIGTERM does not cut the save short: schedulers and wrappers often send several.
    """
    request = StopRequest()

    def handle(number: int, _frame: FrameType | None) -> None:
        if request.signal_number is None:
            request.signal_number = number
            with suppress(OSError):
                os.write(2, _NOTICE)  # buffered streams are not safe inside a handler
        elif number == signal.SIGINT:
            raise Interrupted("Stopped at once; the last checkpoint is intact.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
