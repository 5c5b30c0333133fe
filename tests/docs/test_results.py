"""The manual's tables and figures are those of the stored results, which are today's studies'."""

import importlib
import runpy
from pathlib import Path

import pytest
from PIL import Image

from metarl.methods.pairs import cell
from metarl.methods.registry import INNER, OUTER
from metarl.methods.resolve import resolve
from metarl.run import studies
from metarl.run.studies import StoredStudy

ROOT = Path(__file__).parents[2]


@pytest.fixture
def module(monkeypatch):
    for folder in ("docs", "experiments"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


def test_the_generated_pages_are_current(module):
    pages = module("generate").pages()
    assert ROOT / "README.md" in pages
    assert [p.name for p, text in pages.items() if p.read_text("utf-8") != text] == [], "make docs"


def test_the_figures_are_current(module):
    figures = module("figures")
    for name, picture in figures.PICTURES.items():
        with Image.open(figures.IMAGES / f"{name}.png") as image:
            assert image.text.get(figures.KEY) == picture.digest(), "make docs"


@pytest.mark.parametrize("name", studies.names())
def test_a_stored_study_has_the_settings_and_seeds_of_its_script(module, name):
    script, title = name.split("/")
    # By its path, since some scripts share their name with a folder of tests.
    declared = runpy.run_path(str(ROOT / "experiments" / f"{script}.py"))["STUDIES"][title]
    stored = StoredStudy.read(name)
    arms, recording = {arm.label: arm for arm in declared.arms}, module("recording")
    assert stored.baselines == declared.baselines
    for row in stored.rows:
        now = recording.bearing(resolve(None, None, None, arms[row.label].layer()))
        assert recording.changed(row.settings, now) == [], f"Record {row.label} again."
        assert {run.seed for run in row.runs} >= set(declared.seeds), row.label
        for run in row.runs:
            assert set(run.evaluations) == {"final", *arms[row.label].evaluations}


def test_the_pairs_that_warn_are_those_that_did_badly():
    stored = {row.label: row.runs[0] for row in StoredStudy.read("pairs/table").rows}
    valid = [(inner, outer) for inner in INNER for outer in OUTER if cell(inner, outer).valid]
    for inner, outer in valid:
        final = stored.pop(f"{inner} under {outer}").evaluations["final"].means["return"][-1]
        assert cell(inner, outer).poor == (INNER[inner].adapts and final < -20), (inner, outer)
    assert not stored


def test_a_retuned_preset_counts_as_changed(module):
    recording, (row,) = module("recording"), StoredStudy.read("navigation/paper").rows
    other = {"inner.lr": 0.123, "policy.encoder": "cnn"}
    assert set(recording.changed(row.settings, row.settings | other)) == set(other)


def test_no_two_shipped_baselines_on_one_family_share_a_label():
    drawn = [study for study in map(StoredStudy.read, studies.names()) if study.baselines]
    keys = [(row.settings["tasks"], row.label) for study in drawn for row in study.rows]
    assert len(set(keys)) == len(keys) > 0


def test_a_table_has_the_mean_the_interval_and_each_seed(module, capsys):
    tables = module("tables")
    row = tables.row("navigation/paper", "maml-trpo")
    final = row.runs[0].evaluations["final"]
    runs = [
        run.model_copy(
            update={"evaluations": {"final": final.model_copy(update={"means": {"return": [x]}})}}
        )
        for run, x in zip(row.runs, (1.0, 2.0, 3.0), strict=False)
    ]
    named = {"a": row.model_copy(update={"runs": runs})}
    tables.table(named, tables.steps(0), tables.each("Seeds", tables.at(0), 0))
    assert "| a | 2.00 ± 2.48 | 1, 2, 3 |" in capsys.readouterr().out
    with pytest.raises(ValueError, match="No row has a value for Step 1"):
        tables.table(named, tables.steps(1))


def test_episodes_without_noise_are_not_added_up_to_a_trial(module):
    tables = module("tables")
    with pytest.raises(ValueError, match="do not make up one trial"):
        tables.total(tables.row("cheetah/velocity-200", "pearl").runs[0])


def test_a_long_curve_keeps_each_evaluation_at_its_own_steps(module):
    log = [{"env_steps": 10 * n, "time/iteration": 1.0} for n in range(1, 121)]
    log[29]["eval/return/step_1"] = -7.0
    curves = module("recording")._curves(log, eval_every=30)
    assert curves["env_steps"][curves["eval/return/step_1"].index(-7.0)] == 300
