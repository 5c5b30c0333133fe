"""Runs, sweeps and demonstrations that earlier versions wrote still open. Never regenerate one."""

import shutil
from pathlib import Path

import pytest

import metarl
import small_runs
from metarl.api.runs import opened
from metarl.methods.registry import METHODS
from metarl.methods.resolve import method_of, resolve

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = sorted(FIXTURES.glob("format-*/*/"))


def kind_of_learner(settings):
    """What decides the content of a checkpoint: the builder, and the class that it builds."""
    with opened(settings, settings.tasks) as job:
        return type(method_of(settings)).build.__qualname__, type(job.learner).__name__


def test_each_kind_of_learner_has_a_stored_run():
    stored = {kind_of_learner(metarl.load(folder).settings) for folder in FOLDERS}
    small = {"replay.capacity": 100, "policy.hidden": [4]}
    kinds = {name: kind_of_learner(resolve(name, "navigation", None, small)) for name in METHODS}
    assert [name for name, kind in kinds.items() if kind not in stored] == []


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_gives_its_returns_again_and_resumes(stored, tmp_path):
    run = metarl.load(shutil.copytree(stored, tmp_path / "run"))
    before = run.metrics
    assert metarl.evaluate(run).returns[0] == pytest.approx(run.evaluation.returns[0], rel=1e-3)
    after = metarl.resume(run, len(before) + 1, progress=False).metrics
    assert after[:-1] == before
    assert after[-1]["env_steps"] > before[-1]["env_steps"]


def test_a_stored_sweep_is_finished_and_can_be_drawn(tmp_path):
    folder = shutil.copytree(FIXTURES / "sweep-1", tmp_path / "sweep")
    before = metarl.load(folder / "rates/slow/seed-0").metrics
    ended = metarl.sweep(folder / "rates.toml", out=folder / "rates", jobs=0, progress=False)
    assert {name: run.metrics for name, run in ended.runs.items()} == {"slow/seed-0": before}
    assert "slow" in str(metarl.plot(ended))


def test_stored_demonstrations_guide_a_run(tmp_path):
    file = {"gmps.experts": [FIXTURES / "demonstrations-1.npz"], "gmps.relabel": False}
    line = small_runs.train("gmps", tmp_path / "run", changes=file).metrics[0]
    assert line["imitation/after"] < line["imitation/before"]
