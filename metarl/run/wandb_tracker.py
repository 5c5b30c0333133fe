"""Weights & Biases. Whatever goes wrong there costs a warning, never the run."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metarl.run.folder import write_text

CONNECT_SECONDS = 20.0
FINISH_SECONDS = 60.0

_log = logging.getLogger(__name__)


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
        self._warned: set[str] = set()

    def __enter__(self) -> "WandbTracker":
        with self._tolerated("start"):
            self._run = self._start()
            self._run.define_metric("env_steps")
            self._run.define_metric("*", step_metric="env_steps")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._run is not None:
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

    def _start(self) -> Any:
        import wandb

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

        identity = self._folder / "wandb-id.txt"
        if not identity.exists():
            write_text(identity, secrets.token_hex(6))
        return wandb.init(
            **self._options | arguments,
            id=identity.read_text(encoding="utf-8").strip(),
            dir=self._folder,
            config=self._config,
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS
            ),
        )

    @contextmanager
    def _tolerated(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if action not in self._warned:
                self._warned.add(action)
                _log.warning("W&B could not %s (%s). The local log is whole.", action, error)
