import json
import weakref

import gymnasium
import numpy as np
import pytest
import torch

from metarl import UsageError
from metarl.core.protocols import Decision
from metarl.core.seeds import Seed
from metarl.core.tasks import Family, Outcome
from metarl.run.few_shot import Evaluator
from metarl.run.plots import adaptation_figure, save_adaptation_plot
from metarl.run.result import FewShotResult
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.task_record import TaskRecord


class Sums(Family):
    """One step, whose reward is the task plus the action. Test task i is 10 i."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1e3, 1e3, (1,))
    horizon = 1
    action_scale = 1.0
    success_above = None

    def sample_tasks(self, count, rng):
        raise AssertionError("evaluation drew training tasks")

    def sample_test_tasks(self, count, rng):
        return [10.0 * index for index in range(count)]

    def open(self, slots, episodes):
        self.tasks, self.blank = np.zeros((slots, 1)), np.zeros((slots, episodes, 1))

    def reset(self, slots, tasks, rngs):
        self.tasks[slots, 0] = tasks
        return self.blank[slots]

    def step(self, actions, active):
        rewards = self.tasks + actions[..., 0]
        success = None if self.success_above is None else rewards > self.success_above
        return Outcome(self.blank, rewards, np.ones_like(active), success=success)


class Constant:
    def __init__(self, action, spread):
        self.action, self.spread = action, spread

    def blank_memory(self, tasks, episodes):
        return None

    def __call__(self, observations, noise, memory):
        return Decision(self.action + self.spread * noise, noise, None)

    def log_prob(self, behaviour, actions):
        return torch.zeros(actions.shape[:-1])


class Climber:
    """Acts with the number of updates so far, and notes what it is given."""

    def __init__(self, spread=0.0):
        self.spread, self.rewards, self.batches, self.most_alive = spread, [], [], 0

    def start(self, seeds):
        return 0

    def update(self, state, rollouts):
        self.rewards.append(rollouts.rewards.clone())
        self.batches.append(weakref.ref(rollouts))
        self.most_alive = max(self.most_alive, sum(b() is not None for b in self.batches))
        return state + 1

    def actor(self, state):
        return Constant(state, self.spread)


def evaluate(method=None, seed=0, family=None, **options):
    sums = Sums()
    vars(sums).update(family or {})
    options = {
        "steps": 2,
        "tasks": 3,
        "episodes": 4,
        "chunk": 1000,
        "trained": TaskRecord(),
    } | options
    return Evaluator(EpisodeSampler(Driver(sums)), Seed(seed), **options)(method or Climber())


def test_returns_and_intervals_match_worked_numbers():
    result = evaluate()
    margin = 4.302653 * 10 / 3**0.5
    assert result.task_returns == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]
    assert result.returns == [10, 11, 12]
    assert result.low == pytest.approx([10 - margin, 11 - margin, 12 - margin])
    assert result.high == pytest.approx([10 + margin, 11 + margin, 12 + margin])
    assert "success" not in json.loads(result.to_json())


@pytest.mark.parametrize("chunk", [4, 1000])
def test_the_wrong_task_control_adapts_on_the_next_different_task_and_scores_the_own(chunk):
    method, tasks = Climber(), [0.0, 0.0, 10.0, 20.0, 0.0]
    result = evaluate(method, steps=1, fixed=tasks, wrong_task=True, chunk=chunk)
    assert torch.cat(method.rewards).mean((1, 2)).tolist() == [10, 10, 20, 0, 10]
    assert result.task_returns == [tasks, [task + 1 for task in tasks]]
    with pytest.raises(UsageError, match="at least two different"):
        evaluate(fixed=[1.0, 1.0], wrong_task=True)


def test_each_step_scores_fresh_episodes_and_then_learns_from_them():
    method = Climber(spread=1.0)
    result = evaluate(method)
    fed = [rewards.mean((1, 2)).tolist() for rewards in method.rewards]
    assert np.allclose(fed, result.task_returns[:2], atol=1e-5)
    noise = np.array(result.task_returns) - evaluate().task_returns
    assert len(np.unique(noise.round(4))) == 9


def test_grouping_bounds_the_batch_and_leaves_the_noise_alone():
    method = Climber(spread=1.0)
    grouped = evaluate(method, tasks=5, chunk=8)
    assert max(rewards.numel() for rewards in method.rewards) == 8
    assert grouped == evaluate(Climber(spread=1.0), tasks=5)
    assert grouped != evaluate(Climber(spread=1.0), tasks=5, seed=1)


def test_many_steps_hold_one_batch_at_a_time():
    method = Climber()
    assert evaluate(method, steps=200).returns[-1] == 210
    assert method.most_alive == 1


def test_success_is_reported_where_defined():
    result = evaluate(family={"success_above": 10.5})
    assert result.success == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert result.metrics()["eval/success/step_1"] == pytest.approx(2 / 3)
    assert "66.7%" in str(result)


def test_one_task_claims_no_interval():
    result = evaluate(tasks=1)
    assert result.low == result.returns == result.high
    assert "interval" not in str(result)


def test_a_family_without_held_out_tasks_says_so():
    assert "no held-out tasks" in str(evaluate(family={"held_out": False}))
    assert "3 held-out tasks" in str(evaluate())


def test_tasks_are_called_held_out_only_after_a_comparison_with_trainings(tmp_path):
    trained, forgotten = TaskRecord(), TaskRecord()
    trained.add([10, 20, 25])
    forgotten.load_state_dict(None)
    for record, words in [
        (trained, "2 of the tasks also came up in training"),
        (forgotten, "not compared"),
        (None, "not compared"),
    ]:
        result = evaluate(trained=record)
        assert not result.held_out
        assert words in result.caption
        assert "held-out" not in str(result)
        (tmp_path / "result.json").write_text(result.to_json())
        assert FewShotResult.read(tmp_path / "result.json") == result


def test_adapting_needs_tasks():
    assert evaluate(family={"has_tasks": False}, steps=0).returns == [10]
    with pytest.raises(UsageError, match="no tasks to adapt to"):
        evaluate(family={"has_tasks": False})


def test_a_result_survives_its_file(tmp_path):
    file = tmp_path / "evaluation.json"
    for result in (evaluate(), evaluate(family={"success_above": 1})):
        file.write_text(result.to_json())
        assert FewShotResult.read(file) == result


@pytest.mark.parametrize(
    "options", [{}, {"steps": 0}, {"tasks": 1}, {"family": {"success_above": 1}}]
)
def test_the_plot_shows_the_means_under_a_title_that_stays_text(options, tmp_path):
    result, title = evaluate(**options), r"maml on $\not{math$"
    assert list(adaptation_figure(result, title).axes[0].lines[-1].get_ydata()) == result.returns
    save_adaptation_plot(result, title, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


class Measured(Sums):
    trials = True
    measures = ("double",)

    def step(self, actions, active):
        outcome = super().step(actions, active)
        return outcome._replace(measures=2 * outcome.rewards[..., None])


def test_experience_gain_total_and_measures_have_their_worked_values(tmp_path):
    sampler = EpisodeSampler(Driver(Measured()))
    result = Evaluator(sampler, Seed(0), steps=2, tasks=3, episodes=4, chunk=8)(Climber())
    assert result.experience == [0, 4, 8]
    assert result.gain == [(0, 0, 0), (1, 1, 1), (2, 2, 2)]  # pairing removes the tasks' spread
    margin = 4.302653 * 120 / 3**0.5  # the tasks' totals are 12, 132 and 252
    assert result.total == pytest.approx((132, 132 - margin, 132 + margin))
    assert result.measures == {"double": [[0, 20, 40], [2, 22, 42], [4, 24, 44]]}
    assert result.metrics()["eval/double/step_2"] == 24
    assert "Total reward in 12 episodes: 132.00" in str(result)
    (tmp_path / "result.json").write_text(result.to_json())
    assert json.loads(result.to_json())["total"]["mean"] == 132
    assert FewShotResult.read(tmp_path / "result.json") == result


def test_scored_episodes_are_apart_from_those_adapted_on():
    method, sampler = Climber(spread=1.0), EpisodeSampler(Driver(Sums()))
    result = Evaluator(sampler, Seed(0), 1, 1, episodes=5, chunk=100, scored=1)(method)
    assert method.rewards[0].shape == (1, 5, 1)
    assert result.returns[0] not in method.rewards[0].flatten().tolist()
    assert result.experience == [0, 5]
    assert "1 episode per task" in result.caption
