"""The table of which inner and outer optimizers combine, as they say themselves."""

from metarl.methods.optimizer import Cell
from metarl.methods.registry import INNER, OUTER


def cell(inner: str, outer: str) -> Cell:
    """Say how `outer` learns through `inner` by default, or why it cannot."""
    return INNER[inner]().cell(OUTER[outer]())


def table() -> list[list[str]]:
    """Return the table as rows of text, with its headers. `Cell` explains the marks.

    Optimizers whose cells are all alike share a row or a column.
    """
    rows: dict[tuple[str, ...], list[str]] = {}
    columns: dict[tuple[str, ...], list[str]] = {}
    for inner in INNER:
        rows.setdefault(tuple(str(cell(inner, o)) for o in OUTER), []).append(inner)
    for outer in OUTER:
        columns.setdefault(tuple(str(cell(i, outer)) for i in INNER), []).append(outer)
    body = [
        [", ".join(inners), *(str(cell(inners[0], outers[0])) for outers in columns.values())]
        for inners in rows.values()
    ]
    return [["inner \\ outer", *map(", ".join, columns.values())], *body]
