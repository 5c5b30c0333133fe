"""The two kinds of failure that users see as one message instead of a traceback."""


class UsageError(ValueError):
    """A mistake in the call or the settings. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run that started and could not go on, such as an environment that raised."""
