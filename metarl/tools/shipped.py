"""Choose which of the results that come with the package to draw beside a user's runs."""

from collections.abc import Iterator, Sequence

from metarl.core.errors import UsageError
from metarl.run import studies
from metarl.run.folder import FINAL
from metarl.run.groups import Group
from metarl.run.studies import StoredGroup, StoredStudy

ALL = "all"

_SCORING = {
    "deterministic": "whether scored actions have noise",
    "horizon": "the horizon",
    "env": "the environment's arguments",
}


def shipped(own: Sequence[Group], wanted: Sequence[str]) -> list[StoredGroup]:
    """Return the rows on `own`'s tasks that `wanted` names: by label, by study, or `all`."""
    families = list(dict.fromkeys(group.tasks for group in own))
    stored = [(s, row) for s in map(StoredStudy.read, studies.names()) for row in s.rows]
    offered = [(study, row) for study, row in stored if row.settings["tasks"] in families]
    if not offered:
        known = sorted({row.settings["tasks"] for _, row in stored})
        raise UsageError(
            f"metarl has no results on {' or '.join(families)}. It has some on {', '.join(known)}."
        )
    names = [{s.name, ALL, row.label} if s.baselines else {s.name} for s, row in offered]
    if unknown := [name for name in wanted if name not in set().union(*names)]:
        raise UsageError(
            f"metarl has no result called {unknown[0]} on {' or '.join(families)}. "
            f"Choose from {', '.join(sorted(set().union(*names)))}."
        )
    return [
        study.group(row, f"{row.label} ({'metarl' if study.baselines else study.name})")
        for (study, row), called in zip(offered, names, strict=True)
        if called & set(wanted)
    ]


def notes(own: Sequence[Group], others: Sequence[StoredGroup], metric: str | None) -> Iterator[str]:
    """Say where a user's runs were not scored as the shipped ones were, and what is not drawn."""
    for group in own:
        finals = [record.evaluation for record in group.records if record.evaluation]
        conditions = [final.conditions for final in finals if final.conditions]
        for key, meaning in _SCORING.items():
            unlike = [
                other.label
                for other in others
                if other.tasks == group.tasks
                and any(mine.get(key) != _scoring(other).get(key) for mine in conditions)
            ]
            if unlike:
                yield f"Group {group.label} differs in {meaning} from {', '.join(unlike)}."
    if metric and (lacking := [other.label for other in others if not other.learning(metric)]):
        yield f"No curve of {metric} is stored for {', '.join(lacking)}."
    if others:
        yield "Shipped results were timed on another machine, and have test tasks of their own."


def _scoring(group: StoredGroup) -> dict[str, object]:
    return group.row.runs[0].evaluations[FINAL].conditions
