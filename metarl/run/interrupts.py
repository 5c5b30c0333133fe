"""Ctrl-C and SIGTERM, put off until the iteration is over."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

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
