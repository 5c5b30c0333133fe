import errno
import os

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
    assert content == {"format": FORMAT, "algorithm": "maml", "tasks": "navigation", "iteration": 3}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:20_000] + bytes([data[20_000] ^ 1]) + data[20_001:],
    ],
    ids=["empty", "cut", "one bit of a tensor"],
)
def test_damage_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match="damaged"):
        Checkpoint.load(path)


def test_a_newer_format_is_refused(path):
    torch.save({"format": FORMAT + 1}, path)
    with pytest.raises(UsageError, match=f"has format {FORMAT + 1}"):
        Checkpoint.load(path)


def test_code_in_a_checkpoint_does_not_run(path, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    Checkpoint("maml", "navigation", 3, {"params": MakesAFolder()}).save(path)
    with pytest.raises(UsageError):
        Checkpoint.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_leaves_the_last_checkpoint(path, monkeypatch):
    def save_half(content, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", save_half)
    with pytest.raises(RunError, match="No space left"):
        Checkpoint("maml", "navigation", 4, {}).save(path)
    assert Checkpoint.load(path).iteration == 3
    assert list(path.parent.iterdir()) == [path]
