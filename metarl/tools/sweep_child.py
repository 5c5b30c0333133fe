"""The program that trains one run of a sweep.

It reads its order as JSON, and trains. Its arguments are the sweep's process id, and a file
that the sweep creates to have it save and stop.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from metarl.tools.sweep_member import complete, explain

POLL_SECONDS = 0.1
FAILED = "Ended early: "
"""Begins the last line of a failed run's log."""
FINISHED = "This run of the sweep is finished."
"""Ends a finished run's log. Status 0 proves nothing, since an environment can exit with it."""


def _stop_when_asked(sweep: int, request: Path) -> None:
    """Stop once the file `request` exists, or the process `sweep` has ended, as by a kill.

    On Windows, waiting on a pipe would block imports, and `os.kill` would run no handler.
    """
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(sweep)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if request.exists():
                break
            time.sleep(POLL_SECONDS)
    signal.raise_signal(signal.SIGTERM)


def _main() -> int:
    given = json.load(sys.stdin)
    # The user's code may redirect standard error, and the last line must reach the log.
    with open(os.dup(2), "w", encoding="utf-8", errors="replace") as log:
        watched = int(sys.argv[1]), Path(sys.argv[2])
        threading.Thread(target=_stop_when_asked, args=watched, daemon=True).start()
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
