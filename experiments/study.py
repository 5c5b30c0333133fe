"""What the experiment scripts share. A study is a sweep of arms over seeds, and then its plot.

Finished runs are kept and unfinished ones resumed, so a study can be stopped and started again.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metarl import Run, RunError, UsageError, evaluate
from metarl.config.options import Layer, flatten
from metarl.methods.method import parts
from metarl.methods.resolve import method_of, resolve
from metarl.run.groups import Group, Record
from metarl.run.markup import to_markdown
from metarl.run.result import Estimate
from metarl.run.studies import StoredStudy
from metarl.run.tables import summary
from metarl.tools.grouping import group
from metarl.tools.plot import Options, compare
from metarl.tools.sweep import sweep
from recording import record

CURVE = "eval/return/step_1"
QUICK = {
    "batch.tasks": 2,
    "batch.episodes": 2,
    "batch.horizon": 5,
    "policy.hidden": [8],
    "eval.tasks": 2,
}
QUICK_AT_MOST = {"iterations": 2, "eval.steps": 2, "eval.episodes": 2}


@dataclass(frozen=True)
class Arm:
    """One row of a table."""

    label: str
    algorithm: str
    tasks: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    env_steps: int | None = None
    """Train until this many environment steps, instead of for the preset's iterations."""
    evaluations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further evaluations of each run: by name, the arguments of `metarl.evaluate`."""

    def layer(self) -> Layer:
        budget = {"env_steps": self.env_steps} if self.env_steps else {}
        return {**self.settings, **budget, "algorithm": self.algorithm, "tasks": self.tasks}


@dataclass(frozen=True)
class Study:
    arms: Sequence[Arm]
    seeds: Sequence[int] = (0, 1, 2)
    checkpoints: Sequence[int] = ()
    """Environment steps at which to also report the one-step return, from `eval.every`."""
    plot: Options = field(default_factory=Options)
    references: Callable[[bool], str] | None = None
    """From whether the study is quick to a further table, of methods that need no training."""
    step: int = 1
    """The adaptation step whose return is listed for each seed."""
    figure: Callable[[Sequence[Group], Path], None] | None = None
    """From the rows and the study's folder, writes a further figure into its `plots`."""
    extra: Callable[[Run], Any] | None = None
    """From a run to what else is recorded of it, in JSON's types."""
    baselines: bool = True
    """Whether `plot --shipped all` draws its recorded rows."""

    def record(self, name: str, runs: Sequence[Run], references: str) -> None:
        empty = StoredStudy(name=name, baselines=self.baselines, references=references, rows=[])
        record(empty, [arm.label for arm in self.arms], runs, self.extra)


Evaluations = dict[str, dict[str, Any]]

WRONG_TASK: Evaluations = {"wrong-task": {"wrong_task": True}}
TRAINING_TASKS: Evaluations = {"train": {"split": "train"}}
NO_NOISE: Evaluations = {"no-noise": {"deterministic": True}}
NOISE: Evaluations = {"noise": {"deterministic": False}}


def with_baselines(
    tasks: str,
    *others: Arm,
    settings: Layer | None = None,
    multi_task: Layer | None = None,
    random: Layer | None = None,
    oracle: bool = True,
    evaluations: Evaluations | None = None,
) -> list[Arm]:
    """Return MAML-TRPO, `others`, and three baselines with MAML's network, batch and inner step.

    Multi-task and the oracle sample once an iteration, so they get more of them: as many episodes
    in all. The oracle is scored on as many episodes as the others see, and does not adapt.
    `multi_task` and `random` hold what has been tuned for those two. MAML and multi-task get the
    further `evaluations`.
    """
    given = dict(settings or {})
    maml = resolve("maml-trpo", tasks, overrides=given)
    plain = flatten(resolve("maml", tasks, overrides={"inner": "none"}).model_dump())
    joint = given | {k: v for k, v in flatten(maml.model_dump()).items() if v != plain[k]}
    joint |= {"inner.method": "none", "inner.steps": 0}
    joint |= {"iterations": maml.iterations * (maml.inner.steps + 1)}
    seen = {"eval.steps": 0, "eval.episodes": maml.eval.episodes * (maml.eval.steps + 1)}
    return [
        Arm("maml-trpo", "maml-trpo", tasks, given, evaluations=evaluations or {}),
        *others,
        Arm("multi-task", "maml", tasks, joint | (multi_task or {}), evaluations=evaluations or {}),
        Arm("random", "maml-trpo", tasks, given | {"iterations": 0} | (random or {})),
        *([Arm("oracle", "maml", tasks, joint | seen | {"oracle": True})] if oracle else []),
    ]


BY_EPISODES = Options(adaptation="episodes")
"""For studies whose methods adapt on different numbers of episodes."""


