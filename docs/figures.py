"""The manual's figures of results. Each image holds a digest of the rows that it was drawn from."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from corner import exploration_figure
from metarl.run import comparison
from metarl.run.studies import StoredGroup, StoredStudy
from pairs import table_figure

IMAGES = Path(__file__).parent / "images"
KEY = "results"
"""Of the digest, in the PNG's text."""


class Picture(NamedTuple):
    studies: Sequence[str]
    draw: Callable[[Sequence[StoredGroup]], Figure | None]

    def groups(self) -> list[StoredGroup]:
        return [s.group(row) for s in map(StoredStudy.read, self.studies) for row in s.rows]

    def digest(self) -> str:
        rows = "".join(group.row.model_dump_json() for group in self.groups())
        return hashlib.sha256(rows.encode()).hexdigest()


def _adaptation(groups: Sequence[StoredGroup]) -> Figure | None:
    return comparison.adaptation_figure(groups, "return", "episodes", "mean")


def _exploration(groups: Sequence[StoredGroup]) -> Figure:
    return exploration_figure({g.label: {r.seed: r.extra for r in g.row.runs} for g in groups})


PICTURES = {
    "exploration": Picture(["corner/momentum"], _exploration),
    "memory": Picture(["semi_circle/memory", "dark_room/memory"], _adaptation),
    "navigation": Picture(["navigation/paper", "navigation/methods"], _adaptation),
    "pairs": Picture(["pairs/table"], table_figure),
}


def write() -> None:
    for name, picture in PICTURES.items():
        figure = picture.draw(picture.groups())
        assert figure is not None
        figure.savefig(IMAGES / f"{name}.png", dpi=170, metadata={KEY: picture.digest()})
