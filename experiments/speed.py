"""The speed tables of docs/performance.md. Use a quiet machine.

    python experiments/speed.py                  against the baselines
    python experiments/speed.py --table growth   at ten times the size
    python experiments/speed.py --only gru sac   some rows

Both sides of a row run back to back, each in a new process, and its first iteration is left out.
A row whose baseline is missing says what to install.
"""

import argparse
import importlib.util
import io
import json
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmark import baseline, measure, ours

HERE = Path(__file__).resolve().parent
RELEASE = "7bbabf9"


class Pair(NamedTuple):
    """The seconds of an iteration on both sides, and our peak memory if it was measured."""

    ours: float
    other: float
    peak_mib: float | None = None


class Row(NamedTuple):
    label: str
    run: Callable[[], Pair]
    unit: str = "x as fast"
    needs: tuple[str, ...] = ()
    """Packages from the extras `mujoco` and `benchmark`."""
    work: int = 0
    """If not 0, the figure is our time over the other's, for this many times its work."""


class MissingError(Exception):
    """A baseline that cannot be run here."""


def script(name: str, arguments: str) -> list[str]:
    return [sys.executable, str(HERE / name), *arguments.split()]


def against(arguments: str, iterations: int, name: str, others: str) -> Pair:
    own, other = ours(arguments.split(), iterations), baseline(shlex.join(script(name, others)))
    return Pair(
        own["seconds_per_iteration"], other["baseline_seconds_per_iteration"], own["peak_mib"]
    )


def with_flags(arguments: str, flags: str, iterations: int = 4) -> Pair:
    """Time a run with `flags`, and the same run without."""
    own = ours(f"{arguments} {flags}".split(), iterations)
    usual = ours(arguments.split(), 2 * iterations)
    return Pair(own["seconds_per_iteration"], usual["seconds_per_iteration"], own["peak_mib"])


def against_the_simulator(tasks: str) -> Pair:
    found = json.loads(measure(script("simulator_alone.py", tasks))[0].splitlines()[-1])
    return Pair(found["seconds_per_iteration"], found["simulator_seconds"])


def against_the_release(arguments: str, iterations: int) -> Pair:
    """Both sides train from the settings file that the release writes."""
    command = ["git", "archive", RELEASE, "metarl", "envs"]
    if (archive := subprocess.run(command, cwd=HERE.parent, capture_output=True)).returncode:
        raise MissingError("needs a clone with the project's history")
    with tempfile.TemporaryDirectory() as folder:
        tree, run = Path(folder, "release"), Path(folder, "run")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
        untrained = [*arguments.split(), "--iterations", "0", "--eval.final", "false"]
        measure([sys.executable, "-m", "metarl", "train", *untrained, "--out", str(run)], tree)
        settings = ["--config", str(run / "config.toml")]
        own, old = ours(settings, iterations), ours(settings, iterations, tree)
    return Pair(own["seconds_per_iteration"], old["seconds_per_iteration"], own["peak_mib"])


NAVIGATION, EXACT = "maml-trpo navigation", "--outer.curvature-fraction 1"
GRU = "--policy.memory 64"
SAC = (
    "sac HalfCheetah-v5 --policy.hidden 256 256 --off-policy.critic-hidden 256 256 --replay.batch "
    "256 --preprocess.normalize-observations false --batch.segment 200 --replay.warmup 200"
)
PPO = (
    "ppo HalfCheetah-v5 --batch.envs 1 --batch.segment 2048 --outer.minibatches 32 --baseline.joint"
)
SHORT_SAC = "sac HalfCheetah-v5 --segment 200 --iterations 5"


def against_the_yardstick(flags: str, iterations: int) -> Callable[[], Pair]:
    return partial(against, f"{NAVIGATION} {flags}", iterations, "yardstick.py", "navigation 3")


def tenfold(label: str, arguments: str, flags: str) -> Row:
    return Row(label, partial(with_flags, arguments, flags, 3), "x the time per step", work=10)