def main(script: str, description: str | None, studies: Mapping[str, Study]) -> None:
    """Run the study named on the command line; the first is the default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", nargs="?", choices=list(studies), default=next(iter(studies)))
    parser.add_argument("--seeds", type=int, nargs="+", help="instead of the study's own")
    parser.add_argument("--only", nargs="+", metavar="LABEL", help="run just these rows")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where run folders go")
    parser.add_argument("--jobs", type=int, help="runs at once, each in a process of its own")
    parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster to train on")
    use = parser.add_mutually_exclusive_group()
    use.add_argument("--quick", action="store_true", help="tiny runs that only try the script")
    use.add_argument("--record", action="store_true", help="store the results in metarl/results")
    args = parser.parse_args()

    study = studies[args.study]
    labels = [arm.label for arm in study.arms]
    if unknown := set(args.only or ()) - set(labels):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(labels)}")
    arms = {
        arm.label: _quick(arm.layer()) if args.quick else arm.layer()
        for arm in study.arms
        if arm.label in (args.only or labels)
    }
    out = args.out / Path(script).stem / (f"{args.study}-quick" if args.quick else args.study)
    jobs = 0 if args.jobs is None and not args.ray else args.jobs
    try:
        declared = {"arms": arms, "grid": {"seed": args.seeds or study.seeds}}
        ended = sweep(declared, out=out, jobs=jobs, ray=args.ray)
        references = study.references(args.quick) if study.references else ""
        if ended.runs:
            _evaluate_further(study, list(ended.runs.values()))
            groups = group(ended.runs.values())
            compare(groups, out / "plots", study.plot)
            if study.figure:
                study.figure(groups, out)
            print(table(groups, study.step))
            if study.checkpoints and not args.quick:
                print(f"\n{curves(groups, study.checkpoints)}")
            if args.record:
                name = f"{Path(script).stem}/{args.study}"
                study.record(name, list(ended.runs.values()), references)
    except (UsageError, RunError) as error:
        parser.exit(2 if isinstance(error, UsageError) else 1, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Stopped. The same command continues.\n")
    if references:
        print(f"\n{references}")
    print(f"\nRun folders and plots: {out}")
    if ended.failures:
        parser.exit(1, f"{ended}\n")


def _evaluate_further(study: Study, runs: Sequence[Run]) -> None:
    wanted = {arm.label: arm.evaluations for arm in study.arms}
    for run in runs:
        for name, arguments in wanted[str(run.settings.label)].items():
            found = evaluate(run, name=name, **arguments)  # a stored one may be out of date
            print(f"{run.settings.label}, seed {run.settings.seed}, {name}\n{found}\n")


def table(groups: Sequence[Group], step: int = 1) -> str:
    """Return Markdown: each step's mean over seeds with Student's interval, and every seed."""
    rows = summary(groups, plus_minus)
    for row, found in zip(rows, groups, strict=True):
        row[f"Each seed, at step {step} or the last"] = ", ".join(
            f"{r.seed}: {r.evaluation.returns[: step + 1][-1]:.2f}"
            for r in found.records
            if r.evaluation
        )
    return to_markdown(rows)


def return_after(env_steps: int, record: Record) -> float:
    """Return the one-step return on a line between the nearest two evaluations, or NaN outside."""
    x, y = record.series(CURVE)
    return float(np.interp(env_steps, x, y, left=np.nan, right=np.nan)) if x.size else np.nan


def curves(groups: Sequence[Group], checkpoints: Sequence[int]) -> str:
    """Return Markdown: the one-step return at each checkpoint, between evaluations on a line."""

    def at(steps: int, found: Group) -> str:
        seeds = [return_after(steps, record) for record in found.records]
        return "" if np.isnan(seeds).any() else plus_minus(seeds)

    return to_markdown(
        [{"Env steps": g.label} | {f"{n:,}": at(n, g) for n in checkpoints} for g in groups]
    )


def plus_minus(values: Sequence[float], digits: int = 2) -> str:
    """Return the mean, and half of Student's 95% interval if there are several values."""
    mean, _, high = Estimate.of(values)
    return f"{mean:,.{digits}f}" + (f" ± {high - mean:,.{digits}f}" if len(values) > 1 else "")


def _quick(layer: Layer) -> Layer:
    """Shrink whatever the arm's settings make large."""
    full = resolve(None, None, overrides=layer)
    values = flatten(full.model_dump())
    small: Layer = QUICK | {name: min(values[name], n) for name, n in QUICK_AT_MOST.items()}
    if full.batch.segment:
        del small["batch.tasks"], small["batch.episodes"]
        small["batch.segment"] = 16
    if any(part.replays for part in parts(method_of(full), full)):
        small["replay.updates"] = 2
    if full.outer.method == "dnc":
        small["dnc.starts"] = 100
    if full.outer.method == "imitation":
        experts = [*values["gmps.expert_options"], "iterations=1"]
        small |= {"outer.epochs": 2, "gmps.expert_options": experts}
    return layer | small
