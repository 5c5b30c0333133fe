"""The experiment scripts run, in their quick mode, and the benchmark reports a ratio."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from metarl.methods.resolve import resolve
from metarl.methods.schema import essentials, values
from metarl.run.groups import Group, Record
from metarl.run.result import FewShotResult

SCRIPTS = Path(__file__).parents[2] / "experiments"
DECLARATIONS = sorted(p.stem for p in SCRIPTS.glob("*.py") if "STUDIES = " in p.read_text())
IN_EVERY_RUN = {
    "navigation": "methods",
    "cheetah": "direction-baselines",
}
"""The study that `make test` runs, where that is not the script's first."""


def usual(name, studies):
    return IN_EVERY_RUN.get(name) or next(iter(studies(name)))


@pytest.fixture
def studies(script):
    return lambda name: runpy.run_path(f"{SCRIPTS}/{name}.py")["STUDIES"]


@pytest.fixture
def quick(script, studies, tmp_path, monkeypatch, capsys):
    # Each run's own picture is tested elsewhere, and costs more than its training.
    monkeypatch.setattr("metarl.run.plots.save_adaptation_plot", lambda *_: None)

    def quick(name, title):
        pytest.importorskip("metaworld" if name == "meta_world" else "mujoco")
        arguments = [name, title, "--quick", "--seeds", "7", "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(f"{SCRIPTS}/{name}.py", run_name="__main__")
        printed = capsys.readouterr().out
        assert all(f"| {arm.label} | " in printed for arm in studies(name)[title].arms)
        written = {path.name for path in (tmp_path / name / f"{title}-quick/plots").iterdir()}
        assert written >= {"learning.pdf", "adaptation.png", "table.csv", "table.md"}

    return quick


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", DECLARATIONS)
def test_each_script_runs_a_study(quick, studies, name):
    quick(name, usual(name, studies))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", DECLARATIONS)
def test_each_script_runs_its_other_studies(quick, studies, name):
    for title in studies(name):
        if title != usual(name, studies):
            quick(name, title)


def test_every_arm_is_valid_at_full_size_and_every_family_has_its_baselines(studies):
    rows = {}
    for study in (study for name in DECLARATIONS for study in studies(name).values()):
        assert len({arm.label for arm in study.arms}) == len(study.arms)
        for arm in study.arms:
            rows.setdefault(resolve(None, None, None, arm.layer()).tasks, set()).add(arm.label)
    for name in distribution("metarl-lab").entry_points.select(group="metarl.families").names:
        oracle = set() if name in ("ml10", "ml45", "tabular") else {"oracle"}
        assert rows[name] >= {"maml-trpo", "multi-task", "random", *oracle}, name


@pytest.mark.parametrize("tasks", ["navigation", "bandit"])
def test_baselines_differ_from_maml_only_in_what_defines_them(script, tasks):
    arms = script("study").with_baselines(tasks, settings={"iterations": 30, "eval.episodes": 5})
    maml, *others = (essentials(values(resolve(None, None, None, arm.layer()))) for arm in arms)
    joint = {"algorithm": "maml", "inner.method": "none", "inner.steps": 0, "iterations": 60}
    assert [{k: v for k, v in other.items() if v != maml[k]} for other in others] == [
        joint,
        {"iterations": 0},
        joint | {"oracle": True, "eval.steps": 0, "eval.episodes": 20},
    ]


def test_the_tabular_oracle_plans_ahead(script):
    # State 0 pays 1 for staying, or 0 for moving to state 1, which pays 3 for ever.
    task = np.array([[[1, 1, 0], [0, 0, 1]], [[3, 0, 1], [3, 0, 1]]], float)
    best = script("tabular").best_returns
    assert [best(task[None], steps).item() for steps in (1, 2, 3)] == [1, 3, 6]


def test_the_tables_give_student_intervals_and_interpolate(script):
    def record(seed, n):
        line = {"time/iteration": 30.0}
        log = [line | {"env_steps": x, "eval/return/step_1": y} for x, y in ((0, 0.0), (10, n))]
        means = [0.0, n]
        return Record(
            "", seed, log, FewShotResult(means, means, means, None, [[0.0], [n]], 4, True, True)
        )

    study, groups = script("study"), [Group("a", "t", [record(s, s + 1.0) for s in range(3)])]
    row = "| a | 3 | 10 | 1.0 | 4 | 0.00 ± 0.00 | 2.00 ± 2.48 | 0: 1.00, 1: 2.00, 2: 3.00 |"
    assert study.table(groups).endswith(row)
    assert study.curves(groups, [5, 20]).endswith("| a | 1.00 ± 1.24 |  |")


@pytest.mark.exhaustive
def test_the_benchmark_divides_the_baseline_s_time_by_ours():
    baseline = shlex.join([sys.executable, "-c", """print('{"seconds_per_iteration": 1000}')"""])
    command = [sys.executable, SCRIPTS / "benchmark.py", "maml-trpo", "navigation", "--pairs", "1"]
    command += ["--iterations", "2", "--batch.tasks", "2", "--baseline-command", baseline]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert found["ratio"] * found["seconds_per_iteration"] == pytest.approx(1000, rel=0.1)
    assert found["peak_mib"] > found["baseline_peak_mib"] > 0


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return SimpleNamespace(**runpy.run_path(str(SCRIPTS / "speed.py")))


def test_a_row_of_the_speed_table_has_the_median_ratio_of_its_pairs(speed):
    def line(**row):
        pairs = iter([speed.Pair(2, 8, 100), speed.Pair(1, 9, 300), speed.Pair(4, 4, 200)])
        return speed.line(speed.Row("A", lambda: next(pairs), **row), 3)

    assert line() == "| A | 2.00, 8.00 | 4.00x as fast | 1.00 to 9.00 | 300 |"
    assert "| 0.12x | 0.06 to 0.50 |" in line(unit="x", work=2)
    assert "needs absent_package: pip install" in line(needs=("absent_package",))


@pytest.mark.exhaustive
@pytest.mark.parametrize("row", ["sampled", "cheetah", "rl2"])
def test_the_speed_table_runs(row):
    command = [sys.executable, SCRIPTS / "speed.py", "--only", row, "--pairs", "1"]
    last = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[
        -1
    ]
    assert re.search(r"\| \d+\.\d\dx |project's history", last)


def test_the_file_for_100_pulls_is_that_family_s_preset():
    from_file = values(resolve("rl2", "bandit", SCRIPTS / "bandit-100.toml"))
    assert from_file | {"tasks": "bandit-100-pulls"} == values(resolve("rl2", "bandit-100-pulls"))


def test_time_to_a_result_stops_at_the_first_evaluation_that_reaches_it():
    script = runpy.run_path(str(SCRIPTS / "time_to_result.py"))
    line = script["line"](script["Mark"]("maml-small-batch", "navigation", -1000, 1), 0)
    assert re.fullmatch(r"\| `maml-small-batch` on .* \| -1000 \| 0 \| \d,\d{3} \| [\d.]+ \|", line)
