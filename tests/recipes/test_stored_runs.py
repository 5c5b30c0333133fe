"""Run folders that earlier versions wrote still open, evaluate and resume. Never regenerate one."""

import shutil
from pathlib import Path

import pytest

import metarl

FOLDERS = sorted(Path(__file__).parents[1].glob("fixtures/format-*/*/"))


def test_each_kind_of_learner_has_a_stored_run():
    assert {folder.name for folder in FOLDERS} >= {"maml-trpo", "ppo", "top", "dnc", "gmps"}


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_gives_its_returns_again_and_resumes(stored, tmp_path):
    run = metarl.load(shutil.copytree(stored, tmp_path / "run"))
    before = run.metrics
    assert metarl.evaluate(run).returns[0] == pytest.approx(run.evaluation.returns[0], rel=1e-3)
    after = metarl.resume(run, len(before) + 1, progress=False).metrics
    assert after[:-1] == before
    assert after[-1]["env_steps"] > before[-1]["env_steps"]
