"""`simulator.copies`: episodes take turns on a few instances, and give what they always gave."""

import logging

import numpy as np
import pytest
import torch

import metarl
import reporting
import small_runs
from metarl.config.simulator import Simulator
from metarl.core.seeds import Seed
from metarl.nets.actors import PolicyActor
from metarl.nets.heads import GaussianHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler
from metarl.tasks.families import open_family
from metarl.tools.diagnosis import diagnose
from reporting import Doors, Homing, limited, params, train

EVALUATED = {"eval.every": 1, "eval.steps": 1, "simulator.measures": ["height:mean"]}
SLOW = pytest.mark.exhaustive
QUICK = [("maml-trpo", 2), ("promp", 7), ("recurrent", 1)]
REST = [(kind, n) for kind in small_runs.KINDS for n in (1, 2) if (kind, n) not in QUICK]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(("kind", "copies"), QUICK + [pytest.param(*x, marks=SLOW) for x in REST])
def test_few_copies_train_and_evaluate_as_many_do(kind, copies, tmp_path, untimed):
    """Evaluating between iterations takes the instances from any running episodes."""
    settings = EVALUATED | ({"batch.envs": copies} if kind in ("sac", "top") else {})
    usual = train(kind, tmp_path / "usual", Homing, **settings)
    env = limited(Homing, copies)
    few = train(kind, tmp_path / "few", env, **settings, **{"simulator.copies": copies})
    assert env.built <= copies
    assert not env.alive
    torch.testing.assert_close(params(few), params(usual), atol=1e-3, rtol=0)
    for one, other in zip(untimed(few), untimed(usual), strict=True):
        scores = [name for name in other if "/step_" in name]
        assert [one[x] for x in scores] == pytest.approx([other[x] for x in scores], abs=2e-3)


@pytest.mark.parametrize(
    ("kind", "base"),
    [
        ("ppo", Doors),
        pytest.param("maml-trpo", Doors, marks=SLOW),
        pytest.param("sac", Homing, marks=SLOW),
    ],
)
def test_one_instance_resumes_exactly_and_evaluates(kind, base, tmp_path, untimed):
    env = limited(base, 1)
    one = {"simulator.copies": 1} | ({"batch.envs": 1} if kind == "sac" else {})
    whole = train(kind, tmp_path / "whole", env, **one)
    run = metarl.resume(
        train(kind, tmp_path / "parts", env, iterations=1, **one), 2, progress=False
    )
    assert params(run).equal(params(whole))
    assert untimed(run) == untimed(whole)
    assert metarl.evaluate(run, steps=1).returns == metarl.evaluate(whole, steps=1).returns


@SLOW
def test_a_callback_may_open_the_run_while_episodes_are_running(tmp_path):
    class Adapting(metarl.Callback):
        def on_iteration(self, run, metrics):
            metarl.evaluate(other)

    env, one = limited(Homing, 1), {"simulator.copies": 1, "batch.envs": 1}
    other = train("ppo", tmp_path / "other", env, **one)
    run = train("ppo", tmp_path / "run", env, callbacks=[Adapting()], **one)
    assert params(run).equal(params(other))


def test_episodes_in_turns_share_no_global_noise():
    class Noisy(Homing):
        def reset(self, **options):
            return super().reset(**options)[0] * 0 + np.random.normal(), {}

        def step(self, action):
            return np.random.normal(size=1), *super().step(action)[1:]

    policy = NetworkPolicy(MLP((1, 1), "tanh"), GaussianHead(1))
    actor = PolicyActor(policy, torch.zeros(1, policy.size))
    sampler = EpisodeSampler(Driver(open_family(Noisy, Seed(0), Simulator(copies=1))))
    seen = sampler.collect(actor, [0.0, 0.0], Seed(0).split(2), 5).observations
    sampler.family.close()
    assert len(seen.unique()) == seen.numel() == 40


def wrong(env, copies):
    return [x.text for x in diagnose(env, 20, Simulator(copies=copies)) if x.verdict == "wrong"]


def test_check_passes_one_instance_and_still_finds_faults():
    class Wearing(Homing):
        wear = 0

        def reward(self, success):
            self.wear += 1
            return super().reward(success) + self.wear

    assert wrong(limited(Homing, 1), 1) == []
    assert "depends on earlier ones" in wrong(limited(Wearing, 1), 1)[0]
    assert "--simulator.copies 1" in wrong(limited(Homing, 1), None)[0]


@SLOW
def test_the_command_line_and_workers_keep_to_one_instance_in_each_process(tmp_path, capsys):
    from metarl.cli.main import main

    file = tmp_path / "licensed.py"
    file.write_text(
        f"import sys\nsys.path.insert(0, {reporting.__file__.rpartition('/')[0]!r})\n"
        "import reporting\nOne = reporting.limited(reporting.Homing, 1)\n"
    )
    main(["check", f"{file}:One", "--simulator.copies", "1"])
    assert "Found no problem." in capsys.readouterr().out
    for kind in ("maml-trpo", "ppo", "rl2"):
        few = EVALUATED | {"simulator.copies": 1, "workers": 2}
        run = train(kind, tmp_path / kind, f"{file}:One", **few)
        usual = train(kind, tmp_path / f"{kind}-usual", Homing, **EVALUATED)
        torch.testing.assert_close(params(run), params(usual), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "tasks", "copies", "message"),
    [
        ("sac", Homing, 1, "cannot take turns"),
        ("maml-trpo", Homing(), 1, "already built"),
        ("maml-trpo", Homing, 0, "at least 1"),
    ],
)
def test_what_cannot_take_turns_is_refused(kind, tasks, copies, message, tmp_path):
    with pytest.raises(metarl.UsageError, match=message):
        train(kind, tmp_path / "run", tasks, **{"simulator.copies": copies})
    assert not (tmp_path / "run").exists()


def test_settings_without_effect_are_named(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        train("maml-trpo", tmp_path, "navigation", simulator={"copies": 1, "action_mask": False})
    assert "simulator.copies has no effect" in caplog.text
    assert "simulator.action_mask has no effect" in caplog.text
