"""What the experiment scripts share: train each arm on each seed, then print one table.

Finished runs are kept and unfinished ones resumed, so a study can be stopped and started again.
"""

import argparse
import json
import math
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import metarl
from metarl.recipes.resolve import resolve

CURVE = "eval/return/step_1"
QUICK = {
    "iterations": 2,
    "batch.tasks": 2,
    "batch.episodes": 2,
    "batch.horizon": 10,
    "policy.hidden": [8],
    "eval.tasks": 2,
    "eval.episodes": 2,
}


@dataclass(frozen=True)
class Arm:
    """One row of a table."""

    label: str
    algorithm: str
    tasks: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    env_steps: int | None = None
    """Train until this many environment steps, instead of for the preset's iterations."""


@dataclass(frozen=True)
class Study:
    arms: Sequence[Arm]
    seeds: Sequence[int] = (0, 1, 2)
    checkpoints: Sequence[int] = ()
    """Environment steps at which to also report the one-step return, from `eval.every`."""


def main(description: str | None, studies: Mapping[str, Study]) -> None:
    """Run the study named on the command line; the first is the default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", nargs="?", choices=list(studies), default=next(iter(studies)))
    parser.add_argument("--seeds", type=int, nargs="+", help="instead of the study's own")
    parser.add_argument("--only", nargs="+", metavar="LABEL", help="run just these rows")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where run folders go")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, on one thread each")
    parser.add_argument("--quick", action="store_true", help="tiny runs that only try the script")
    args = parser.parse_args()

    study = studies[args.study]
    labels = [arm.label for arm in study.arms]
    if unknown := set(args.only or ()) - set(labels):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(labels)}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    arms = [arm for arm in study.arms if arm.label in (args.only or labels)]
    seeds = list(dict.fromkeys(args.seeds or study.seeds))
    out = args.out / (f"{args.study}-quick" if args.quick else args.study)
    if args.quick:
        arms = [_quick(arm) for arm in arms]

    jobs = [(arm, seed, _folder(out, arm, seed)) for arm in arms for seed in seeds]
    try:
        results = iter(_run_all(jobs, args.jobs))
    except (metarl.UsageError, metarl.RunError) as error:
        parser.exit(2 if isinstance(error, metarl.UsageError) else 1, f"{error}\n")
    rows = {arm.label: [next(results) for _ in seeds] for arm in arms}
    print(table(rows, seeds))
    if study.checkpoints and not args.quick:
        print(f"\n{curves(rows, study.checkpoints)}")
    print(f"\nRun folders and plots: {out}")


@dataclass(frozen=True)
class Result:
    returns: Sequence[float]
    env_steps: int
    seconds: float
    curve: Mapping[float, float]
    """The one-step return on test tasks during training, by environment steps."""


def run(arm: Arm, seed: int, folder: Path) -> Result:
    """Train one arm on one seed, and evaluate it on test tasks."""
    if (folder / "config.toml").exists():
        trained = metarl.load(folder)
        if len(trained.metrics) < trained.settings.iterations:
            metarl.resume(folder)
    else:
        settings: dict[str, Any] = {**arm.settings, "eval.final": False} | (
            {"iterations": 1} if arm.env_steps else {}
        )
        trained = metarl.train(arm.algorithm, arm.tasks, out=folder, seed=seed, **settings)
    while arm.env_steps and (left := arm.env_steps - trained.metrics[-1]["env_steps"]) > 0:
        totals = [line["env_steps"] for line in trained.metrics]
        more = math.ceil(0.9 * left / np.diff(totals, prepend=0).max())
        metarl.resume(folder, len(totals) + more)

    metrics = trained.metrics
    stored = folder / f"returns-{len(metrics)}.json"
    if not stored.exists():
        stored.write_text(json.dumps(metarl.evaluate(folder).returns))
    seconds = sum(line["time/iteration"] for line in metrics)
    curve = {line["env_steps"]: line[CURVE] for line in metrics if CURVE in line}
    return Result(json.loads(stored.read_text()), int(metrics[-1]["env_steps"]), seconds, curve)


def table(rows: Mapping[str, Sequence[Result]], seeds: Sequence[int]) -> str:
    """Return Markdown: each step's mean over seeds with its 95% interval, and every seed."""
    steps = min(len(results[0].returns) for results in rows.values())
    shown = min(1, steps - 1)
    header = ["", "Env steps", "Minutes", *(f"Step {k}" for k in range(steps))]
    header.append(f"Step {shown}, seeds {', '.join(map(str, seeds))}")
    lines = []
    for label, results in rows.items():
        returns = np.array([result.returns for result in results])
        lines.append(
            [
                label,
                f"{np.mean([result.env_steps for result in results]):,.0f}",
                f"{np.mean([result.seconds for result in results]) / 60:.1f}",
                *(_interval(returns[:, k].tolist()) for k in range(steps)),
                ", ".join(f"{value:.2f}" for value in returns[:, shown]),
            ]
        )
    return _markdown(header, lines)


def curves(rows: Mapping[str, Sequence[Result]], checkpoints: Sequence[int]) -> str:
    """Return Markdown: the one-step return at each checkpoint, between evaluations on a line."""

    def at(steps: int, results: Sequence[Result]) -> str:
        if not all(r.curve and min(r.curve) <= steps <= max(r.curve) for r in results):
            return ""
        return _interval([np.interp(steps, [*r.curve], [*r.curve.values()]) for r in results])

    lines = [[label, *(at(n, results) for n in checkpoints)] for label, results in rows.items()]
    return _markdown(["Env steps", *(f"{steps:,}" for steps in checkpoints)], lines)


def _markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


def _interval(values: Sequence[float]) -> str:
    if len(values) == 1:
        return f"{values[0]:.2f}"
    return f"{np.mean(values):.2f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2f}"


def _quick(arm: Arm) -> Arm:
    """Shrink whatever the arm's settings make large."""
    full = resolve(arm.algorithm, arm.tasks, overrides=arm.settings)
    small: dict[str, Any] = dict(QUICK)
    if full.batch.segment:
        del small["batch.tasks"], small["batch.episodes"]
        small["batch.segment"] = 16
    if full.off_policy_method:
        small["replay.updates"] = 2
    if full.outer.method == "dnc":
        small["dnc.starts"] = 100
    if full.outer.method == "imitation":
        experts = [*full.gmps.expert_options, "iterations=1"]
        small |= {"outer.epochs": 2, "gmps.expert_options": experts}
    return replace(arm, settings={**arm.settings, **small}, env_steps=arm.env_steps and 200)


def _folder(out: Path, arm: Arm, seed: int) -> Path:
    return out / arm.tasks / arm.label.replace(" ", "-") / f"seed-{seed}"


def _run_all(jobs: Sequence[tuple[Arm, int, Path]], processes: int) -> list[Result]:
    if processes == 1:
        return [run(*job) for job in jobs]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(run, *zip(*jobs, strict=True)))
