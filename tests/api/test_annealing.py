"""Schedules of learning rates and entropy: the values that updates use, and their length."""

import math
import re

import pytest
import torch

import metarl
import small_runs
from metarl.algorithms import actor_critic
from metarl.core.annealing import Annealing, Scheduled
from metarl.extend import Method, Ppo, Trpo, masked_mean
from metarl.methods.pearl import learner as pearl
from metarl.methods.resolve import resolve
from metarl.run.checkpoint import Checkpoint
from metarl.steps import epochs
from metarl.tools.method_check import diagnose_method

LINEAR = {"schedule.lr": "linear"}
BOTH = {"schedule.lr": "cosine", "schedule.entropy": "linear", "schedule.lr_final": 0.1}
ACTOR_CRITIC = {"off_policy.actor_lr": 0.02, "off_policy.critic_lr": 0.06}
FIXED = {"off_policy.tune_temperature": False, "off_policy.temperature": 0.8}


@pytest.fixture(autouse=True)
def no_trial_episodes(monkeypatch):
    monkeypatch.setattr("metarl.api.job.warn_of_environment", lambda *_: None)


@pytest.fixture
def rates(monkeypatch):
    """The rates that Adam is called with: a set for each iteration, given `rates.callback`."""

    class Rates(list):
        pass

    found, adam = Rates([set()]), epochs.adam

    def watched(params, gradient, state, lr, *more):
        found[-1].add(round(float(lr), 12))
        return adam(params, gradient, state, lr, *more)

    class Divide(metarl.Callback):
        def on_iteration(self, run, metrics):
            found.append(set())

    for module in (epochs, actor_critic, pearl):
        monkeypatch.setattr(module, "adam", watched)
    found.callback = {"callbacks": [Divide()]}
    return found


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def params(run):
    return Checkpoint.load(run.path / "checkpoint.pt").learner["params"]


def logged(run, name):
    return [line[f"schedule/{name}"] for line in run.metrics]


def idle(caplog):
    return re.findall(r"(\S+) has no effect", caplog.text)


def test_worked_values():
    linear, cosine = (Scheduled("lr", 2.0, shape, 0.1) for shape in ("linear", "cosine"))
    shares = [0, 1 / 3, 1 / 2, 1]
    assert [*map(linear.at, shares)] == pytest.approx([2, 1.4, 1.1, 0.2])
    assert [*map(cosine.at, shares)] == pytest.approx([2, 1.55, 1.1, 0.2])
    both = Annealing(iterations=10, env_steps=1000)
    assert [both.progress(*at) for at in [(2, 100), (2, 500), (30, 0)]] == [0.2, 0.5, 1]


def test_an_adam_step_has_the_scheduled_size():
    annealing = Annealing(iterations=4)
    rate = annealing.add("mine", Scheduled("lr", 0.4, "linear", 0.0))
    with annealing.iteration(3, 0):
        moved, _ = epochs.adam(torch.zeros(1, 2), torch.tensor([[3.0, -5.0]]), {}, rate)
    assert moved[0].tolist() == pytest.approx([-0.1, 0.1], rel=1e-4)
    assert float(rate) == 0.4


OUTER, SECOND = {"outer.lr": 0.02}, {"outer.lr": 0.02, "baseline.lr": 0.06}
INNER_DNC = {"inner": "dnc", "dnc.local": "ppo", "dnc.lr": 0.07, "dnc.epochs": 1, "dnc.contexts": 2}
REFITTED = {"baseline.kind": "network", "baseline.lr": 0.07, "baseline.epochs": 1}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("kind", "changes", "falling", "constant"),
    [
        ("ppo", SECOND, [0.02, 0.06], []),
        slow("rl2", OUTER, [0.02], []),
        ("promp", OUTER | REFITTED, [0.02], [0.07]),
        slow("promp", OUTER | INNER_DNC | {"algorithm": "maml", "outer": "ppo"}, [0.02], [0.07]),
        slow("dnc", OUTER | {"dnc.local": "ppo", "dnc.lr": 0.07}, [0.02], [0.07]),
        ("sac", ACTOR_CRITIC, [0.02, 0.06], []),
        slow("outer-sac", ACTOR_CRITIC, [0.02, 0.06], []),
        ("inner-td3", ACTOR_CRITIC, [], [0.02, 0.06]),
        ("pearl", ACTOR_CRITIC, [0.02, 0.06], []),
    ],
)
def test_outer_rates_fall_and_adaptation_s_do_not(
    kind, changes, falling, constant, rates, tmp_path, caplog
):
    small_runs.train(kind, tmp_path, changes=changes | LINEAR | rates.callback)
    assert rates[:2] == [{*falling, *constant}, {*(rate / 2 for rate in falling), *constant}]
    assert "schedule" not in caplog.text


