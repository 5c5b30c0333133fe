"""Failures in an environment, reported with their cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from metarl.core.errors import RunError, UsageError


@contextmanager
def reported(what: str) -> Iterator[None]:
    """Turn an exception from users' code into a `RunError` that says `what` was running."""
    try:
        yield
    except (RunError, UsageError):
        raise
    except Exception as error:
        raise RunError(f"{what} raised {type(error).__name__}: {error}") from error
