"""However a run with workers ends, it says why, keeps its checkpoint, and leaves no process."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import psutil
import pytest

import metarl
from metarl import RunError, UsageError
from metarl.api import workers
from metarl.config import references
from metarl.run.checkpoint import Checkpoint
from workers import trials
from workers.trials import SIMULATORS, SMALL, WALK, gone, wait_until

TROUBLED = f"{SIMULATORS}:Troubled"
QUICK = SMALL | {"eval.final": False, "checkpoint.every": 1}


def saved(run):
    return Checkpoint.load(run / "checkpoint.pt").iteration


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("exit", r"Worker 1 of 1 exited with status 3\. That is 2 losses in a row"),
        ("raise", r"step raised OSError: the licence server is down \(.*simulators.py, line \d+\)"),
        ("hang", r"did not answer within 0.5 seconds.*--worker.timeout"),
    ],
)
def test_a_failing_worker_ends_the_run_with_the_cause(trouble, words, tmp_path, monkeypatch):
    switch, run, me = tmp_path / "switch", tmp_path / "run", psutil.Process()
    earlier, started, save = set(me.children(recursive=True)), set(), Checkpoint.save
    held = me.num_fds(), threading.active_count()

    def save_and_sabotage(checkpoint, path):
        save(checkpoint, path)
        if checkpoint.iteration == 2:
            started.update(set(me.children(recursive=True)) - earlier)
            switch.write_text(trouble)
            if trouble == "hang":  # only now, so that a busy machine does not pass for a hung one
                pools[0].timeout /= 400

    def open_and_note(*arguments):
        pools.append(open_pool(*arguments))
        return pools[0]

    pools, open_pool = [], workers.open_pool
    monkeypatch.setattr(workers, "open_pool", open_and_note)
    monkeypatch.setattr(Checkpoint, "save", save_and_sabotage)
    options = {"workers": 1, "worker.retries": 1, "worker.timeout": 200}
    source = partial(references.load(TROUBLED), switch)
    with pytest.raises(RunError, match=words):
        metarl.train("maml-vpg", source, out=run, progress=False, **QUICK | options)
    assert len(started) == 3  # the worker, its guard, and the environment's child
    wait_until(partial(gone, started))
    assert set(me.children(recursive=True)) <= earlier
    assert (me.num_fds(), threading.active_count()) <= held
    assert saved(run) == 2
    assert len(metarl.resume(run, 3, workers=0, progress=False).metrics) == 3


@contextmanager
def training(folder):
    """Yield a command that has done an iteration on a worker, and the processes below it."""
    command = [sys.executable, "-m", "metarl", "train", "maml-vpg", TROUBLED, "--out", "run"]
    command += ["--workers", "1", "--iterations", "100000", "--checkpoint.every", "100000"]
    command += ["--batch.tasks", "2", "--batch.episodes", "2", "--policy.tuned", "false"]
    options = {"cwd": folder, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    log = folder / "run" / "metrics.jsonl"
    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or (log.exists() and log.read_text()))
            assert process.poll() is None, process.stderr.read()
            below = psutil.Process(process.pid).children(recursive=True)
            assert len(below) == 3
            yield process, below
            wait_until(partial(gone, below))
        finally:
            process.kill()


def hang(folder):
    (folder / "switch").write_text("hang")
    wait_until((folder / "switch.hung").exists)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("number", "workers_too"),
    [
        (signal.SIGINT, False),
        pytest.param(signal.SIGTERM, True, marks=pytest.mark.exhaustive),
        pytest.param(signal.SIGTERM, False, marks=pytest.mark.exhaustive),
    ],
)
def test_a_signal_to_the_whole_group_still_saves(number, workers_too, tmp_path):
    """A scheduler signals every process of the job, whatever its group."""
    with training(tmp_path) as (process, below):
        os.killpg(process.pid, number)
        for other in below if workers_too else ():
            other.send_signal(number)
        _, said = process.communicate(timeout=240)
    assert process.returncode == 128 + number
    assert "Traceback" not in said
    assert saved(tmp_path / "run") == len(metarl.load(tmp_path / "run").metrics) > 0


@pytest.mark.exhaustive
def test_killing_the_run_ends_even_a_hung_worker(tmp_path):
    with training(tmp_path) as (process, _):
        hang(tmp_path)
        process.kill()
    assert saved(tmp_path / "run") == 0


@pytest.mark.exhaustive
def test_a_second_ctrl_c_does_not_wait_for_a_hung_worker(tmp_path):
    with training(tmp_path) as (process, _):
        hang(tmp_path)
        os.killpg(process.pid, signal.SIGINT)
        next(line for line in process.stderr if "Ctrl-C again" in line)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(240) == 130


class Unsendable(references.load(WALK)):
    def sample_tasks(self, count):
        return [threading.Lock()] * count

    def set_task(self, task):
        self.goal = 0.0


@pytest.mark.parametrize(
    ("algorithm", "options", "words"),
    [
        ("sac", {"workers": 2}, "after every step"),
        ("maml-trpo", {"worker.update": True}, "Add --workers"),
        ("ppo", {"workers": 2, "worker.update": True}, "--worker.update false"),
        ("reptile", {"workers": 2, "worker.update": True}, "--worker.update false"),
        ("rl2", {"workers": 2, "worker.update": True}, "--worker.update false"),
        (
            "maml-trpo",
            {"workers": 2, "worker.update": True, "preprocess.normalize_rewards": True},
            "--preprocess.normalize-rewards false",
        ),
        ("maml-trpo", {"workers": -1}, "at least 0"),
        ("maml-trpo", {"workers": 10**9}, "do not fit"),
        ("maml-trpo", {"workers": 1, "tasks": Unsendable}, "cannot be sent to workers"),
    ],
)
def test_what_workers_cannot_do_is_refused_before_any_work(algorithm, options, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        metarl.train(algorithm, out=tmp_path / "run", **{"tasks": WALK} | options)
    assert not (tmp_path / "run").exists()


def test_a_worker_starts_no_workers_of_its_own(monkeypatch):
    monkeypatch.setenv("METARL_WORKER", "1")
    with pytest.raises(UsageError, match="__main__"), trials.job(workers=1):
        pass
