import psutil
import pytest

from metarl.cli.main import main

ENVS = """
import os, time
from metarl_envs.navigation import Navigation

class Talks(Navigation):
    def open(self, *shape):
        print("chatter")
        super().open(*shape)

class Hangs(Navigation):
    def step(self, *_):
        time.sleep(1000)

class Crashes(Navigation):
    def step(self, *_):
        os._exit(7)
"""


@pytest.fixture
def check(tmp_path, capfd):
    """A function from a name in `ENVS`, or any arguments, to the status, output and errors."""
    (file := tmp_path / "mes tâches.py").write_text(ENVS, encoding="utf-8")

    def run(*words):
        words = [f"{file}:{word}" if f"class {word}" in ENVS else word for word in words]
        return main(["check", *words]), *capfd.readouterr()

    return run


def test_a_sound_family_exits_with_0_and_its_prints_stay_out_of_the_result(check):
    status, out, err = check("Talks")
    assert status == 0
    assert [line.partition(":")[0] for line in out.splitlines()] == [
        *["ok"] * 4,
        "Found no problem.",
    ]
    assert "chatter" in err


def test_a_fault_exits_with_1(check):
    status, out, _ = check("CartPole-v1")
    assert status == 1
    assert "wrong: It has no tasks" in out
    assert out.endswith("Found 1 problem.\n")


def test_a_crash_is_a_finding(check):
    status, out, _ = check("Crashes")
    assert status == 1
    assert "ended its process" in out


def test_a_hang_is_ended(check):
    before = set(psutil.Process().children())
    status, out, _ = check("Hangs", "--seconds", "2")
    assert status == 1
    assert "did not finish in 2 seconds" in out
    left = set(psutil.Process().children()) - before
    assert [child for child in left if "spawn_main" in " ".join(child.cmdline())] == []


@pytest.mark.parametrize(
    ("words", "hint"),
    [(["navigatoin"], "navigation"), ([], "TASKS"), (["navigation", "--seconds", "0"], "seconds")],
)
def test_a_mistake_in_the_call_exits_with_2(check, words, hint):
    status, out, err = check(*words)
    assert (status, out) == (2, "")
    assert hint.lower() in err.lower()
