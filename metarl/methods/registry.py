"""Finding a method by its name, its entry point or a reference to its class."""

import inspect
import itertools
import re
import sys
from importlib import import_module
from pathlib import Path

from metarl.config import references
from metarl.config.options import suggest
from metarl.config.section import Section
from metarl.core.errors import UsageError
from metarl.core.installed import entry_points
from metarl.methods.declaration import Declaration
from metarl.methods.method import KIND_DEFAULTS, Method

FOLDERS = (
    "on_policy",
    "maml",
    "off_policy",
    "dnc",
    "gmps",
    "rl2",
    "pearl",
    "varibad",
    "recurrent",
    "cavia",
)
GROUP = "metarl.methods"
"""The entry points of installed methods."""

_DECLARED: list[Declaration] = [import_module(f"{__package__}.{name}").DECLARED for name in FOLDERS]

METHODS = {name: method for each in _DECLARED for name, method in each.methods.items()}
INNER = {optimizer.name: optimizer for each in _DECLARED for optimizer in each.inner}
OUTER = {optimizer.name: optimizer for each in _DECLARED for optimizer in each.outer}
TABLES = {options.table: options for each in _DECLARED for options in each.tables}
ALIASES = {alias: name for each in _DECLARED for alias, name in each.aliases.items()}

_unnamed: dict[str, type[Method]] = {}
"""The classes of this process that no reference can name, by what their runs record."""


def names() -> list[str]:
    """Return the built-in names, and then the installed ones."""
    return [*METHODS, *sorted(entry_points(group=GROUP).names - METHODS.keys())]


def record(method: object) -> str:
    """Return the text by which a run finds `method` again."""
    if isinstance(method, str):
        return method if method in METHODS else ALIASES.get(method) or _absolute(method)
    cls = _checked(method, "The algorithm")
    for name, built_in in METHODS.items():
        if cls is built_in:
            return name
    if (reference := references.name_of(cls)) is None:
        _unnamed[reference := _label(cls)] = cls
    return reference


def remember(label: str, cls: type[Method]) -> None:
    """Know a class by the label that another process recorded it under."""
    _unnamed[label] = cls


def find(name: str) -> type[Method]:
    """Return the class that `record` described."""
    if name in METHODS:
        return METHODS[name]
    if references.is_unnamed(name):
        return _recall(name)
    if ":" not in name and not name.endswith(".py"):
        for entry in entry_points(group=GROUP, name=name):
            return _checked(references.load(f"{entry.module}:{entry.attr or ''}"), name)
        hint = suggest(name, names())
        raise UsageError(
            f"There is no algorithm {name}.{hint} `metarl list` shows them all. For your own, "
            "write path/to/file.py:Name."
        )
    return _checked(references.load(name), name)


def find_stored(name: str, config: Path) -> type[Method]:
    """Return the method of a stored run, or say how to tell the run where it is now."""
    file = Path(name.rpartition(":")[0])
    if file.suffix == ".py" and not file.exists():
        raise UsageError(
            f"This run's method was in {file}, which is gone. Put the file back, or write its new "
            f"place as `algorithm` in {config}."
        )
    return find(name)


def looks_like_method(text: str) -> bool:
    """Tell a method's name or reference from a path, without importing anything."""
    return text in names() or text in ALIASES or bool(re.fullmatch(r".{2,}:[^\W\d]\w*", text))


def _absolute(name: str) -> str:
    return references.absolute(name) if ":" in name else name


def _is_in_notebook(cls: type[Method]) -> bool:
    return cls.__module__ == "__main__" and "." not in cls.__qualname__


def _label(cls: type[Method]) -> str:
    """Number the classes that one function makes, so that no run trains another's."""
    for number in itertools.count(1):
        label = references.unnamed(cls.__name__ + f"#{number}" * (number > 1))
        known = _unnamed.get(label, cls)
        if known is cls or (_is_in_notebook(known) and _is_in_notebook(cls)):
            break
    return label


def _recall(label: str) -> type[Method]:
    """A notebook's class is its latest definition, as a file's is, also after a restart."""
    name, found = references.short_name(label).partition("#")[0], _unnamed.get(label)
    if found is None or _is_in_notebook(found):
        found = getattr(sys.modules["__main__"], name, found)
    if found is None:
        raise UsageError(
            f"The method {name} was not defined at the top level of a file, so this process cannot "
            "find it. Save it in one, and write file.py:Name as `algorithm` in the run's "
            "config.toml."
        )
    return _checked(found, name)


def _checked(found: object, name: str) -> type[Method]:
    if isinstance(found, Method):
        raise UsageError(
            f"Give the class {type(found).__name__}, not an instance. Its options are settings, as "
            'in method={"name": value}.'
        )
    if not (inspect.isclass(found) and issubclass(found, Method)):
        raise UsageError(
            f"{name} is not a method. Give a name from `metarl list`, or a subclass of "
            "metarl.extend.Method. The algorithm comes first, and then its tasks."
        )
    if not (inspect.isclass(found.Options) and issubclass(found.Options, Section)):
        raise UsageError(f"{found.__name__}.Options must derive from metarl.extend.Options.")
    for parent in found.__mro__[1:]:
        inherited = getattr(parent, "Options", Section)
        if lost := [x for x in inherited.model_fields if x not in found.Options.model_fields]:
            raise UsageError(
                f"{found.__name__}.Options lacks {lost[0]}, which {parent.__name__} needs. Derive "
                f"it from {parent.__name__}.Options."
            )
    if any(x.default is x.empty for x in _arguments(found)):
        raise UsageError(
            f"{found.__name__} must be constructed without arguments. Declare them in its Options, "
            "and read them from self.options."
        )
    if found.kind not in KIND_DEFAULTS:
        raise UsageError(f"{found.__name__}.kind must be one of {', '.join(KIND_DEFAULTS)}.")
    return found


def _arguments(cls: type[Method]) -> list[inspect.Parameter]:
    found = inspect.signature(cls).parameters.values()
    return [x for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
