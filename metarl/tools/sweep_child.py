"""The program that trains one run of a sweep.

It reads its order as JSON, and trains. Its argument is a file that the sweep has locked, and it
saves and stops when that lock is released.
"""

import json
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

from filelock import FileLock

from metarl.tools.sweep_member import complete, explain

FAILED = "Ended early: "
"""Begins the last line of a failed run's log."""
FINISHED = "This run of the sweep is finished."
"""Ends a finished run's log. Status 0 proves nothing, since an environment can exit with it."""


def _stop_when_released(lifeline: Path) -> None:
    """The lock also ends when the sweep is killed, so no run outlives it.

    On Windows, waiting on a pipe would block imports, and `os.kill` would run no handler.
    """
    with FileLock(lifeline):
        pass
    shutil.rmtree(lifeline.parent, ignore_errors=True)
    signal.raise_signal(signal.SIGTERM)


def _main() -> int:
    given = json.load(sys.stdin)
    # The user's code may redirect standard error, and the last line must reach the log.
    with open(os.dup(2), "w", encoding="utf-8", errors="replace") as log:
        threading.Thread(target=_stop_when_released, args=[Path(sys.argv[1])], daemon=True).start()
        try:
            complete(**given)
        except KeyboardInterrupt as stop:
            print(f"{FAILED}{stop}", file=log)
            return 1
        except (Exception, SystemExit) as error:
            traceback.print_exc(file=log)
            print(f"{FAILED}{explain(error)}", file=log)
            return 1
        print(FINISHED, file=log)
    return 0


if __name__ == "__main__":
    sys.exit(_main())
