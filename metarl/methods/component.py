"""What methods and their inner and outer optimizers have in common. No torch is imported here."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from metarl.config.options import Layer, flatten
from metarl.config.section import Section
from metarl.config.settings import Settings

if TYPE_CHECKING:
    from metarl.core.tasks import Family
    from metarl.methods.memory import Sizes

Table = Mapping[str, Any]
"""Settings, nested or by dotted name."""


class Options(Section):
    """A method's own settings. Each field is an option, and its docstring is its help."""

    table: ClassVar[str] = "method"
    """Where a run's settings hold them."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the table of `settings` that a built-in folder has declared for this class."""
        found: Self = getattr(settings, cls.table)
        return found


class Need(NamedTuple):
    """Memory that is held at once."""

    floats: int
    """Numbers of four bytes."""
    what: str
    lower: str
    """The names of the settings that it grows with, with spaces between them."""


class Component:
    """Settings that it implies, and settings that it cannot work with.

    A subclass adds to its parents' `defaults`, `presets`, checks and `memory`, with no `super()`.
    """

    defaults: ClassVar[Table] = {}
    """Settings that it starts from."""
    presets: ClassVar[Mapping[str, Table]] = {}
    """Settings for particular tasks, by their name."""
    replays: ClassVar[bool] = False
    """It learns from transitions. Rollouts then hold next states, and actions span [-1, 1]."""
    next_states: ClassVar[bool] = False
    """Rollouts hold next states, as with `replays`, but actions keep their scale."""
    squashes: ClassVar[bool] = False
    """The sampler passes its actions through tanh."""

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """Return settings that follow from the others. `chosen` holds those that the user gave."""
        return {}

    def check(self, settings: Settings) -> Iterator[str]:
        """Yield a message, naming the fix, for settings that make no sense together."""
        yield from ()

    def cautions(self, settings: Settings) -> Iterator[str]:
        """Yield a warning for a new run whose settings are valid, but are known to do badly."""
        yield from ()

    def check_family(self, settings: Settings, family: "Family") -> Iterator[str]:
        """Yield a message for tasks or spaces that it cannot work with."""
        yield from ()

    def check_workers(self, settings: Settings) -> Iterator[str]:
        """Yield a message if it cannot train on workers as the settings ask."""
        yield from ()

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        """Yield a lower bound on what it holds in `sizes.phase`, to refuse what cannot fit."""
        yield from ()


def implied(component: type[Component], tasks: str) -> Layer:
    """Return the defaults and presets of a class. Its own come after its parents', and win."""
    layer: Layer = {}
    for cls in reversed(component.__mro__):
        own = vars(cls)
        layer |= flatten(own.get("defaults", {})) | flatten(own.get("presets", {}).get(tasks, {}))
    return layer


def gathered(component: Component, hook: str, *arguments: Any) -> Iterator[Any]:
    """Yield what each of the component's classes yields from `hook`, the most derived first."""
    for cls in type(component).__mro__:
        if hook in vars(cls):
            found = vars(cls)[hook].__get__(component, cls)(*arguments)
            yield from [found] if isinstance(found, str) else found or ()


def shipped(beside: str, owner: str) -> Mapping[str, Table]:
    """Return `owner`'s tables from the presets.toml next to the file `beside`."""
    tables: Mapping[str, Table] = read_presets(Path(beside).with_name("presets.toml"))[owner]
    return tables


@cache
def read_presets(path: Path) -> Mapping[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
