"""The experiment scripts run, in their quick mode, and the benchmark reports a ratio."""

import importlib
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "experiments"
DECLARATIONS = sorted(p.stem for p in SCRIPTS.glob("*.py") if "STUDIES = " in p.read_text())


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


@pytest.mark.parametrize("name", DECLARATIONS)
def test_each_study_prints_a_row_for_each_arm(script, name, tmp_path, monkeypatch, capsys):
    pytest.importorskip("mujoco")
    studies = runpy.run_path(SCRIPTS / f"{name}.py")["STUDIES"]
    for title, study in studies.items():
        arguments = [name, title, "--quick", "--seeds", "7", "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", arguments)
        script("study").main(None, studies)
        printed = capsys.readouterr().out
        assert all(f"| {arm.label} | " in printed for arm in study.arms)


def test_the_tables_give_student_intervals_and_interpolate(script):
    study = script("study")
    results = [study.Result([0.0, n], 10, 60.0, {0: 0.0, 10: n}) for n in (1.0, 2.0, 3.0)]
    assert "| 2.00 ± 2.48 | 1.00, 2.00, 3.00 |" in study.table({"a": results}, [0, 1, 2])
    assert study.curves({"a": results}, [5, 20]).endswith("| a | 1.00 ± 1.24 |  |")


def test_the_benchmark_divides_the_baseline_s_time_by_ours():
    baseline = shlex.join([sys.executable, "-c", """print('{"seconds_per_iteration": 1000}')"""])
    command = [sys.executable, SCRIPTS / "benchmark.py", "maml-trpo", "navigation", "--pairs", "1"]
    command += ["--iterations", "2", "--batch.tasks", "2", "--baseline-command", baseline]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert found["ratio"] * found["seconds_per_iteration"] == pytest.approx(1000, rel=0.1)
    assert found["peak_mib"] > found["baseline_peak_mib"] > 0
