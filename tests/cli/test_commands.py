import json
import shlex
import signal
import subprocess
import sys
import textwrap

import pytest

import metarl
from metarl.cli.main import COMMANDS, main
from metarl.cli.parsing import parse
from metarl.config.options import spell
from metarl.methods import pairs
from metarl.methods.registry import METHODS

METARL = [sys.executable, "-m", "metarl"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("METARL_TRACEBACK", raising=False)


@pytest.fixture
def tiny(tiny_settings):
    return [word for name, value in tiny_settings.items() for word in (f"--{name}", spell(value))]


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize(
    ("line", "typed"),
    [
        ("", {}),
        ("--seed 0", {"seed": "0"}),
        ("--policy.hidden 6 4 --seed=1", {"policy.hidden": ["6", "4"], "seed": "1"}),
        ("--outer.max_kl 1 --inner.max-kl 2", {"outer.max_kl": "1", "inner.max_kl": "2"}),
        ("--inner ppo --outer npo", {"inner.method": "ppo", "outer.method": "npo"}),
        ("--inner.first-order maml", {"inner.first_order": "true", "algorithm": "maml"}),
        ("--eval.final false --tensorboard", {"eval.final": "false", "tensorboard": "true"}),
        ("--batch.horizon none --inner none", {"batch.horizon": None, "inner.method": "none"}),
    ],
)
def test_only_what_was_typed_comes_out_of_the_parser(line, typed):
    assert parse(metarl.Settings, "train", line.split(), ["algorithm", "tasks"]) == typed


def test_train_resume_and_evaluate(tiny, capsys):
    assert main(["train", "maml", "navigation", *tiny, "--eval.final", "--out", "[/b] run"]) == 0
    out, err = capsys.readouterr()
    run = metarl.load("[/b] run")
    assert out.splitlines()[-2:] == [f"Plot: {run.path / 'adaptation.png'}", f"Run: {run.path}"]
    assert f"{run.evaluation.returns[2]:.2f}" in out
    assert "2/2  return" in err

    assert main(["resume", "[/b] run", "--iterations", "3"]) == 0
    assert str(run.evaluation) in capsys.readouterr().out
    assert run.settings.iterations == len(run.metrics) == 3

    options = "--steps 1 --tasks 4 --episodes 3 --seed 2 --rate-decay 1 --rate_floor 0.5 --json"
    assert main(["evaluate", "[/b] run", *options.split(), "--scored", "5"]) == 0
    printed = json.loads(capsys.readouterr().out)
    sizes = {"steps": 1, "tasks": 4, "episodes": 3, "scored": 5}
    same = metarl.evaluate(run, **sizes, seed=2, rate_decay=1, rate_floor=0.5)
    assert printed == json.loads(same.to_json())
    assert printed["scored"] == 5
    assert printed["low"][1] < printed["returns"][1] < printed["high"][1]


@pytest.mark.quick_cases(9)
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "Did you mean train?"),
        ("train maml", "Name an algorithm and its tasks"),
        ("train mamml navigation", "Did you mean maml?"),
        ("train maml navigaton", "navigation"),
        ("train maml navigation extra", "Unexpected argument extra"),
        ("train maml navigation --batch.task 3", "Did you mean --batch.tasks?"),
        ("train maml navigation --no-tensorboard", "--tensorboard false"),
        ("train maml navigation --seed", "--seed needs a value"),
        ("train maml navigation --inner.lr -1", "inner.lr is -1, but must be"),
        ("train maml navigation --iterations many", "iterations is many"),
        ("train maml navigation --config absent.toml", "Cannot read the settings file"),
        ("train ppo CartPole-v1 --outer trpo", "maml --inner"),
        ("train maml navigation --batch.tasks 100000000000", "Lower --batch.tasks"),
        ("resume", "dir is missing"),
        ("resume absent", "it does not exist"),
        ("evaluate .", "it has no config.toml"),
        ("evaluate . --steps -1", "steps is -1"),
        ("evaluate . --scored 0", "scored is 0"),
        ("resume . --iteration 3", "Did you mean --iterations?"),
        ("list everything", "Unexpected argument everything"),
    ],
)
def test_a_mistake_costs_one_line_and_status_2(line, cause, capsys, tmp_path):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_an_unknown_flag_in_one_line(command, capsys):
    assert main([command, "--frobnicate"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.exhaustive
def test_a_settings_file_as_windows_saves_it_gives_the_same_run(tiny, tmp_path, untimed):
    (tmp_path / "clean.toml").write_text('[inner]\nlr = 1.0\nmethod = "ppo"\n')
    (tmp_path / "mes réglages.toml").write_bytes(b"\xef\xbb\xbf[inner]\r\nlr=1\r\nmethod='ppo'")
    for name in ("clean", "mes réglages"):
        call = ["train", "maml", "navigation", *tiny, "--config", f"{name}.toml", "--out", name]
        assert main(call) == 0
    clean, saved = metarl.load("clean"), metarl.load("mes réglages")
    assert (saved.settings.inner.lr, untimed(saved)) == (1.0, untimed(clean))
    assert (saved.path / "config.toml").read_text() == (clean.path / "config.toml").read_text()


def test_an_environment_that_raises_ends_with_its_cause_and_a_checkpoint(tiny, tmp_path, capsys):
    source = """\
        import gymnasium, numpy, os

        class Fragile(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
            def sample_tasks(self, count): return [0] * count
            def set_task(self, task): pass
            steps = 0
            def reset(self, *, seed=None, options=None): return numpy.zeros(1, "f"), {}
            def step(self, action):
                self.steps += 1
                if self.steps > 3 and not os.path.exists("mended"):
                    raise OSError("the [arm] fell off")
                return numpy.zeros(1, "f"), float(action[0]), False, False, {}
        """
    (tmp_path / "fragile.py").write_text(textwrap.dedent(source))
    assert main(["train", "maml", "fragile.py:Fragile", *tiny, "--out", "run"]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "the [arm] fell off" in message
    assert message.count("fragile.py, line 12") == 1
    (tmp_path / "mended").touch()
    assert main(["resume", "run"]) == 0
    assert len(metarl.load("run").metrics) == 2


def test_list_shows_every_name_and_the_pairs(capsys):
    assert main(["list"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line]
    assert {row[0] for row in rows} >= {*METHODS, "navigation", "cheetah-direction-200"}
    shown = [[word for word in row if not word.endswith(",")][1:] for row in rows]
    assert all(row[1:] in shown for row in pairs.table()[1:])


def test_help_comes_from_the_settings(capsys):
    assert main(["train", "--help"]) == 0
    assert "Tasks per iteration." in capsys.readouterr().out


def test_help_list_and_mistakes_do_not_import_torch():
    code = """\
        import sys
        from metarl.cli.main import COMMANDS, main
        helps = {"--help": 0} | {f"{command} --help": 0 for command in COMMANDS}
        for line, status in (helps | {"train maml x --seed -1": 2, "list": 0}).items():
            assert main(line.split()) == status, line
            slow = {"torch", "matplotlib", "scipy", "wandb", "ray"} & sys.modules.keys()
            assert not slow, (line, slow)
        """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_another_process_is_exclusive_saves_on_a_signal_and_repeats_ours(
    number, status, tiny, capsys, untimed
):
    start = ["train", "maml", "navigation", *tiny, "--checkpoint.every", "100000"]
    command = [*METARL, *start, "--iterations", "100000", "--out", "it's a run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("1/100000"))
            process.send_signal(signal.SIGSTOP)
            assert main(["resume", "it's a run"]) == 2
            assert "Another process" in capsys.readouterr().err
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == status
    assert "Traceback" not in said

    run = metarl.load("it's a run")
    assert f"saved at iteration {len(run.metrics)} " in said
    total = ["--iterations", str(len(run.metrics) + 2)]
    assert main([*shlex.split(said.rpartition("Continue with: metarl")[2]), *total]) == 0
    assert main([*start, *total, "--out", "whole"]) == 0
    assert untimed(run) == untimed(metarl.load("whole"))
