"""Named evaluations of runs and sweeps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import metarl
import small_runs
from metarl import UsageError
from metarl.cli.main import main
from metarl.run.task_values import like, plain


def test_listed_tasks_are_scored_in_order_and_stored_under_the_name(pays, train):
    run = train(pays, {"eval.final": True})
    result = metarl.evaluate(run, name="far & wide 0.5", tasks=[5, 2.5, 5])
    assert result.task_values == [5, 2.5, 5]
    assert result.task_returns[0] == [15, 7.5, 15]
    assert result.held_out
    assert run.evaluations == {"final": run.evaluation, "far & wide 0.5": result}


def test_a_listed_task_that_was_trained_on_is_not_held_out(pays, train):
    run = train(pays, train_tasks=2)
    trained = metarl.evaluate(run, split="train").task_values
    assert "1 of the tasks also came up" in metarl.evaluate(run, tasks=[trained[0], 9]).caption


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("family", ["navigation", "bandit", "tabular"])
def test_a_result_s_tasks_give_the_same_result_again(family, train):
    run = train(family, {"eval.final": True})
    again = metarl.evaluate(run, tasks=run.evaluation.task_values)
    assert again.task_returns == run.evaluation.task_returns


class Place(NamedTuple):
    goal: np.ndarray


@dataclass
class Level:
    place: Place
    size: int


def test_a_task_comes_back_in_its_own_types():
    task = Level(Place(np.array([1, 2], np.float32)), 3)
    assert plain(task) == {"place": {"goal": [1, 2]}, "size": 3}
    assert repr(like([task], plain(task), "task")) == repr(task)
    assert like([np.array([1])], [0.5], "task") == [0.5]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("kind", ["pearl", "gmps", "outer-sac"])
def test_a_method_s_fixed_tasks_are_its_training_tasks(kind):
    result = metarl.evaluate(small_runs.train(kind, "run"), split="train", tasks=9)
    assert result.caption.startswith("2 training tasks")


def test_other_training_tasks_come_from_the_training_range(train):
    varied = metarl.vary("Pendulum-v1", arguments={"g": (2, 3)}, test={"g": (8, 9)})
    result = metarl.evaluate(train(varied), split="train")
    assert [int(task["g"]) for task in result.task_values] == [2, 2, 2]
    assert result.caption.endswith("drawn as in training")


def test_another_horizon_or_range_changes_only_the_evaluation(pays, train, caplog):
    run = train(pays, env={"steps": 50})
    returns = [metarl.evaluate(run, tasks=[1], horizon=h).returns[0] for h in (None, 2, 9)]
    assert returns == [5, 2, 9]
    far = metarl.evaluate(train(), env={"distance": (2, 3)})
    assert (np.abs(far.task_values).max(1) >= 2).all()
    assert "checkpoint" not in caplog.text


def test_a_horizon_that_the_environment_would_cut_is_refused(train):
    run = train("Pendulum-v1", {"eval.steps": 0, "batch.segment": 0}, "ppo")
    with pytest.raises(UsageError, match="ends episodes after 200 steps"):
        metarl.evaluate(run, horizon=300)
    longer = metarl.evaluate(run, horizon=210, env={"max_episode_steps": 210}, tasks=1)
    assert longer.conditions["horizon"] == 210


def test_without_noise_a_task_scores_the_same_for_any_seed(train):
    run, goal = train(), [[0.3, 0.4]]
    noisy, still = (
        {metarl.evaluate(run, tasks=goal, seed=s, deterministic=d).returns[0] for s in (1, 2)}
        for d in (False, True)
    )
    assert (len(noisy), len(still)) == (2, 1)


def test_a_name_that_is_used_again_loses_nothing(train):
    run = train()
    first = metarl.evaluate(run, name="test")
    second = metarl.evaluate(run, name="test", seed=1)
    assert run.evaluations == {"test": second}
    assert metarl.FewShotResult.read(run.path / "evaluations/discarded/test-1.json") == first


@pytest.mark.quick_cases(10)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"name": name}, "cannot name") for name in ("../up", "a/b", "", ".a", "a\n", "x" * 81)],
        ({"name": "final"}, "run's own evaluations"),
        ({"split": "validation"}, "must be train or test"),
        ({"tasks": []}, "is empty"),
        ({"tasks": [0.1, 0.2]}, r"tasks\[0\] is 0.1, but the family's look like \["),
        ({"tasks": [[0.1, float("nan")]]}, "family's look like"),
        ({"tasks": [[0, 0]], "split": "train"}, "no split"),
        ({"horizon": 0}, "must be"),
        ({"env": {"distnace": 1}}, "Did you mean distance"),
        ({"checkpoint": "best"}, "has kept no checkpoint best"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(options, message, train):
    run = train(iterations=0)
    with pytest.raises(UsageError, match=message):
        metarl.evaluate(run, **options)
    assert not (run.path / "evaluations").exists()


def test_a_sweep_is_evaluated_whole_and_tabulated(pays, small, cli):
    shared = small | {"algorithm": "maml-vpg", "tasks": pays}
    declared = {"settings": shared, "grid": {"seed": [0, 1], "inner.lr": [0.1, 0.2]}}
    ended = metarl.sweep(declared, out="sweep", jobs=0, progress=False)
    assert metarl.evaluate(ended, name="near", tasks=[1, 3]).keys() == ended.runs.keys()
    Path("far.json").write_text("[10, 30]", encoding="utf-8-sig")
    status, out, _ = cli("evaluate", "sweep", "--name", "far", "--task-list", "far.json", "--json")
    assert (status, [x["returns"][0] for x in json.loads(out).values()]) == (0, [60] * 4)
    made = metarl.plot(ended, evaluation=["near", "far"])
    assert {(row["evaluation"], row["mean"]) for row in made.data["evaluations"]} == {
        ("near", 6),
        ("far", 60),
    }
    assert not made.notes


def test_a_mistake_for_one_run_of_a_sweep_wastes_no_evaluation(pays, train):
    first = train(pays, out="runs/a/0")
    train(out="runs/b/0")
    with pytest.raises(UsageError, match="In b/0: The environment has no argument scale"):
        metarl.evaluate("runs", name="more", env={"scale": 2})
    assert not first.evaluations


def test_a_family_s_only_tasks_are_held_out_under_other_arguments(train):
    run = train("corner", {"env.quadrants": [1, 2]})
    assert not metarl.evaluate(run).held_out
    assert metarl.evaluate(run, env={"quadrants": [3, 4]}).held_out
    assert metarl.evaluate(run, env={"quadrants": 1}, tasks=4).repeated == 4


def test_the_wrong_task_control_is_stored_and_named_as_such(tmp_path, tiny_settings, capsys):
    run = metarl.train(
        "maml-trpo", "navigation", out=tmp_path, **tiny_settings | {"eval.final": True}
    )
    assert main(["evaluate", str(tmp_path), "--wrong-task", "--name", "control"]) == 0
    assert "after adapting to another task" in capsys.readouterr().out
    control, own = run.evaluations["control"], run.evaluation
    assert control.conditions == own.conditions | {"wrong_task": True}
    assert control.returns[0] == own.returns[0]
    assert control.returns[1] != own.returns[1]
    notes = metarl.plot(run, evaluation=["control", "final"]).notes
    assert "Evaluation control is a control, which adapts to the wrong task: maml-trpo." in notes
    with pytest.raises(UsageError, match="With 0 steps"):
        metarl.evaluate(run, wrong_task=True, steps=0)
