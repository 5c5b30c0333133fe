"""A worker's side: it keeps objects, and applies to them the functions that it is sent."""

import pickle
import traceback
import warnings
from contextlib import ExitStack
from typing import Any, NamedTuple

from metarl.core.errors import RunError, UsageError, place
from metarl.sampling.workers.wire import dumps


class Request(NamedTuple):
    """`job` is a pickled function: of the object `name`, or of an `ExitStack` if it `builds` it."""

    name: int
    job: bytes
    builds: bool = False


class Reply(NamedTuple):
    result: bytes
    error: UsageError | RunError | None
    warnings: list[str]


class Host:
    """Answers one request at a time. `None` is the last, and releases what the objects hold."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._resources = ExitStack()

    def answer(self, request: Request | None) -> Reply:
        with warnings.catch_warnings(record=True) as caught:
            try:
                result, error = dumps(self._serve(request)), None
            except Exception as raised:
                result, error = b"", _portable(raised)
        return Reply(result, error, [str(warning.message) for warning in caught])

    def _serve(self, request: Request | None) -> object:
        if request is None:
            self._resources.close()
        elif request.builds:
            self._objects[request.name] = pickle.loads(request.job)(self._resources)
        else:
            return pickle.loads(request.job)(self._objects[request.name])
        return None


def _portable(error: Exception) -> UsageError | RunError:
    """A traceback cannot travel, so the message takes the user's line and a note the rest."""
    found: UsageError | RunError
    if isinstance(error, UsageError):
        found = UsageError(str(error))
    elif isinstance(error, RunError):
        found = RunError(f"{error}{place(error.__cause__) if error.__cause__ else ''}")
    else:
        found = RunError(f"A worker raised {type(error).__name__}: {error}{place(error)}")
    found.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return found
