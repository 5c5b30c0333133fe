"""An exception as one message, with the line of the user's code that raised it."""

import sysconfig
import traceback
from pathlib import Path

from metarl.core.errors import RunError, UsageError


def describe(error: Exception) -> str:
    """Return what to print in place of a traceback."""
    if isinstance(error, UsageError | OSError):
        return str(error)
    if isinstance(error, RunError):
        return f"{error}{_place(error.__cause__)}" if error.__cause__ else str(error)
    return (
        f"{type(error).__name__}: {error}{_place(error)}. Set METARL_TRACEBACK=1 for the traceback."
    )


def _place(error: BaseException) -> str:
    """Return the innermost line outside metarl and the libraries, or else the innermost of all."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = [str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib"))]
    own = [
        frame
        for frame in frames
        if Path(frame.filename).is_absolute()
        and not any(Path(frame.filename).is_relative_to(folder) for folder in libraries)
    ]
    return "".join(f" ({frame.filename}, line {frame.lineno})" for frame in (own or frames)[-1:])
