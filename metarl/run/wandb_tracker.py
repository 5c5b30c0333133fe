"""Weights & Biases. Whatever goes wrong there costs a warning, never the run."""

import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metarl.run.folder import write_text

CONNECT_SECONDS = 20.0
FINISH_SECONDS = 60.0

_IDENTITY = "wandb-id.txt"
"""Holds the W&B run's id, or `entity/project/id` if a sweep chose them."""
_MEDIA = {".png": "Image", ".gif": "Video"}

_log = logging.getLogger(__name__)


def uses_wandb(folder: Path, project: str | None) -> bool:
    """Tell whether a run logs to W&B: it names a project, or one of W&B's sweeps started it."""
    return bool(project) or _in_sweep() or "project" in _identity(folder)


class WandbTracker:
    """A W&B run for one run folder, open inside a `with` block.

    Metrics are charted against `env_steps`. W&B's own step is left alone, because it drops
    values whose step goes backwards, as it does after resuming from an earlier checkpoint.
    """

    def __init__(self, folder: Path, config: Mapping[str, Any], **options: str | None) -> None:
        """`options` are `wandb.init`'s project, entity, group, name and mode."""
        self._folder = folder
        self._config = dict(config)
        self._options: dict[str, Any] = options | {"name": options.get("name") or folder.name}
        self._run: Any = None
        self._borrowed = False
        self._warned: set[str] = set()

    def __enter__(self) -> "WandbTracker":
        with self._tolerated("start"):
            self._run = run = self._start()
            self._remember(f"{run.entity or ''}/{run.project}/{run.id}")
            self._run.define_metric("env_steps")
            self._run.define_metric("*", step_metric="env_steps")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._run is not None and not self._borrowed:
            with self._tolerated("finish"):
                self._run.finish(exit_code=0 if kind is None else 1)

    def log(self, metrics: Mapping[str, float]) -> None:
        if self._run is not None:
            with self._tolerated("log metrics"):
                self._run.log(dict(metrics))

    def log_evaluation(self, metrics: Mapping[str, float], plot: Path) -> None:
        if self._run is not None:
            with self._tolerated("log the evaluation"):
                import wandb

                self._run.log({**metrics, "adaptation": wandb.Image(str(plot))})

    def log_media(self, files: Iterable[Path]) -> None:
        """Log the PNG and GIF files among `files`, each under its name without the suffix."""
        if self._run is not None:
            with self._tolerated("log the pictures"):
                import wandb

                kinds = {file: _MEDIA.get(file.suffix.lower()) for file in files}
                self._run.log(
                    {f.stem: getattr(wandb, kind)(str(f)) for f, kind in kinds.items() if kind}
                )

    def _start(self) -> Any:
        import wandb

        if _in_sweep() and wandb.run is not None:
            # The caller opened the sweep's run to read its settings, and an id opens only once.
            self._borrowed = True
            run: Any = wandb.run
            run.config.setdefaults(self._config)
            return run
        mode = self._options.get("mode") or wandb.setup().settings.mode
        if mode in ("offline", "dryrun", "disabled"):
            return self._init(mode=mode)
        try:
            own = wandb.run  # `login` refuses to act while the caller has a run open
            if (own and not own.offline and not own.disabled) or wandb.login(prompt=False):
                return self._init(mode=mode, resume="allow")
            reason = "it is not logged in (see `wandb login`), or is itself set to offline"
        except Exception as error:
            reason = str(error)
        _log.warning("W&B logs offline, for `wandb sync`, in %s: %s", self._folder, reason)
        return self._init(mode="offline")

    def _init(self, **arguments: Any) -> Any:
        import wandb

        if _in_sweep():
            identity = dict.fromkeys(["entity", "project", "id"])  # W&B takes these from its agent
        else:
            self._remember(secrets.token_hex(6))
            identity = {**_identity(self._folder)}
        return wandb.init(
            **self._options | identity | arguments,
            dir=self._folder,
            config=self._config,
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS
            ),
        )

    def _remember(self, identity: str) -> None:
        if not (self._folder / _IDENTITY).exists():
            write_text(self._folder / _IDENTITY, identity)

    @contextmanager
    def _tolerated(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if action not in self._warned:
                self._warned.add(action)
                _log.warning("W&B could not %s (%s). The local log is whole.", action, error)


def _in_sweep() -> bool:
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def _identity(folder: Path) -> dict[str, str]:
    """Return the arguments of `wandb.init` that find the folder's W&B run again."""
    file = folder / _IDENTITY
    parts = file.read_text(encoding="utf-8").strip().split("/") if file.exists() else []
    named = zip(["id", "project", "entity"], reversed(parts), strict=False)
    return {name: part for name, part in named if part}
