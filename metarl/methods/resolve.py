"""From a method, a task source, a file and flags to one checked `Settings`."""

import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metarl.config.options import Layer, flatten, none_as_unset, options, validate
from metarl.config.reads import Reads
from metarl.config.references import absolute, name_of
from metarl.core.errors import UsageError
from metarl.methods import declared_options, origin, registry, settings_file
from metarl.methods.checks import check
from metarl.methods.component import implied, read_presets
from metarl.methods.method import KIND_DEFAULTS, Method, misspelt_hooks, misspelt_presets, parts
from metarl.methods.optimizer import InnerOptimizer
from metarl.methods.schedule_length import with_schedule_length, without_derived_length
from metarl.methods.schema import ENDLESS, Settings, replaced, values
from metarl.run.callbacks import Callback

PRESETS = Path(__file__).with_name("presets")
"""A file for each tuned family, with what all methods of a kind share on it."""

_SIDES = ("inner.method", "outer.method")
_BOOTSTRAP_UP_TO = 0.99
"""A preset's bootstrap gives way to a higher discount, which leaves its fit too little to go on."""

_log = logging.getLogger(__name__)


def resolve(
    algorithm: str | type[Method] | None,
    tasks: str | None,
    config_file: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Settings:
    """Return the settings of a run: defaults, then presets, then the file, then `overrides`.

    `overrides` is nested or has dotted keys. The file may stand in for `algorithm` and `tasks`.
    """
    written = {} if config_file is None else settings_file.read(Path(config_file).expanduser())
    named = {"algorithm": algorithm, "tasks": tasks}
    typed = flatten(overrides or {}) | {k: v for k, v in named.items() if v is not None}
    written, typed = as_text(without_derived_length(written)), as_text(typed)
    if not all((written | typed).get(key) for key in named):
        raise UsageError(
            "Name an algorithm and its tasks, as in `metarl train maml-trpo navigation`, "
            "before any flags, or give a settings file that has both."
        )
    asked = validate(Settings, written | typed)
    if asked.tasks in registry.METHODS and asked.algorithm not in registry.METHODS:
        raise UsageError(f"The algorithm comes first: {asked.tasks} {asked.algorithm}.")
    cls = registry.find(asked.algorithm)
    for message in (*misspelt_hooks(cls), *misspelt_presets(cls, asked.tasks)):
        _log.warning("%s", message)
    if written.get("algorithm", asked.algorithm) != asked.algorithm:
        raise UsageError(
            f"{config_file} holds settings for {written['algorithm']}, not {asked.algorithm}. "
            "Leave the algorithm out of the call, or out of the file."
        )
    chosen = by_table(cls, written) | by_table(cls, typed)
    if asked.init is not None:
        init = origin.located(asked.init, asked.seed)
        chosen = origin.network_settings(init) | chosen | {"init": init}
    layer = presets(cls, asked.algorithm, asked.tasks, chosen)
    if asked.env_steps:
        layer["iterations"] = ENDLESS
    if "advantage.discount" in chosen and asked.advantage.discount > _BOOTSTRAP_UP_TO:
        layer["advantage.bootstrap"] = False
    layer |= chosen | {"tasks": absolute(asked.tasks)}
    settings = validate(Settings, _completed(cls, layer))
    for part in parts(method_of(settings), settings):
        settings = replaced(settings, by_table(cls, part.derive(settings, chosen)))
    check(method_of(settings), settings)
    return with_schedule_length(settings)


def method_of(settings: Settings, cls: type[Method] | None = None) -> Method:
    """Return the run's method, with its options."""
    cls = cls or registry.find(settings.algorithm)
    method = cls()
    if _is_open(cls):
        declared = _as_declared(cls, values(settings))
        method.options = declared_options.read(cls.Options, "method", declared)
    else:
        method.options = getattr(settings, options_table(cls))
    return method


def options_table(cls: type[Method]) -> str:
    """Return the table of a run's settings that holds the method's options."""
    return next((name for name, own in registry.TABLES.items() if cls.Options is own), "method")


def presets(cls: type[Method], algorithm: str, tasks: str, chosen: Layer) -> Layer:
    """Return what is implied on these tasks by the method's kind, its optimizers, and itself."""
    shipped = {path.stem: path for path in PRESETS.glob("*.toml")}
    tuned = read_presets(shipped[tasks]).get(cls.kind, {}) if tasks in shipped else {}
    general = flatten(KIND_DEFAULTS[cls.kind]) | flatten(tuned)
    try:
        own = by_table(cls, as_text(implied(cls, tasks)))
        plain = validate(Settings, general | own | {"algorithm": algorithm, "tasks": tasks})
    except UsageError as error:
        raise UsageError(f"In the defaults and presets of {cls.__name__}: {error}") from None
    pair = {side: chosen.get(side, values(plain)[side]) for side in _SIDES}
    if any(pair[side] != (general | own).get(side, pair[side]) for side in _SIDES):
        raise UsageError(
            f"The methods of {algorithm} are fixed. To combine others, train "
            "`maml --inner {} --outer {}`, or a subclass of Maml.".format(*pair.values())
        )
    named = {"algorithm": algorithm, "tasks": tasks}
    method = method_of(validate(Settings, _completed(cls, general | own | chosen | named)), cls)
    paired = validate(Settings, values(plain) | pair)
    for side in _SIDES:
        _refuse_ignored_choice(method, side, paired, values(plain)[side])
    adapting: Layer = {}
    for part in method.components(paired):
        general |= (layer := implied(type(part), tasks))
        if isinstance(part, InnerOptimizer):  # it has the last word on its own table
            adapting = {name: x for name, x in layer.items() if name.startswith("inner.")}
    return general | adapting | own


def changed_names(settings: Settings) -> list[str]:
    """Return the names of the settings that are not what the presets would make them."""
    cls, now = registry.find(settings.algorithm), values(settings)
    named = {name: now[name] for name in ("algorithm", "tasks", *_SIDES)}
    preset = presets(cls, settings.algorithm, settings.tasks, now)
    usual = values(validate(Settings, preset | named))
    if _is_open(cls):
        declared = by_table(cls, declared_options.defaults(cls.Options, "method"))
        usual |= {name: value for name, value in declared.items() if name not in preset}
    return [name for name, value in now.items() if name not in usual or usual[name] != value]


def as_text(layer: Layer) -> Layer:
    """Return `layer` as a settings file can hold it: main names, and references for code."""
    found = dict(layer)
    for name, value in layer.items():
        option = options(Settings).get(name)
        if name == "algorithm" and value is not None:
            found[name] = registry.record(value)
        elif name in _SIDES and isinstance(value, str):
            found[name] = registry.ALIASES.get(value, value)
        elif name == "policy.encoder" and value is None:
            found[name] = "none"
        elif option is not None and option.code and value is not None:
            entries = value if isinstance(value, list | tuple) else [value]
            named = [_reference(name, entry) for entry in entries]
            found[name] = named if option.many or entries is value else named[0]
    return found


def _reference(setting: str, value: Any) -> Any:
    if isinstance(value, str):
        return absolute(value) if ":" in value else value
    if not (callable(value) or isinstance(value, Callback)):
        return value
    if (name := name_of(value)) is None:
        instance = not (inspect.isclass(value) or inspect.isroutine(value))
        raise UsageError(
            f"{setting} must be defined at the top level of a file, so that the run can resume."
            + instance
            * (
                f" Give a class or a function, not an instance of {type(value).__name__}; or name "
                "the instance there, and give it as file.py:name."
            )
        )
    return name


def _is_open(cls: type[Method]) -> bool:
    return options_table(cls) == "method"


def by_table(cls: type[Method], layer: Layer) -> Layer:
    """Move each `method.NAME` to the table of a run's settings that holds it.

    Options that a built-in folder declares stay in that folder's table, where its code reads them,
    also in a subclass that adds more. Only the added ones are held in `method`.
    """
    homes, rest, found = _homes(cls), options_table(cls), {}
    for name, value in layer.items():
        if name.startswith("method."):
            name = homes.get(name, rest + name.removeprefix("method"))
            value = none_as_unset(Settings, {name: value})[name]
        found[name] = value
    return found


def _homes(cls: type[Method]) -> dict[str, str]:
    """Return the stored name of each option that comes from a built-in folder."""
    return {
        f"method.{name}": f"{table}.{name}"
        for table, built_in in registry.TABLES.items()
        if issubclass(cls.Options, built_in)
        for name in options(built_in)
    }


def _as_declared(cls: type[Method], layer: Layer) -> Layer:
    """Invert `by_table`."""
    return layer | {name: layer[home] for name, home in _homes(cls).items() if home in layer}


def _completed(cls: type[Method], layer: Layer) -> Layer:
    """Return `layer` with all of the method's options, checked, and their defaults filled in."""
    if not _is_open(cls):
        return layer
    own = declared_options.completed(cls.Options, "method", _as_declared(cls, layer))
    return layer | by_table(cls, own)


def _refuse_ignored_choice(method: Method, side: str, settings: Settings, usual: str) -> None:
    """A hook that always returns its own optimizer would train it under another's name."""
    reads = Reads()
    getattr(method, side.removesuffix(".method"))(reads.watch(settings))
    if not reads.was_read(side) and values(settings)[side] != usual:
        raise UsageError(
            f"{type(method).__name__} brings its own {side.removesuffix('.method')} optimizer, so "
            f"{side} cannot choose another. Leave it out."
        )
