"""Store a study's finished runs in `metarl/results/`, for the manual and for `plot --shipped`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from metarl import FewShotResult, Run, UsageError
from metarl.config.options import flatten, options
from metarl.methods.networks import encoder_options
from metarl.methods.schema import Settings, essentials
from metarl.run.result import Estimate
from metarl.run.studies import Evaluation, Row, StoredRun, StoredStudy, path_of

POINTS = 40
"""Of a learning curve, at most, unless only some iterations have an evaluation."""
CURVES = ("return/", "success/")


def record(
    study: StoredStudy,
    labels: Sequence[str],
    runs: Sequence[Run],
    extra: Callable[[Run], Any] | None = None,
) -> None:
    """Add `runs` to the file of `study`, whose rows are to be in the order of `labels`.

    A stored seed stays, unless it is among `runs` or its row's settings have changed.
    """
    earlier = StoredStudy.read(study.name).rows if path_of(study.name).exists() else []
    rows = {row.label: row for row in earlier}
    for run in runs:
        label, settings = str(run.settings.label), bearing(run.settings)
        same = label in rows and not changed(rows[label].settings, settings)
        seeds = {old.seed: old for old in rows[label].runs} if same else {}
        seeds[run.settings.seed] = _stored(run, extra(run) if extra else None)
        rows[label] = Row(label=label, settings=settings, runs=[seeds[s] for s in sorted(seeds)])
    study.model_copy(update={"rows": [rows[label] for label in labels if label in rows]}).write()


def bearing(settings: Settings) -> dict[str, Any]:
    """Return the settings that bear on a row's results, as JSON's types."""
    found = essentials(flatten(settings.model_dump(mode="json")))
    if (encoder := settings.policy.encoder) not in ("auto", "none"):
        found |= encoder_options(encoder, settings)  # a run fills in their defaults as it starts
    return {name: value for name, value in found.items() if name != "seed"}


def changed(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Name the settings that now have another value. An option added since had its default."""
    defaults = {name: option.default for name, option in options(Settings).items()}
    if now.get("policy.encoder") == "auto":  # a run stores what that came to on its family
        now = {**now, "policy.encoder": stored.get("policy.encoder")}
    return [n for n in {**stored, **now} if now.get(n) != stored.get(n, defaults.get(n))]


def _stored(run: Run, extra: Any) -> StoredRun:
    commits = [stage["git"] for stage in run.provenance.get("stages", [])]
    if not commits or any(not x or x["dirty"] or x != commits[0] for x in commits):
        raise UsageError(
            f"{run.path} did not train at one commit with no edits, so nobody could repeat it. "
            "Commit, delete it, and train it again from inside the repository."
        )
    log = run.metrics
    return StoredRun(
        seed=run.settings.seed,
        commit=commits[0]["commit"][:12],
        env_steps=int(log[-1]["env_steps"]) if log else 0,
        minutes=round(sum(line["time/iteration"] for line in log) / 60, 2),
        curves=_curves(log, run.settings.eval.every),
        evaluations={name: _evaluation(result) for name, result in run.evaluations.items()},
        extra=extra,
    )


def _curves(log: Sequence[Mapping[str, float]], eval_every: int) -> dict[str, list[float | None]]:
    if not log:
        return {}
    kept = (*CURVES, "eval/return/") if eval_every else CURVES
    names = dict.fromkeys(name for line in log for name in line if name.startswith(kept))
    series = {name: np.array([x.get(name) for x in log], float) for name in ("env_steps", *names)}
    series["minutes"] = np.cumsum([line["time/iteration"] for line in log]) / 60

    def mean(stretch: np.ndarray) -> float | None:
        logged = stretch[np.isfinite(stretch)]
        return float(f"{logged.mean():.4g}") if logged.size else None

    # Averaging would move a lone evaluation to the middle of its stretch.
    stretches = len(log) if eval_every > 1 else min(POINTS, len(log))
    return {name: list(map(mean, np.array_split(x, stretches))) for name, x in series.items()}


def _evaluation(result: FewShotResult) -> Evaluation:
    success = {} if result.success is None else {"success": result.success}
    means = {"return": result.returns, **success, **result.mean_measures()}
    total = result.total
    return Evaluation(
        tasks=result.tasks,
        episodes=result.episodes,
        held_out=result.held_out,
        conditions=result.conditions or {},
        means={name: _rounded(values) for name, values in means.items()},
        margin=_rounded(np.subtract(result.high, result.returns).tolist()),
        gain_margin=_rounded([gain.high - gain.mean for gain in result.gain]),
        total=total and Estimate(*_rounded(total)),
    )


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(value, 4) for value in values]
