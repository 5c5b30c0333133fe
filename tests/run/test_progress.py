import itertools
from types import SimpleNamespace

import pytest

from metarl.run import progress


@pytest.fixture(autouse=True)
def one_second_per_iteration(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def show(returns):
    with progress.show_progress("in [/red] runs", done=100, total=125) as report:
        for iteration in range(101, 126):
            report({"iteration": iteration, **returns})


def test_a_log_file_gets_a_few_plain_lines(capsys):
    show({"return/step_0": -40, "return/step_10": -5, "return/step_2": -20})
    captured = capsys.readouterr()
    assert captured.out == ""
    assert captured.err.splitlines() == [
        "in [/red] runs",
        "101/125  return -40.00 -> -5.00  0:00:24 left",
        "111/125  return -40.00 -> -5.00  0:00:14 left",
        "121/125  return -40.00 -> -5.00  0:00:04 left",
        "125/125  return -40.00 -> -5.00  took 0:00:25",
    ]


def test_a_terminal_gets_a_bar_even_before_an_episode_has_ended(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    show({})
    shown = capsys.readouterr().err
    assert "━" in shown
    assert "102/125  0:00:23 left" in shown
