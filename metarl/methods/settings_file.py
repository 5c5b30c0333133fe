"""Settings as TOML: a user's file, and the fully resolved one in a run folder."""

import logging
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from metarl.config.options import Layer, flatten, none_as_unset, options, validate
from metarl.core.errors import UsageError
from metarl.methods.schema import Settings
from metarl.run.folder import RunFolder

FORMAT = 2

_NEW_IN_2 = (
    *("callbacks", "simulator.", "schedule.", "policy.cell", "outer.module_"),
    *("checkpoint.keep", "checkpoint.valid", "wandb.tags"),
    *("inner.damping", "inner.epsilon", "advantage.per_minibatch", "dnc.teachers"),
    *("baseline.target", "baseline.rule", "inner.std", "advantage.bootstrap"),
    *("policy.layers", "policy.heads", "policy.window"),
)
ADDED_IN_2: Layer = {
    **{name: x.default for name, x in options(Settings).items() if name.startswith(_NEW_IN_2)},
    "policy.encoder": "none",
    "outer.train_objective": True,
    "simulator.action_mask": False,
}
"""What a run of format 1 did, in the settings that it did not have. It also never trained an
objective's own parameters."""

_UNSET = {name: None for name, option in options(Settings).items() if option.optional}
_ALWAYS_WRITTEN = [name for name in options(Settings) if name not in _UNSET]
_PLACEHOLDERS = {"algorithm": "", "tasks": ""}

_log = logging.getLogger(__name__)


def load(path: Path, kind: str = "settings file", version: int = FORMAT) -> dict[str, Any]:
    """Return the tables of a TOML file, whose `format`, if it has one, is at most `version`."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The {kind} {path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"The {kind} {path} is not valid TOML: {error}.") from None
    if (found := tables.get("format", version)) not in range(1, version + 1):
        raise UsageError(
            f"{path} has format {found!r}, and this version of metarl reads up to format "
            f"{version}. Use the version that wrote it, or a later one."
        )
    return tables


def read(path: Path) -> Layer:
    """Return the values in a settings file, each checked on its own.

    A run's own file, known by its `format` and by holding most settings, leaves out only those
    that are unset. In any other, what is left out comes from the presets.
    """
    layer = flatten(load(path))
    version = layer.pop("format", None)
    is_a_runs = version and 2 * len(layer.keys() & _ALWAYS_WRITTEN) > len(_ALWAYS_WRITTEN)
    layer = _UNSET | _migrated(layer, version) if is_a_runs else none_as_unset(Settings, layer)
    _checked(path, _PLACEHOLDERS | layer)
    return layer


def stored(path: Path) -> Settings:
    """Return a run's settings as they were written, without consulting any preset.

    What a file that was cut short has lost comes from the run's checkpoint.
    """
    layer = flatten(load(path))
    layer = _migrated(layer, layer.pop("format", FORMAT))
    if missing := [name for name in _ALWAYS_WRITTEN if name not in layer]:
        saved = _from_checkpoint(path.parent)
        _log.warning(
            "%s lacks %s%s. %s",
            path,
            ", ".join(missing[:4]),
            f" and {len(missing) - 4} more" * (len(missing) > 4),
            "The checkpoint's values are used."
            if saved
            else "The defaults are used, which may not be what the run trained with.",
        )
        layer = saved | layer
    return _checked(path, layer)


def dumps(settings: Settings) -> str:
    """Return the text of a run folder's settings file."""
    tables = settings.model_dump(exclude_none=True)
    return tomli_w.dumps({"format": FORMAT, **{k: v for k, v in tables.items() if v != {}}})


def from_dump(dump: dict[str, Any]) -> Settings:
    """Return the settings that a `model_dump` of any version stands for."""
    return validate(Settings, _migrated(flatten(dump), 1))


def _migrated(layer: Layer, version: object) -> Layer:
    if version != 1:
        return layer
    untrained = layer.get("inner.objective") or layer.get("outer.objective")
    return ADDED_IN_2 | {"outer.train_objective": not untrained} | layer


def _checked(path: Path, layer: Layer) -> Settings:
    try:
        return validate(Settings, layer)
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None


def _from_checkpoint(folder: Path) -> Layer:
    """A checkpoint must not name code to import, so references are left out."""
    from metarl.run.checkpoint import Checkpoint

    with suppress(UsageError):
        saved = Checkpoint.load(RunFolder(folder).checkpoint).about.get("settings", {})
        return {name: value for name, value in saved.items() if ":" not in str(value)}
    return {}
