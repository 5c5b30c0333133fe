import itertools
import os
import pathlib
import resource
from contextlib import nullcontext

import pytest
import torch

from metarl import RunError, UsageError
from metarl.run.checkpoint import FORMAT, Checkpoint


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "checkpoint.pt"
    Checkpoint("maml", "navigation", 3, {"params": torch.arange(10_000.0)}).save(path)
    return path


def test_plain_torch_reads_it_without_executing_anything(path):
    content = torch.load(path, weights_only=True)
    assert content.pop("learner")["params"][7] == 7
    expected = {"format": FORMAT, "algorithm": "maml", "tasks": "navigation", "iteration": 3}
    assert expected.items() <= content.items()


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "one bit of a tensor": lambda path: flip(path, 20_000),
    "another program's": lambda path: torch.save({"weights": torch.ones(3)}, path),
}


def flip(path, index):
    data = bytearray(path.read_bytes())
    data[index] ^= 1
    path.write_bytes(data)


def save(path, iteration):
    Checkpoint("maml", "navigation", iteration, {"params": torch.arange(10_000.0)}).save(path)


def kept(path):
    """Return the iteration in every file of the folder."""
    files = filter(pathlib.Path.is_file, path.parent.iterdir())
    return {p.name: torch.load(p, weights_only=True)["iteration"] for p in files}


def test_the_last_two_are_kept(path, caplog):
    save(path, 4)
    save(path, 5)
    assert kept(path) == {"checkpoint.pt": 5, "checkpoint.previous.pt": 4}
    assert (Checkpoint.load(path).iteration, caplog.text) == (5, "")


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_the_only_one_is_refused(path, damage):
    DAMAGE[damage](path)
    with pytest.raises(UsageError, match="is missing" if damage == "missing" else "is damaged"):
        Checkpoint.load(path)


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_previous_one_stands_in_and_is_not_replaced_by_the_damaged(path, damage, caplog):
    save(path, 4)
    DAMAGE[damage](path)
    assert Checkpoint.load(path).iteration == 3
    assert "Using checkpoint.previous.pt, from iteration 3" in caplog.text
    save(path, 5)
    assert kept(path) == {"checkpoint.pt": 5, "checkpoint.previous.pt": 3}


def test_a_newer_format_is_refused_and_not_passed_over(path):
    save(path, 4)
    torch.save({"format": FORMAT + 1}, path)
    with pytest.raises(UsageError, match=f"has format {FORMAT + 1}"):
        Checkpoint.load(path)


def test_code_in_a_checkpoint_does_not_run(path, tmp_path):
    class WritesAFile:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    for file in (path, tmp_path / "checkpoint.previous.pt"):
        content = {"format": FORMAT, "algorithm": "maml", "tasks": "navigation", "iteration": 3}
        torch.save(content | {"learner": WritesAFile()}, file)
    with pytest.raises(UsageError, match="not a metarl checkpoint"):
        Checkpoint.load(path)
    save(path, 4)
    assert not (tmp_path / "ran").exists()
    torch.load(file, weights_only=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("room", [0, 100, 20_000, 40_500])
def test_a_write_that_fails_leaves_both(path, room):
    save(path, 4)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Cannot write \S+checkpoint.pt: File too large"):
            save(path, 5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert kept(path) == {"checkpoint.pt": 4, "checkpoint.previous.pt": 3}


@pytest.mark.parametrize(("code", "waits"), [(32, True), (5, True), (None, False)])
def test_a_save_waits_for_a_reader_where_windows_demands_it(path, monkeypatch, code, waits):
    error, replace, calls = PermissionError(13, "in use"), os.replace, itertools.count()
    error.winerror = code

    def busy_at_first(source, target):
        if next(calls) in (0, 1, 3):  # while the old one is moved, then the new one
            raise error
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy_at_first)
    with nullcontext() if waits else pytest.raises(RunError, match="in use"):
        Checkpoint("maml", "navigation", 4, {}).save(path)
    assert Checkpoint.load(path).iteration == (4 if waits else 3)
