"""The two kinds of failure that users see as one message instead of a traceback."""

import sysconfig
import traceback
from pathlib import Path


class UsageError(ValueError):
    """A mistake in the call or the settings. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run that started and could not go on, such as an environment that raised."""


def place(error: BaseException) -> str:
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
