"""The run folder: where each file lives, who may write there, and writes that cannot tear."""

import copy
import itertools
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from metarl.core import installed
from metarl.core.errors import RunError, UsageError
from metarl.run import lock

FINAL = "final"
"""The name of the evaluation at the end of training."""
UNNAMED = re.compile(r"iteration-\d+-[0-9a-f]{8}")

BEST = "best"

READER_SECONDS = 60.0
"""How long a write waits for another process to close the file, where the system demands that."""

_IN_USE = (5, 32)
"""Windows' errors for a file that is open: access denied, and sharing violation."""
_DISCARDED = "discarded"
_FILE_NAME = re.compile(r'[^\s.][^/\\:*?"<>|]{0,79}')


class WriteError(OSError, RunError):
    """A file could not be written, as on a full disk."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class RunFolder:
    """The files of one run. None records the folder's own path, so it can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._root = self.path.absolute()
        self.config = self._root / "config.toml"
        self.metrics = self._root / "metrics.jsonl"
        self.checkpoint = self._root / "checkpoint.pt"
        self.versions = self._root / "versions.json"
        self.evaluation = self._root / "evaluation.json"
        self.plot = self._root / "adaptation.png"
        self.evaluations = self._root / "evaluations"
        self.kept = self._root / "checkpoints"
        self.provenance = self._root / "provenance.json"
        self.code = self._root / "code"
        self.chosen: int | str | None = None
        """Which of the kept checkpoints `checkpoint` is, if it is not the last."""

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        """Return the folder of an earlier run."""
        folder = cls(path)
        if not os.path.isfile(folder.config):
            why = f"it has no {folder.config.name}"
            if not os.path.exists(folder.path):
                why = "it does not exist"
            elif os.path.exists(folder.path / lock.NAME) and not folder.started:
                why = "training stopped before it wrote anything. Train again, with the same --out"
            raise UsageError(f"{path} is not a run folder: {why}.")
        return folder

    @classmethod
    def of_checkpoint(cls, path: Path) -> "RunFolder":
        """Return the run of a folder, or of a checkpoint's file and then at that checkpoint."""
        if not path.is_file():
            return cls.existing(path)
        if path.parent.name != "checkpoints":
            folder = cls.existing(path.parent)
            if path.name == folder.checkpoint.name:
                return folder
            raise UsageError(f"{path} is not a run's folder, or a checkpoint that it kept.")
        return cls.existing(path.parent.parent).at(path.stem.removeprefix("iteration-"))

    @classmethod
    def fresh(cls, *names: str) -> "RunFolder":
        """Make a folder under `runs` that no other process has, named after `names`."""
        words = "-".join([*names, time.strftime("%Y%m%d-%H%M%S")])
        stem = re.sub(r"[^\w.]+", "-", words)
        with _writable(Path("runs")):
            Path("runs").mkdir(exist_ok=True)
            for attempt in itertools.count(1):
                path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
                break
        return cls(path)

    def kept_file(self, which: int | str) -> Path:
        return self.kept / (f"{BEST}.pt" if which == BEST else f"iteration-{which}.pt")

    def kept_checkpoints(self) -> list[int | str]:
        """Return the iterations that were kept, and then "best" if there is one."""
        names = (file.stem.removeprefix("iteration-") for file in self.kept.glob("iteration-*.pt"))
        numbers = sorted(int(name) for name in names if name.isdecimal())
        return [*numbers, *[BEST] * self.kept_file(BEST).exists()]

    def at(self, which: int | str | None) -> "RunFolder":
        """Return this folder, for reading, with a kept checkpoint in the place of the last."""
        if which is None or which == "last":
            return self
        kept = {str(name): name for name in self.kept_checkpoints()}
        if str(which) not in kept:
            advice = "Train with --checkpoint.keep-every or --checkpoint.validate-every."
            raise UsageError(
                f"{self.path} has kept no checkpoint {which}. "
                + (f"It has {', '.join(kept)} and last." if kept else advice)
            )
        folder = copy.copy(self)
        folder.chosen = kept[str(which)]
        folder.checkpoint = self.kept_file(folder.chosen)
        return folder

    def evaluation_file(self, name: str) -> Path:
        """Return where the evaluation of that name goes, or refuse the name."""
        if not (isinstance(name, str) and name.isprintable() and _FILE_NAME.fullmatch(name)):
            raise UsageError(
                f"{name!r} cannot name an evaluation's file. Use up to 80 characters, with none "
                'of / \\ : * ? " < > | and no leading dot or space.'
            )
        if name == FINAL or UNNAMED.fullmatch(name):
            raise UsageError(f"The name {name} is for the run's own evaluations. Choose another.")
        return self.evaluations / f"{name}.json"

    def named_evaluations(self) -> dict[str, Path]:
        """Return the file of each evaluation that has a name."""
        found = {FINAL: self.evaluation} if self.evaluation.exists() else {}
        files = sorted(self.evaluations.glob("*.json"))
        return found | {file.stem: file for file in files if not UNNAMED.fullmatch(file.stem)}

    @property
    def started(self) -> bool:
        """Whether training got as far as its first checkpoint."""
        saved = self.checkpoint.exists() or previous(self.checkpoint).exists()
        return saved or (self.metrics.exists() and self.metrics.stat().st_size > 0)

    def require_empty(self) -> None:
        """Refuse a path that holds anything, but for what a kill before the settings leaves."""
        leftovers = (self._root / lock.NAME, _partial(self.config))
        with _writable(self.path):
            if self._root.exists() and (
                not self._root.is_dir() or any(p not in leftovers for p in self._root.iterdir())
            ):
                hint = ", or continue that run with `metarl resume`" if self.config.exists() else ""
                raise UsageError(
                    f"{self.path} already exists and is not an empty folder. "
                    f"Choose another --out{hint}."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that trains here. The lock ends with the process, however it ends.

        Inside the block, this module's functions refuse to write here once the lock is lost.
        """
        with ExitStack() as resources:
            with _writable(self.path):
                self._root.mkdir(parents=True, exist_ok=True)
                resources.enter_context(lock.holding(self._root, self.path))
            yield

    def record_versions(self) -> None:
        """Store the versions of Python and of every installed package."""
        versions = {
            "python": platform.python_version(),
            "platform": platform.platform(),
            "packages": installed.versions(),
        }
        write_text(self.versions, json.dumps(versions, indent=2) + "\n")


def runs_in(folder: Path) -> list[Path]:
    """Return the runs in and below `folder`, with numbers in their names in order."""
    found = []
    for path, inside, _ in os.walk(folder):
        run = RunFolder(path)
        if run.config.is_file() and (run.metrics.exists() or run.checkpoint.exists()):
            found.append(run.path)
            inside.clear()
        inside.sort(key=lambda name: re.sub(r"(?<![\d.])\d+", lambda n: n[0].zfill(20), name))
    return found


def previous(path: Path) -> Path:
    """Return where the version before `path` is kept."""
    return path.with_suffix(f".previous{path.suffix}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Write `path` only if the lock on its folder has not been lost, and name it in a failure."""
    try:
        lock.require_held(path)
        yield
        lock.note_written(path)
    except OSError as error:
        with suppress(OSError):
            lock.require_held(path)  # a folder that has gone is the better explanation
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def replacing(path: Path, keep_previous: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole and on disk."""
    partial = _partial(path)
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            lock.require_held(path)
            if keep_previous:
                _move(path, previous(path))
            _move(partial, path)
        except BaseException:
            with suppress(lock.LockLostError):  # the file at that path is then another run's
                lock.require_held(path)
                partial.unlink(missing_ok=True)
            raise


def write_text(path: Path, text: str) -> None:
    """Replace a text file atomically."""
    with replacing(path) as file:
        file.write(text.encode())


def set_aside(path: Path) -> Path:
    """Copy a file that is about to be lost into `discarded/` beside it, and return the copy."""
    folder = path.parent / _DISCARDED
    names = (folder / f"{path.stem}-{number}{path.suffix}" for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    with writing(folder):
        folder.mkdir(exist_ok=True)
    with replacing(aside) as file, path.open("rb") as original:
        shutil.copyfileobj(original, file)
    return aside


def _move(source: Path, target: Path) -> None:
    """Windows moves and replaces no file that a reader, such as `evaluate`, has open."""
    deadline = time.monotonic() + READER_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def _writable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