def test_gmps_and_its_experts_each_have_their_own_schedule(rates, tmp_path):
    own = ["schedule.lr=linear", "schedule.lr_final=0.5", "outer.lr=0.4", "baseline.kind=none"]
    experts = {"gmps.expert_options": small_runs.settings("gmps")["gmps.expert_options"] + own}
    small_runs.train("gmps", tmp_path, changes=OUTER | LINEAR | experts | rates.callback)
    assert rates[:2] == [{0.4, 0.3, 0.02}, {0.01}]


@pytest.mark.parametrize("kind", ["reptile", slow("inner-td3")])
def test_reptile_s_second_step_is_half_as_long(kind, tmp_path):
    first, whole, halved = (
        params(small_runs.train(kind, tmp_path / str(number), changes=changes))
        for number, changes in enumerate([{"iterations": 1}, {}, LINEAR])
    )
    assert (whole - first).abs().max() > 1e-4
    torch.testing.assert_close(halved - first, (whole - first) / 2, atol=2e-7, rtol=0)


@pytest.mark.parametrize("kind", [slow("ppo"), "maml-trpo"])
def test_the_loss_has_the_scheduled_entropy_bonus(kind, tmp_path):
    """Standardised advantages have mean 0, so before the step the loss is the bonus alone."""
    changes = {"iterations": 4, "outer.entropy": 0.8, "policy.spread": "fixed", "policy.std": 1}
    changes |= {"schedule.entropy": "linear", "schedule.entropy_final": 0.5}
    run, weights = small_runs.train(kind, tmp_path, changes=changes), [0.8, 0.7, 0.6, 0.5]
    entropy = math.log(2 * math.pi * math.e)  # of two unit Gaussians
    assert [-x["loss/before"] / entropy for x in run.metrics] == pytest.approx(weights, abs=1e-4)
    assert logged(run, "outer.entropy") == pytest.approx(weights)


def test_a_fixed_temperature_is_an_entropy_weight(tmp_path, monkeypatch):
    used, soft_value = [], actor_critic.ActorCritic.soft_value

    def watched(self, agent, values, log_prob):
        bonus = soft_value(self, agent, 0 * values, -torch.ones_like(log_prob))
        used.append(round(bonus.mean().item(), 5))
        return soft_value(self, agent, values, log_prob)

    monkeypatch.setattr(actor_critic.ActorCritic, "soft_value", watched)
    run = small_runs.train("sac", tmp_path, changes=FIXED | {"schedule.entropy": "linear"})
    assert [*dict.fromkeys(used)] == [0.8, 0.4]
    assert [line["policy/temperature"] for line in run.metrics] == pytest.approx([0.8, 0.4])


def test_evaluation_fine_tunes_at_the_initial_rates(rates, tmp_path):
    tuned = {"eval.final": True, "eval.steps": 1, "eval.rate_decay": 1, "replay.updates": 2}
    small_runs.train("sac", tmp_path, changes=ACTOR_CRITIC | LINEAR | tuned | rates.callback)
    assert rates[1:] == [{0.01, 0.03}, {0.02, 0.06}]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("promp", {"outer.entropy": 0.1, "schedule.iterations": 3}),
        ("sac", FIXED | {"schedule.env_steps": 40}),
    ],
)
def test_resuming_is_exact(kind, changes, tmp_path, untimed):
    changes = BOTH | changes
    whole = small_runs.train(kind, tmp_path / "whole", changes=changes | {"iterations": 4})
    resumed = metarl.resume(small_runs.train(kind, tmp_path / "part", changes=changes), 4)
    assert untimed(resumed) == untimed(whole)
    assert torch.equal(params(resumed), params(whole))


def test_a_longer_run_keeps_the_final_rate(tmp_path):
    run = small_runs.train("ppo", tmp_path, changes=OUTER | LINEAR | {"schedule.lr_final": 0.5})
    assert logged(metarl.resume(run, 4), "outer.lr") == pytest.approx([0.02, 0.015, 0.01, 0.01])


def test_training_on_at_a_rate_of_zero_is_refused_or_told(tmp_path, caplog):
    run = small_runs.train("ppo", tmp_path / "run", changes=LINEAR)
    with pytest.raises(metarl.UsageError, match=r"falls to 0 at schedule\.iterations = 2"):
        metarl.resume(run, 3)
    assert (run.settings.iterations, "learning has stopped" in caplog.text) == (2, False)
    metarl.resume(run, env_steps=50)
    assert caplog.text.count("learning has stopped") == 1
    with pytest.raises(metarl.UsageError, match="falls to 0"):
        small_runs.train("ppo", tmp_path / "new", changes=LINEAR | {"schedule.iterations": 1})
    assert not (tmp_path / "new").exists()


def test_a_run_that_is_bounded_by_steps_decays_by_steps(tmp_path):
    given = small_runs.settings("ppo") | OUTER | LINEAR | {"env_steps": 40}
    del given["iterations"]
    run = metarl.train(tasks="navigation", out=tmp_path, progress=False, **given)
    assert logged(run, "outer.lr") == pytest.approx([0.02, 0.013, 0.006])  # after 0, 14 and 28
    with pytest.raises(metarl.UsageError, match=r"schedule\.env_steps = 40"):
        metarl.resume(run, env_steps=80)


