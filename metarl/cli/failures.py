"""An exception as one message, with the line of the user's code that raised it."""

from metarl.core.errors import RunError, UsageError, place


def describe(error: Exception) -> str:
    """Return what to print in place of a traceback."""
    if isinstance(error, UsageError | OSError):
        return str(error)
    if isinstance(error, RunError):
        return f"{error}{place(error.__cause__)}" if error.__cause__ else str(error)
    return (
        f"{type(error).__name__}: {error}{place(error)}. Set METARL_TRACEBACK=1 for the traceback."
    )
