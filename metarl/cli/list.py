"""`metarl list`."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

from metarl.cli.parsing import parse
from metarl.config.section import Section
from metarl.core.errors import UsageError
from metarl.methods import pairs, registry
from metarl.tasks.families import describe_families, family_arguments

_KINDS = {
    "meta": "Meta-learners that adapt by an inner optimizer",
    "context": "Meta-learners that adapt by reading their episodes",
    "base": "Base algorithms",
}


class Arguments(Section):
    """Show the algorithms, the task families and which inner and outer methods combine."""


def run(argv: Sequence[str]) -> None:
    parse(Arguments, "list", argv)
    rows: dict[str, list[tuple[str, str]]] = {title: [] for title in _KINDS.values()}
    for name in registry.names():
        try:
            method = registry.find(name)
            rows[_KINDS[method.kind]].append((name, method.summary()))
        except UsageError as error:
            rows.setdefault("Installed, but they do not load", []).append((name, str(error)))
    for title, methods in rows.items():
        _show(title, methods)
    families = describe_families()
    _show(
        "Task families (or a Gymnasium id, file.py:Name or module:Name), and their --env.NAME",
        [(name, line, ", ".join(family_arguments(name))) for name, line in families.items()],
    )
    _show(
        "Pairs for `metarl train maml TASKS --inner X --outer Y` "
        "(* experimental, ! does not learn navigation)",
        pairs.table(),
    )


def _show(title: str, rows: Iterable[Sequence[str]]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(box=None, show_header=False)
    table.add_column(style="cyan", max_width=24)
    for row in rows:
        table.add_row(*row)
    for column in table.columns:
        column.overflow = "fold"
    console.print(title, style="bold")
    console.print(table)
    console.print()