def test_a_run_of_no_iterations_gets_its_length_when_it_is_resumed(tmp_path):
    run = small_runs.train("ppo", tmp_path, changes=OUTER | LINEAR | {"iterations": 0})
    assert logged(metarl.resume(run, 2), "outer.lr") == [0.02, 0.01]
    assert run.settings.schedule.iterations == 2


@pytest.mark.parametrize(("own", "expected"), [(None, 9), (5, 5)])
def test_a_new_run_from_a_run_s_file_decays_over_its_own_length(own, expected, tmp_path):
    run = small_runs.train("ppo", tmp_path, changes=LINEAR | {"schedule.iterations": own})
    new = resolve(None, None, run.path / "config.toml", {"iterations": 9})
    assert new.schedule.iterations == expected


def test_a_length_that_was_written_by_hand_stays(tmp_path):
    (file := tmp_path / "own.toml").write_text(
        "iterations = 5\nschedule = {lr = 'linear', iterations = 5}"
    )
    assert resolve("ppo", "navigation", file, {"iterations": 3}).schedule.iterations == 5


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("maml-trpo", LINEAR),
        slow("dnc", LINEAR),
        ("ppo", {"schedule.entropy": "linear"}),
        ("sac", {"schedule.entropy": "cosine"}),
        ("ppo", {"schedule.lr_final": 0.5, "schedule.iterations": 7}),
    ],
)
def test_a_schedule_that_nothing_reads_warns(kind, changes, tmp_path, caplog):
    run = small_runs.train(kind, tmp_path, changes=changes | {"iterations": 1})
    assert [name for name in idle(caplog) if name.startswith("schedule")] == list(changes)
    assert not [name for name in run.metrics[0] if name.startswith("schedule/")]


class Head(torch.nn.Linear):
    def forward(self, features, rollouts):
        return masked_mean(super().forward(features.hidden).squeeze(-1) ** 2, rollouts.mask)


class TrpoWithLoss(Trpo):
    def auxiliary_loss(self, kit):
        return Head(kit.features.hidden, 1)


def test_under_trpo_only_a_module_s_rate_falls(rates, tmp_path, caplog):
    given = {"algorithm": "trpo", "baseline.lr": 0.07, "outer.module_lr": 0.02} | LINEAR
    small_runs.train("ppo", tmp_path / "plain", changes=given | {"iterations": 0})
    assert "schedule.lr" in idle(caplog)
    given |= {"algorithm": TrpoWithLoss} | rates.callback
    small_runs.train("ppo", tmp_path / "run", changes=given)
    assert rates[:2] == [{0.02, 0.07}, {0.01, 0.07}]


class Counting:
    """A learner with nothing but the contract. It reads one of its rates too early."""

    few_shot = None

    def __init__(self, rate, early):
        self.rate, self.early, self.total = rate, float(early), 0

    def iterate(self):
        self.total += 10
        return {"env_steps": self.total, "used": float(self.rate)}

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Bare(Method):
    kind = "base"

    def build(self, kit):
        return Counting(kit.learning_rate("mine", 8), kit.learning_rate("early", 1))


def test_a_learner_of_one_s_own_follows_the_schedule(tmp_path, caplog):
    given = LINEAR | {"schedule.env_steps": 40, "eval.final": False}
    run = metarl.resume(metarl.train(Bare, "navigation", out=tmp_path, iterations=2, **given), 4)
    assert [line["used"] for line in run.metrics] == logged(run, "mine") == [8, 6, 4, 2]
    assert set(idle(caplog)) == {"early"}


def test_two_values_cannot_share_a_name(tmp_path):
    class Clash(Ppo):
        def build(self, kit):
            kit.learning_rate("outer.lr", 0.123)
            return super().build(kit)

    with pytest.raises(metarl.UsageError, match=r"are named outer\.lr"):
        small_runs.train("ppo", tmp_path, changes=LINEAR | {"algorithm": Clash})


@pytest.mark.exhaustive
def test_checking_a_method_allows_for_its_schedule():
    given = small_runs.settings("ppo") | LINEAR
    findings = list(diagnose_method(given.pop("algorithm"), "navigation", given))
    assert [finding for finding in findings if finding.verdict == "wrong"] == []
    assert len(findings) > 3


@pytest.mark.exhaustive
def test_workers_that_share_the_update_get_the_values(tmp_path):
    changes, shared = BOTH | {"outer.entropy": 0.5}, {"workers": 1, "worker.update": True}
    here = small_runs.train("promp", tmp_path / "here", changes=changes)
    there = small_runs.train("promp", tmp_path / "there", changes=changes | shared)
    losses = [[line["loss/before"] for line in run.metrics] for run in (here, there)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)
    torch.testing.assert_close(params(there), params(here))
