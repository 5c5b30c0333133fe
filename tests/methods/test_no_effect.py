"""A setting that changes nothing draws a warning, wherever it was given, and no other does."""

import re

import pytest
import torch

import metarl
import small_runs
from metarl.cli.main import main
from metarl.config.options import options
from metarl.extend import Count, MamlLearner, MamlTrpo, Options, maml_arguments
from metarl.methods.schema import values
from metarl.run.checkpoint import Checkpoint


def idle(caplog):
    return re.findall(r"(\S+) has no effect", caplog.text)


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize(
    ("call", "flags"),
    [
        ("maml-trpo navigation --advantage.bootstrap", ""),
        ("maml-trpo navigation --baseline.kind none", "--advantage.bootstrap"),
        ("rl2 bandit", "--baseline.hidden 3 --baseline.lr 0.5 --baseline.epochs 1 --inner.lr 9"),
        ("rl2 bandit --policy.cell lstm", "--rl2.span 3 --eval.rate-decay 1"),
        ("maml-trpo tabular", "--policy.std 0.01 --policy.distribution beta --policy.cell lstm"),
        ("maml-trpo navigation", "--encoder.features 3 --worker.retries 0 --pearl.latent 2"),
        ("ppo CartPole-v1", "--inner.lr 0.9 --outer.kl-on initial --outer.penalty-factor 9"),
        ("sac Pendulum-v1", "--replay.updates 7 --baseline.kind linear"),
        ("vpg Pendulum-v1", "--batch.horizon 400"),
        ("vpg Pendulum-v1 --batch.horizon 100", ""),
    ],
)
def test_idle_flags_are_named(call, flags, tmp_path, caplog):
    rest = f"--iterations 0 --eval.final false --out {tmp_path}"
    assert main(f"train {call} {flags} {rest}".split()) == 0
    expected = [word[2:].replace("-", "_") for word in flags.split() if word.startswith("--")]
    assert sorted(idle(caplog)) == sorted(expected)


def test_a_settings_file_warns_and_a_run_s_own_does_not(tmp_path, caplog, tiny_settings):
    clean = metarl.train("maml-trpo", "navigation", out=tmp_path / "a", **tiny_settings)
    metarl.train(config=clean.path / "config.toml", out=tmp_path / "b")
    assert idle(caplog) == []
    (file := tmp_path / "mine.toml").write_text("outer.lr = 0.5\nreplay.batch = 4")
    metarl.train("maml-trpo", "navigation", config=file, out=tmp_path / "c", **tiny_settings)
    assert idle(caplog) == ["outer.lr", "replay.batch"]


def test_an_option_that_is_read_late_is_not_accused(tmp_path, caplog, tiny_settings):
    class Late(MamlTrpo):
        class Options(Options):
            used: Count = 1
            unused: Count = 1

        def build(self, kit):
            own = self.options

            class Learner(MamlLearner):
                def iterate(self):
                    return super().iterate() | ({"used": own.used} if self.iteration == 2 else {})

            return Learner(**maml_arguments(kit))

    metarl.train(Late, "navigation", out=tmp_path, method={"used": 2, "unused": 2}, **tiny_settings)
    assert idle(caplog) == ["method.unused"]


def another(option, value):
    """Return a valid value that is not `value`."""
    if option.choices:
        return next(choice for choice in option.choices if choice != value)
    if option.kind == "boolean":
        return not value
    if option.kind == "string":
        return None
    if option.many:
        return [3]
    return (value or 0) + 1 if option.kind == "integer" else (value or 0.4) * 0.6


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", small_runs.KINDS)
def test_no_setting_that_is_called_idle_changes_a_run(kind, tmp_path, caplog):
    shown = {"eval.final": True, "eval.steps": 2}

    def outcome(name, changes):
        run = small_runs.train(kind, tmp_path / name, changes=shown | changes)
        return Checkpoint.load(run.path / "checkpoint.pt").learner["params"], run.evaluation.returns

    params, returns = outcome("usual", {})
    usual, accused = values(metarl.load(tmp_path / "usual").settings), {}
    for name, option in options(metarl.Settings).items():
        if "." not in name or name.startswith(("wandb.", "worker.")) or name.endswith(".method"):
            continue
        if (value := another(option, usual[name])) is None:
            continue
        caplog.clear()
        try:
            # Together with those found so far, since two idle settings may still conflict.
            changes = accused | {name: value, "iterations": 0}
            small_runs.train(kind, tmp_path / name, changes=changes)
        except metarl.UsageError:
            continue
        accused |= {name: value} if name in idle(caplog) else {}
    assert len(accused) > 30
    changed_params, changed_returns = outcome("changed", accused)
    if accused.get("policy.spread") == "learned" and usual["policy.spread"] == "fixed":
        # A deterministic actor then carries a column for each action, which nothing reads.
        changed_params = changed_params[:, :-2]
        returns = pytest.approx(returns, rel=1e-6)  # its update is not the compiled one
    assert torch.equal(changed_params, params)
    assert changed_returns == returns
