"""Checkpoints: written atomically, and read without executing anything in them."""

import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from metarl.core.errors import RunError, UsageError
from metarl.run.folder import replacing

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """A learner's state after `iteration` iterations."""

    algorithm: str
    tasks: str
    iteration: int
    learner: dict[str, Any]

    def save(self, path: Path) -> None:
        """Replace the checkpoint at `path`, which stays as it was if writing fails."""
        try:
            with replacing(path) as file:
                torch.save({"format": FORMAT, **vars(self)}, file)
        except (OSError, RuntimeError) as error:
            # When a write fails, torch's archive raises again as it closes, and hides the cause.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise RunError(
                f"Cannot save {path}: {cause}. Any earlier checkpoint is intact."
            ) from None

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint onto the CPU."""
        damaged = f"{path} is damaged, or not a metarl checkpoint. Restore it, or train again."
        if not path.is_file():
            raise UsageError(f"{path} is missing. Restore it, or train again.")
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not verify its own checksums
                if (name := archive.testzip()) is not None:
                    raise zipfile.BadZipFile(name)
            content = torch.load(path, map_location="cpu", weights_only=True)
            if content["format"] <= FORMAT:
                return cls(**{field.name: content[field.name] for field in fields(cls)})
        except PermissionError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except Exception as error:
            raise UsageError(damaged) from error
        raise UsageError(
            f"{path} has format {content['format']}, and this version of metarl reads format "
            f"{FORMAT}. Use the version that wrote it, or a later one."
        )
