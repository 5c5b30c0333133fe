"""Recording a study, and drawing it beside a user's runs. The runs' numbers are made up."""

import importlib
import json
from pathlib import Path

import pytest

import metarl
from made_up_runs import result, store
from metarl.cli.main import main
from metarl.run import studies
from metarl.run.studies import StoredStudy

NOISY = {"deterministic": False, "horizon": 100, "env": {}}


def run(path, returns, dirty=False, conditions=NOISY, **settings):
    store(path, {"final": result(*returns, conditions=conditions)}, **settings)
    stage = {"iteration": 0, "tasks": None, "git": {"commit": "c" * 40, "dirty": dirty}}
    record = {"format": 1, "init": None, "stages": [stage | {"files": {}}]}
    (path / "provenance.json").write_text(json.dumps(record))
    return metarl.load(path)


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "FOLDER", tmp_path / "results")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")

    def record(name, *runs, baselines=True):
        empty = StoredStudy(name=name, baselines=baselines, rows=[])
        importlib.import_module("recording").record(empty, ["a", "b"], runs)
        return StoredStudy.read(name)

    return record


@pytest.fixture
def mine(record, tmp_path):
    seeds = [run(tmp_path / f"a{s}", ([0, 2], [3 + s, 5 + s]), label="a", seed=s) for s in (0, 1)]
    record("s/main", *seeds, run(tmp_path / "b", (0, 9), label="b"))
    record("s/other", run(tmp_path / "c", (0, 7), label="a"), baselines=False)
    record("s/far", run(tmp_path / "d", (0, 7), label="a", tasks="corner"))
    return run(tmp_path / "mine", (0, 1), label="mine").path


def test_a_recorded_row_gives_the_table_and_the_curve_of_its_runs(mine, tmp_path):
    def numbers(made, name, label):
        rows = [row for row in made.data[name] if row["group"] == label]
        return [{k: x for k, x in row.items() if k not in ("group", "runs")} for row in rows]

    direct = metarl.plot(tmp_path / "a0", tmp_path / "a1", out=tmp_path / "p", learning="time")
    shipped = metarl.plot(mine, shipped=["a"], learning="time")
    for name in ("table", "learning"):
        assert numbers(shipped, name, "a (metarl)") == numbers(direct, name, "a") != []
    stored = StoredStudy.read("s/main").rows[0].runs[1]
    assert (stored.seed, stored.commit, stored.env_steps) == (1, "c" * 12, 20)
    assert stored.evaluations["final"].margin == [0, 0]


@pytest.mark.parametrize(
    ("names", "labels"),
    [("all", ["a (metarl)", "b (metarl)"]), ("b s/other", ["b (metarl)", "a (s/other)"])],
)
def test_names_choose_rows_on_the_same_tasks(mine, capsys, names, labels):
    assert main(["plot", str(mine), "--shipped", *names.split()]) == 0
    lines = capsys.readouterr().out.split("\n\n")[1].splitlines()[2:]
    assert [line.split(" | ")[0][2:] for line in lines] == ["mine", *labels]


def test_what_has_no_results_is_refused_with_what_has(mine, tmp_path):
    with pytest.raises(metarl.UsageError, match="Choose from a, all, b, s/main, s/other"):
        metarl.plot(mine, shipped=["s/far"])
    assert not (mine / "plots").exists()
    with pytest.raises(metarl.UsageError, match=r"no results on wind\. It has some on corner, nav"):
        metarl.plot(run(tmp_path / "w", (0, 1), tasks="wind"), shipped=["all"])


def test_other_scoring_gets_a_note(mine, tmp_path):
    quiet = run(tmp_path / "q", (0, 1), label="quiet", conditions=NOISY | {"deterministic": True})
    notes = metarl.plot(mine, quiet, out=tmp_path / "p", shipped=["b"]).notes
    assert [note for note in notes if "differs" in note] == [
        "Group quiet differs in whether scored actions have noise from b (metarl)."
    ]


def test_recording_adds_seeds_and_drops_those_of_other_settings(record, tmp_path):
    def seeds(seed, **settings):
        new = run(tmp_path / f"{seed}", (0, 1), label="a", seed=seed, **settings)
        return [stored.seed for stored in record("s/main", new).rows[0].runs]

    assert [seeds(2), seeds(1), seeds(0, iterations=7)] == [[2], [1, 2], [0]]
    with pytest.raises(metarl.UsageError, match="one commit with no edits"):
        record("s/main", run(tmp_path / "edited", (0, 1), dirty=True, label="a"))


def test_a_long_curve_is_averaged_over_stretches(record, tmp_path):
    long = run(tmp_path / "long", (0, 1), label="a")
    lines = [
        {"iteration": i, "env_steps": 10 * i, "time/iteration": 6, "return/step_1": i % 2}
        for i in range(1, 81)
    ]
    (long.path / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    (stored,) = record("s/main", long).rows[0].runs
    assert stored.curves["env_steps"] == list(range(15, 800, 20))
    assert stored.curves["return/step_1"] == [0.5] * 40
    assert (stored.env_steps, stored.minutes) == (800, 8)


def test_a_new_argument_of_the_environment_counts_as_a_change(record, tmp_path):
    record("s/main", run(tmp_path / "0", (0, 1), label="a"))
    far = run(tmp_path / "1", (0, 1), label="a", seed=1, **{"env.distance": [1, 2]})
    assert [stored.seed for stored in record("s/main", far).rows[0].runs] == [1]


def test_shipped_curves_are_not_smoothed_again_and_a_missing_one_is_named(mine):
    points = metarl.plot(mine, shipped=["b"], smooth=5).data["learning"]
    assert [point["mean"] for point in points] == pytest.approx([1.5, 1.5, 1, 2])
    notes = metarl.plot(mine, shipped=["b"], metric="iteration").notes
    assert "No curve of iteration is stored for b (metarl)." in notes
