import json
import os
import sys

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import metarl
from metarl.run import wandb_tracker


@pytest.fixture(autouse=True)
def fresh_wandb():
    yield
    wandb.teardown()


@pytest.fixture
def train(tiny_settings, tmp_path):
    def train(**settings):
        settings = tiny_settings | {"wandb.project": "tests"} | settings
        return metarl.train("maml", "navigation", out=tmp_path / "run", **settings)

    return train


def starts(run):
    """Return the records of each offline W&B start in a run folder, oldest first."""
    wandb.teardown()
    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime)
    return [list(read_records(file.read_bytes())) for file in files]


def read_records(data):
    """Decode W&B's file: a LevelDB log of 32 KiB blocks, after a header of 7 bytes."""
    position, pending = 7, b""
    while position < len(data):
        if (left := -position % 32768) < 7:
            position += left
        length, kind = (
            int.from_bytes(data[position + 4 : position + 6], "little"),
            data[position + 6],
        )
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def history(records):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
        for items in (record.history.item for record in records)
        if items
    ]


def run_record(records):
    return next(record.run for record in records if record.HasField("run"))


def test_wandb_is_off_unless_asked(train):
    assert not list(train(**{"wandb.project": None}).path.glob("wandb*"))


def test_wandb_gets_settings_metrics_and_the_plot(train):
    run = train(**{"eval.final": True, "wandb.group": "pair"})
    (records,) = starts(run)
    about = run_record(records)
    assert (about.project, about.run_group, about.display_name) == ("tests", "pair", "run")
    config = {item.key: json.loads(item.value_json) for item in about.config.update}
    assert config["batch"]["horizon"] == 5
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "env_steps" for r in records)
    *iterations, final = history(records)
    for sent, line in zip(iterations, run.metrics, strict=True):
        assert {name: sent[name] for name in line} == line
    assert final["eval/return/step_2"] == run.evaluation.returns[2]
    assert final["env_steps"] == run.metrics[-1]["env_steps"]
    (image,) = run.path.glob("wandb/offline-run-*/files/media/images/adaptation*.png")
    assert image.read_bytes() == run.evaluation.plot.read_bytes()


def test_wandb_gets_every_value_after_resuming_from_an_earlier_checkpoint(train):
    run = train(iterations=5)
    at_five = (run.path / "checkpoint.pt").read_bytes()
    metarl.resume(run, 8)
    (run.path / "checkpoint.pt").write_bytes(at_five)
    metarl.resume(run, 10)
    found = starts(run)
    sent = [[line["iteration"] for line in history(records)] for records in found]
    assert sent == [[1, 2, 3, 4, 5], [6, 7, 8], [6, 7, 8, 9, 10]]
    assert len({run_record(records).run_id for records in found}) == 1
    assert [line["iteration"] for line in run.metrics] == list(range(1, 11))


def test_online_wandb_is_asked_to_resume_the_same_run(train, monkeypatch):
    init, calls = wandb.init, []

    def noted(**arguments):
        calls.append((arguments["mode"], arguments["resume"], arguments["id"]))
        return init(**arguments | {"mode": "offline"})

    monkeypatch.setattr(wandb, "init", noted)
    monkeypatch.setattr(wandb, "login", lambda prompt: True)
    run = metarl.resume(train(**{"wandb.mode": "online"}), 3)
    assert calls == 2 * [("online", "allow", (run.path / "wandb-id.txt").read_text())]


@pytest.mark.parametrize("key", [None, "0" * 40], ids=["no login", "no server"])
def test_wandb_falls_back_to_offline_without_asking(train, key, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(wandb_tracker, "CONNECT_SECONDS", 5.0)
    monkeypatch.setattr(
        "wandb.sdk.lib.wbauth.prompt.prompt_and_save_api_key",
        lambda *_, **__: pytest.fail("W&B prompted"),
    )
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    run = train()
    assert "W&B logs offline" in caplog.text
    assert [len(history(records)) for records in starts(run)] == [2]


@pytest.mark.parametrize("target", ["wandb.init", "wandb.Run.log", "wandb.Image"])
def test_wandb_raising_costs_one_warning(train, target, monkeypatch, caplog):
    def broken(*_, **__):
        raise ConnectionError("unplugged")

    monkeypatch.setattr(target, broken)
    run = train(iterations=3, **{"eval.final": target == "wandb.Image"})
    assert len(run.metrics) == 3
    assert caplog.text.count("unplugged") == 1


def test_tensorboard_shows_each_value_once_after_resuming(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(tensorboard=True, **{"wandb.project": None, "eval.final": True})
    at_two = (run.path / "checkpoint.pt").read_bytes()
    metarl.resume(run, 3)
    (run.path / "checkpoint.pt").write_bytes(at_two)
    metarl.resume(run, 4)
    board = events.EventAccumulator(str(run.path / "tensorboard")).Reload()
    shown = board.Scalars("return/step_1")
    assert [point.step for point in shown] == [line["env_steps"] for line in run.metrics]
    assert shown[-1].value == pytest.approx(run.metrics[-1]["return/step_1"])
    assert board.Tags()["images"] == ["adaptation"]


def test_missing_tensorboard_is_refused_before_the_run(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(metarl.UsageError, match="tensorboard extra"):
        train(tensorboard=True)
    assert not (tmp_path / "run").exists()
