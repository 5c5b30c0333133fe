"""Where a run came from: the user's code, its git commit, and the run that it started from.

A run has one stage, and another for each time that it went on with other code, at another commit
or on other tasks.
"""

import hashlib
import json
import logging
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from metarl.core.errors import UsageError
from metarl.run.folder import RunFolder, replacing, write_text, writing
from metarl.run.user_files import UserFile, meaning

FORMAT = 1

Record = dict[str, Any]
Files = Mapping[Path, UserFile]
Version = tuple[str, ...]
"""The meanings of a stage's files, wherever they lay."""

_GIT_SECONDS = 10

_log = logging.getLogger(__name__)


def read(folder: RunFolder) -> Record:
    """Return the run's record, which is empty for one from before they were kept."""
    path = folder.provenance
    try:
        record: Record = json.loads(path.read_text(encoding="utf-8-sig"))
        if record["format"] > FORMAT:
            raise UsageError(f"{path} was written by a later version of metarl.")
        for stage in record["stages"]:
            _version(folder, stage)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        _log.warning("%s is damaged, so the run's code cannot be compared.", path)
        return {}
    return record


def note(
    folder: RunFolder, iteration: int, tasks: str | None, files: Files, init: Record | None
) -> None:
    """Record that training goes on from `iteration`, with `tasks` if they are not the run's own."""
    record = read(folder) or {"format": FORMAT, "init": None, "stages": []}
    stages = record["stages"]
    if not stages and iteration and tasks is None:
        return  # nothing is known of how it began, so the same goes for the whole run
    for path in (path for path, file in files.items() if file.stale):
        _log.warning(
            "%s has changed since this process imported it, and the earlier code still runs. "
            "Start Python again to use the new.",
            path,
        )
    changes = warn_of_changes(folder, files, "The run goes on with the new code")
    git = _git(next(iter(files), None))
    # A second stage with the same other tasks would read as a further change of tasks.
    as_before = stages and (tasks is not None or git in (None, stages[-1]["git"]))
    if as_before and not changes and stages[-1]["tasks"] == tasks and iteration:
        return
    stage: Record = {"iteration": iteration, "tasks": tasks, "git": git}
    stage["files"] = {str(path): _copied(folder, path, file) for path, file in files.items()}
    earlier = [old for old in stages if old["iteration"] < iteration]
    record |= {"init": init or record["init"], "stages": [*earlier, stage]}
    write_text(folder.provenance, json.dumps(record, indent=1) + "\n")


def warn_of_changes(folder: RunFolder, files: Files, outcome: str) -> list[str]:
    """Name those of `files` that the run last trained with another version of."""
    stages = read(folder).get("stages")
    if not stages:
        return []
    before, now = {*_version(folder, stages[-1])}, {_meaning(x): p for p, x in files.items()}
    names = {Path(path).name for path in stages[-1]["files"]}
    changed = [str(p) for digest, p in now.items() if digest not in before and p.name in names]
    if changed:
        _log.warning(
            "%s changed since %s was trained. %s; %s has the old.",
            *(_have(changed), folder.path, outcome, folder.path / folder.code.name),
        )
    return changed


def warn_of_edits(folders: Iterable[RunFolder], outcome: str) -> None:
    """Name the files that are no longer as these runs last trained with them. None is imported."""
    edited: dict[str, int] = {}
    for folder in folders:
        for stage in read(folder).get("stages", [])[-1:]:
            for path, entry in stage["files"].items():
                with suppress(OSError):
                    if meaning(Path(path).read_bytes()) != _stored_meaning(folder, entry):
                        edited[path] = edited.get(path, 0) + 1
    for path, count in edited.items():
        runs = "1 run was" if count == 1 else f"{count} runs were"
        _log.warning("%s has changed since %s trained with it. %s", path, runs, outcome)


def lineage(folder: RunFolder, record: Record) -> tuple[Version, ...] | None:
    """Return each version of the code that the run trained with, in turn, if that is known."""
    versions = [_version(folder, stage) for stage in record.get("stages", [])]
    return tuple(dict.fromkeys(versions)) or None


def _version(folder: RunFolder, stage: Record) -> Version:
    entries = stage["files"].values()
    return tuple(sorted(_stored_meaning(folder, x) + "*" * x["stale"] for x in entries))


def _meaning(file: UserFile) -> str:
    return meaning(file.content) + "*" * file.stale


def _stored_meaning(folder: RunFolder, entry: Record) -> str:
    """It is worked out from the copy, since Python's versions parse one file differently."""
    try:
        return meaning((folder.code / Path(entry["copy"]).name).read_bytes())
    except OSError:
        return str(entry["meaning"])


def _copied(folder: RunFolder, path: Path, file: UserFile) -> Record:
    digest = hashlib.sha256(file.content).hexdigest()
    copy = folder.code / f"{path.stem}.{digest[:8]}.py"
    with writing(folder.code):
        folder.code.mkdir(exist_ok=True)
    with replacing(copy) as stored:
        stored.write(file.content)
    about = {"sha256": digest, "meaning": meaning(file.content), "stale": file.stale}
    return {"copy": f"{folder.code.name}/{copy.name}"} | about


def _git(file: Path | None) -> Record | None:
    """Return the commit of the repository that holds `file`, or else the current folder."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        lines = subprocess.run(
            command,
            cwd=None if file is None else file.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    commit = lines[0].split()[-1].decode()
    dirty = not all(line.startswith(b"#") for line in lines)
    return None if commit == "(initial)" else {"commit": commit, "dirty": dirty}


def _have(names: list[str]) -> str:
    return f"{', '.join(names)} {'has' if len(names) == 1 else 'have'}"