TABLES = {
    "baselines": {
        "sampled": Row("Navigation against the yardstick", against_the_yardstick("", 12)),
        "exact": Row("The same, exact curvature", against_the_yardstick(EXACT, 5)),
        "plain": Row(
            "The same, exact, on plain autograd",
            against_the_yardstick(f"{EXACT} --policy.tuned false", 4),
        ),
        "cheetah": Row(
            "Cheetah direction against its simulator alone",
            partial(against_the_simulator, "cheetah-direction"),
            "x the time",
            ("mujoco",),
            work=1,
        ),
        "gru": Row(
            "MAML-TRPO with a GRU of 64 against the MLP",
            partial(with_flags, NAVIGATION, GRU),
            "x the time",
            work=1,
        ),
        "rl2": Row(
            f"RL2 on navigation against `{RELEASE}`",
            partial(against_the_release, "rl2 navigation", 6),
        ),
        "pearl": Row(
            f"PEARL on navigation against `{RELEASE}`",
            partial(against_the_release, "pearl navigation", 3),
        ),
        "sac": Row(
            "SAC against SBX",
            partial(against, SAC, 7, "sb3.py", f"{SHORT_SAC} --library sbx"),
            needs=("mujoco", "sbx"),
        ),
        "ppo": Row(
            "PPO against Stable-Baselines3, one environment",
            partial(against, PPO, 6, "sb3.py", "ppo HalfCheetah-v5 --iterations 4"),
            needs=("mujoco", "stable_baselines3"),
        ),
    },
    "growth": {
        "tasks": tenfold("MAML-TRPO, 200 tasks", NAVIGATION, "--batch.tasks 200"),
        "episodes": tenfold("MAML-TRPO, 200 episodes", NAVIGATION, "--batch.episodes 200"),
        "gru": tenfold(
            "MAML-TRPO with a GRU, 200 tasks", f"{NAVIGATION} {GRU}", "--batch.tasks 200"
        ),
        "trials": tenfold("RL2, 640 trials", "rl2 navigation", "--batch.tasks 640"),
        "length": tenfold("RL2, trials of 20 episodes", "rl2 navigation", "--batch.episodes 20"),
        "varibad": tenfold(
            "VariBAD, trials of 40 episodes", "varibad gridworld", "--batch.episodes 40"
        ),
        "recurrent": tenfold(
            "Recurrent TD3, trials of 20 episodes",
            "recurrent-td3 semi-circle --replay.warmup 0 --replay.updates 20",
            "--batch.episodes 20",
        ),
        "pearl": tenfold(
            "PEARL, 320 transitions of each task",
            "pearl navigation --batch.tasks 16 --replay.updates 200",
            "--replay.batch 320",
        ),
    },
}


def line(row: Row, pairs: int) -> str:
    """Measure a row, and return it as Markdown."""
    try:
        if missing := [name for name in row.needs if importlib.util.find_spec(name) is None]:
            raise MissingError(f'needs {missing[0]}: pip install ".[mujoco,benchmark]"')
        found = [row.run() for _ in range(pairs)]
    except MissingError as error:
        return f"| {row.label} | | Not run, as it {error} | | |"
    ratios = [p.ours / p.other / row.work if row.work else p.other / p.ours for p in found]
    peaks = [p.peak_mib for p in found if p.peak_mib]
    cells = [
        row.label,
        f"{median(p.ours for p in found):.2f}, {median(p.other for p in found):.2f}",
        f"{median(ratios):.2f}{row.unit}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{max(peaks):.0f}" if peaks else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--table", choices=TABLES, default="baselines")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="run only these rows")
    parser.add_argument("--pairs", type=int, default=3, help="how often to run both sides")
    args = parser.parse_args()
    rows = TABLES[args.table]
    if args.pairs < 1:
        parser.error("use at least 1 pair")
    if unknown := set(args.only or ()) - rows.keys():
        parser.error(f"there is no row {min(unknown)}. Choose from {', '.join(rows)}")
    print("| | Seconds, ours and the other's | Median | Range | Our peak MiB |")
    print("|---" * 5 + "|")
    for name in args.only or rows:
        print(line(rows[name], args.pairs), flush=True)


if __name__ == "__main__":
    main()
