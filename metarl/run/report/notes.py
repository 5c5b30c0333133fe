"""What a reader of the tables must be told: missing seeds, and whatever is not like for like."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metarl.run.folder import BEST
from metarl.run.kept import SCORE
from metarl.run.report.entries import Entry, curves, split
from metarl.run.result import FewShotResult, counted

MOST_NAMES = 6
"""Of runs or groups in one list."""

_LAST_CHECKPOINT = (None, "last", "latest", "final")
_RECORDED = "conditions"
"""The fact of whether a result has conditions at all. Older ones do not."""

Facts = dict[str, Any]


def notes(found: Sequence[Entry], measures: Sequence[str]) -> list[str]:
    """Return a sentence for each thing that the tables' numbers do not show."""
    said = [note for entry in found for note in _about_seeds(entry, measures)]
    scored = [entry for entry in found if entry.seeds]
    unalike = [
        (name, difference)
        for (name, _), rivals in split(scored, lambda e: (e.name, e.group.tasks)).items()
        for difference in _between_groups(rivals)
    ]
    for difference, where in split(unalike, lambda pair: pair[1]).items():
        names = ", ".join(dict.fromkeys(name for name, _ in where))
        said.append(f"In {names}, groups differ in {difference}.")
    for (label, _), row in split(scored, lambda e: (e.group.label, e.group.tasks)).items():
        said += [f"The evaluations of {label} differ in {what}." for what in _between_names(row)]
    for name, column in split(scored, lambda entry: entry.name).items():
        doubts = [
            (e.group.label, remark(result))
            for remark in (_doubt, _control)
            for e in column
            for _, result in e.seeds
        ]
        for doubt, where in split(doubts, lambda pair: pair[1]).items():
            if doubt:
                said.append(f"Evaluation {name} {doubt}: {_some([label for label, _ in where])}.")
    return list(dict.fromkeys(said))


def mixed(entry: Entry) -> bool:
    """Whether the entry averages seeds that were not evaluated alike."""
    return bool(_between_seeds(entry))


def unlike(rivals: Sequence[Entry]) -> bool:
    """Whether groups on the same tasks were not evaluated alike."""
    families = split((entry for entry in rivals if entry.seeds), lambda entry: entry.group.tasks)
    return any(map(_between_groups, families.values()))


def uneven(row: Sequence[Entry]) -> bool:
    """Whether one group's evaluations adapted on different amounts of experience."""
    return bool(_between_names(row))


def budget(entry: Entry) -> str:
    """Return in words what the entry's seeds adapted on."""
    return " or ".join(dict.fromkeys(_budget(result, entry.step) for _, result in entry.seeds))


def _doubt(result: FewShotResult) -> str:
    """Return why the tasks may not be new, unless training's were asked for."""
    if not result.has_tasks or (result.conditions or {}).get("split") == "train":
        return ""
    if result.repeated:
        return "has tasks that came up in training"
    if result.held_out:
        return ""
    if result.checked is False:
        return "was not compared with the training tasks"
    return "draws its tasks as training did, with none held out"


def _control(result: FewShotResult) -> str:
    wrong = (result.conditions or {}).get("wrong_task")
    return "is a control, which adapts to the wrong task" if wrong else ""


def _budget(result: FewShotResult, step: int) -> str:
    return f"{counted(step, 'step')} of {counted(result.episodes, 'episode')}" if step else "none"


def _about_seeds(entry: Entry, measures: Sequence[str]) -> Iterator[str]:
    subject = f"Evaluation {entry.name} of {entry.group.label}"
    records = entry.group.records
    if lacking := [record.name for record in records if entry.name not in record.evaluations]:
        share = f"{len(lacking)} of {counted(len(records), 'seed')}"
        yield f"{subject} is missing for {share}: {_some(lacking)}."
    for measure in measures:
        lacking = [record.name for record, result in entry.seeds if measure not in curves(result)]
        if 0 < len(lacking) < len(entry.seeds):
            yield f"{subject} has no {measure} in {_some(lacking)}."
    for difference in _between_seeds(entry):
        yield f"{subject} averages seeds that differ in {difference}."
    if longer := [rec.name for rec, result in entry.seeds if len(result.returns) > entry.step + 1]:
        shortest = min(len(result.returns) for _, result in entry.seeds)
        if shortest == entry.step + 1:
            yield (
                f"{subject} is read at step {entry.step}, the last that all its seeds reach. "
                f"These go further: {_some(longer)}."
            )
    outdated = [
        f"{record.name} (at iteration {then} of {record.metrics[-1]['iteration']:.0f})"
        for record, result in entry.seeds
        if (result.conditions or {}).get("checkpoint") in _LAST_CHECKPOINT
        and (then := result.run.get("iteration")) is not None
        and record.metrics
        and then < record.metrics[-1]["iteration"]
    ]
    outdated += [
        f"{record.name} (its best was then iteration {result.run['iteration']})"
        for record, result in entry.seeds
        if (result.conditions or {}).get("checkpoint") == BEST
        and (scored := [line for line in record.metrics if line.get(SCORE) is not None])
        and max(scored, key=lambda line: line[SCORE])["iteration"] > result.run["iteration"]
    ]
    if outdated:
        yield f"{subject} was made before training ended: {_some(outdated)}."


def _between_seeds(entry: Entry) -> list[str]:
    # The rate schedule is part of a method, so only seeds must agree in it.
    rates = ("rate_decay", "rate_floor")
    return _differences(
        [
            (record.name, _facts(result, entry.step) | {key: result.run.get(key) for key in rates})
            for record, result in entry.seeds
        ]
    )


def _between_groups(rivals: Sequence[Entry]) -> list[str]:
    if len(rivals) == 1:
        return []
    return _differences(
        [(e.group.label, _facts(result, e.step)) for e in rivals for _, result in e.seeds]
    )


def _between_names(row: Sequence[Entry]) -> list[str]:
    return _differences([(e.name, {"adaptation": budget(e)}) for e in row if e.seeds])


def _facts(result: FewShotResult, step: int) -> Facts:
    """Return, by dotted name, what has to agree for two results to be alike."""
    facts: Facts = {"adaptation": _budget(result, step)}
    if result.conditions is None:
        return facts | {_RECORDED: "not recorded"}
    in_budget = {"episodes": result.episodes, "steps": len(result.returns) - 1}
    conditions = {
        key: value
        for key, value in result.conditions.items()
        if key not in in_budget or value != in_budget[key]
    }
    return dict(_flat(conditions)) | facts | {_RECORDED: "recorded"}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _differences(holders: Sequence[tuple[str, Facts]]) -> list[str]:
    """Return, for each fact that is not the same for all, its values and who has each."""
    found = []
    recorded = [holder for holder in holders if holder[1].get(_RECORDED) != "not recorded"]
    for key in dict.fromkeys(key for _, facts in holders for key in facts):
        values: list[Any] = []
        names: list[list[str]] = []
        for name, facts in holders if key in ("adaptation", _RECORDED) else recorded:
            if facts.get(key) not in values:
                values.append(facts.get(key))
                names.append([])
            names[values.index(facts.get(key))].append(name)
        if len(values) > 1:
            parts = (f"{_spelled(v)} ({_some(n)})" for v, n in zip(values, names, strict=True))
            found.append(f"{key}: {'; '.join(parts)}")
    return found


def _spelled(value: Any) -> str:
    if value is None:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _some(names: Sequence[str]) -> str:
    names = [f'"{name}"' if "," in name else name for name in dict.fromkeys(names)]
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more
