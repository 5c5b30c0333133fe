"""The families against the `metaworld` package. `make test-metaworld` runs these."""

import functools
import inspect
import pickle
import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest

import metarl
from metarl.core.errors import UsageError
from metarl.core.seeds import Seed
from metarl.methods.resolve import resolve
from metarl.tasks.families import open_family
from metarl.tools.diagnosis import diagnose
from metarl_envs import metaworld as families
from opengl import need_opengl

metaworld = pytest.importorskip("metaworld")
policies = pytest.importorskip("metaworld.policies")

NAMES = ["ml1-reach", "ml1-push", "ml1-pick-place", "ml10", "ml45"]


def rng(seed=0):
    return np.random.default_rng(seed)


@functools.cache
def reach():
    return metaworld.ML1("reach-v3", seed=0)


def positions(task):
    return pickle.loads(task.data)["rand_vec"].tolist()


def play(family, tasks, actions):
    """Return observations, rewards and successes, time first, for `[time, slot, episode, 4]`."""
    family.open(*actions.shape[1:3])
    first = family.reset(np.arange(len(tasks)), tasks, [rng()] * len(tasks))
    steps = [family.step(action, np.ones(actions.shape[1:3], bool)) for action in actions]
    observations = np.array([first, *(step.observations for step in steps)])
    return observations, np.array([s.rewards for s in steps]), np.array([s.success for s in steps])


def play_alone(task, actions):
    """Return the same from a new environment of the package's own."""
    env = metaworld.ALL_V3_ENVIRONMENTS[task.env_name]()
    env.set_task(task)
    first = env.reset()[0]
    observations, rewards, _, _, infos = zip(*map(env.step, actions.astype("f")), strict=True)
    return [first, *observations], rewards, [info["success"] for info in infos]


def test_ml1_has_the_package_s_goals_and_keeps_test_goals_apart():
    family = families.ML1Reach()
    train, test = (
        {tuple(task["positions"]) for task in draw(50, rng())}
        for draw in (family.sample_tasks, family.sample_test_tasks)
    )
    assert train == {tuple(positions(task)) for task in reach().train_tasks}
    assert test == {tuple(positions(task)) for task in reach().test_tasks}
    assert len({goal[3:] for goal in train | test}) == 100


@pytest.mark.parametrize(("name", "kinds"), [("ml10", 10), ("ml45", 45)])
def test_draws_spread_evenly_over_environments_that_do_not_overlap(name, kinds):
    family = open_family(name, Seed(0))
    official = getattr(metaworld.env_dict, f"{name.upper()}_V3")
    train = Counter(task["name"] for task in family.sample_tasks(2 * kinds, rng()))
    test = Counter(task["name"] for task in family.sample_test_tasks(50, rng()))
    assert train == dict.fromkeys(official["train"], 2)
    assert test == dict.fromkeys(official["test"], 10)
    assert (len(train), len(test), len(train | test)) == (kinds, 5, kinds + 5)

    uneven = Counter(task["name"] for task in family.sample_test_tasks(7, rng()))
    assert sorted(uneven.values()) == [1, 1, 1, 2, 2]
    assert {family.sample_test_tasks(1, rng(i))[0]["name"] for i in range(40)} == set(test)
    assert len(set(map(str, family.sample_test_tasks(260, rng())))) == 250


@pytest.mark.parametrize("name", metaworld.ML1.ENV_NAMES)
def test_every_environment_matches_the_package_step_for_step(name):
    benchmark = families._benchmark("ML45")
    own = [task for task in benchmark.train_tasks + benchmark.test_tasks if task.env_name == name]
    tasks = [{"name": name, "positions": positions(task)} for task in own[:2]]
    actions = rng().uniform(-1, 1, (10, 2, 2, 4))
    played = play(families.ML45(), tasks, actions)
    for ours, theirs in zip(played, play_alone(own[0], actions[:, 0, 1]), strict=True):
        np.testing.assert_array_equal(ours[:, 0, 1], theirs)
    np.testing.assert_array_equal(played[0][0, :, 0], played[0][0, :, 1])
    assert not played[0][..., 36:].any()


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize("name", metaworld.ML1.ENV_NAMES)
def test_every_environment_matches_the_package_while_its_expert_grasps_and_turns_things(name):
    benchmark = families._benchmark("ML45")
    task = next(t for t in benchmark.train_tasks + benchmark.test_tasks if t.env_name == name)
    env, expert = metaworld.ALL_V3_ENVIRONMENTS[name](), policies.ENV_POLICY_MAP[name]()
    env.set_task(task)
    observation, actions, theirs = env.reset()[0], np.zeros((120, 1, 1, 4)), []
    for action in actions[:, 0, 0]:
        with warnings.catch_warnings(action="ignore"):  # of actions that are clipped
            action[:] = expert.get_action(np.r_[observation[:36], env._target_pos]).clip(-1, 1)
        observation, reward, _, _, info = env.step(action.astype("f"))
        theirs.append([*observation, reward, info["success"]])
    seen, rewards, success = play(
        families.ML45(), [{"name": name, "positions": positions(task)}], actions
    )
    np.testing.assert_array_equal(np.c_[seen[1:, 0, 0], rewards[:, 0], success[:, 0]], theirs)


def test_a_whole_episode_that_succeeds_matches_and_is_not_cut_short():
    task = families._benchmark("ML1", "pick-place-v3").test_tasks[0]
    env, expert = metaworld.ALL_V3_ENVIRONMENTS[task.env_name](), policies.SawyerPickPlaceV3Policy()
    env.set_task(task)
    observation, actions = env.reset()[0], np.zeros((500, 1, 2, 4))
    for action in actions[:, 0, 1]:
        observation[36:] = positions(task)[3:]
        action[:] = expert.get_action(observation).clip(-1, 1)
        observation = env.step(action.astype("f"))[0]

    family = families.ML1PickPlace()
    played = play(family, [{"positions": positions(task)}], actions[:499])
    for ours, theirs in zip(played, play_alone(task, actions[:499, 0, 1]), strict=True):
        np.testing.assert_array_equal(ours[:, 0, 1], theirs)
    assert played[2].any(0).tolist() == [[False, True]]
    last = family.step(actions[499], np.ones((1, 2), bool))
    assert last.truncated.all()
    assert not last.terminated.any()
    assert family.horizon == env.max_path_length == 500


def test_the_goal_shows_in_the_rewards_alone():
    first, second = (positions(task) for task in reach().test_tasks[:2])
    tasks = [{"positions": first}, {"positions": first[:5] + second[5:]}]
    actions = rng().uniform(-1, 1, (20, 1, 1, 4)).repeat(2, axis=1)
    observations, rewards, _ = play(families.ML1Reach(), tasks, actions)
    np.testing.assert_array_equal(observations[:, 0], observations[:, 1])
    assert (rewards[:, 0] != rewards[:, 1]).all()


def test_an_episode_does_not_depend_on_earlier_tasks_or_on_inactive_steps():
    family, actions = families.ML10(), rng().uniform(-1, 1, (5, 1, 1, 4))
    tasks = [task for task in family.sample_tasks(20, rng()) if task["name"] == "basketball-v3"]
    observations, rewards, _ = play(family, tasks[:1], actions)
    for task in reversed(tasks):
        first = family.reset(np.arange(1), [task], [rng()])
    np.testing.assert_array_equal(first, observations[0])
    family.step(actions[1], np.zeros((1, 1), bool))
    assert family.step(actions[0], np.ones((1, 1), bool)).rewards == rewards[0]


SCRIPT = """
import pickle, sys
import numpy as np
family = pickle.load(sys.stdin.buffer)()
tasks = family.sample_tasks(2, np.random.default_rng(0))
family.open(2, 1)
family.reset(np.arange(2), tasks, [None, None])
outcome = family.step(np.ones((2, 1, 4)), np.ones((2, 1), bool))
print(tasks, outcome.observations.tolist(), outcome.rewards.tolist())
"""


def test_another_process_has_the_same_tasks_and_episodes():
    family = open_family("metarl_envs.metaworld:ML1DoorOpen", Seed(0))
    assert family.benchmark == ("ML1", "door-open-v3")
    tasks = family.sample_tasks(2, rng())
    observations, rewards, _ = play(family, tasks, np.ones((1, 2, 1, 4)))
    command, given = [sys.executable, "-c", SCRIPT], pickle.dumps(type(family))
    printed = subprocess.run(command, input=given, capture_output=True, check=True).stdout.decode()
    assert printed.strip() == f"{tasks} {observations[1].tolist()} {rewards[0].tolist()}"


def test_every_ml1_benchmark_has_a_name_and_a_wrong_one_gets_a_hint():
    for name in metaworld.ML1.ENV_NAMES:
        spelled = "ML1" + "".join(word.capitalize() for word in name.split("-")[:-1])
        assert getattr(families, spelled).benchmark == ("ML1", name)
    with pytest.raises(UsageError, match="Did you mean ML1DoorOpen"):
        open_family("metarl_envs.metaworld:ML1DoorOpn", Seed(0))


@pytest.mark.parametrize("name", NAMES)
def test_presets_evaluate_as_the_package_does(name):
    from metaworld.evaluation import metalearning_evaluation

    official = inspect.signature(metalearning_evaluation).parameters
    assert resolve("maml-trpo", name).eval.steps == official["adaptation_steps"].default
    for algorithm in ("maml-trpo", "rl2", "pearl"):
        options = resolve(algorithm, name).eval
        assert options.steps * options.episodes == official["adaptation_episodes"].default
        assert options.scored == official["evaluation_episodes"].default
        assert options.tasks == (50 if name.startswith("ml1-") else 250)  # every test goal


def test_ml10_completes_an_iteration_and_an_evaluation(tmp_path):
    small = {"batch.tasks": 10, "batch.episodes": 2, "batch.horizon": 10, "eval.tasks": 5}
    run = metarl.train("maml-trpo", "ml10", iterations=1, out=tmp_path, progress=False, **small)
    (line,) = run.metrics
    assert line["env_steps"] == 10 * 2 * 10 * 2
    assert line["loss/after"] < line["loss/before"]
    assert "success/step_1" in line
    assert run.evaluation.held_out
    assert len(run.evaluation.success) == 2
    assert run.evaluation.returns[0] != run.evaluation.returns[1]


@pytest.mark.parametrize("name", ["ml1-reach", "ml10"])
def test_check_finds_nothing_wrong(name):
    family = open_family(name, Seed(0))
    family.horizon = 20
    assert [verdict for verdict, _ in diagnose(family, 3000)] == ["ok"] * 4


def test_a_process_that_has_drawn_ends_without_a_traceback():
    need_opengl()
    script = (
        "import gymnasium, metarl_envs\n"
        "env = gymnasium.make('metarl/ML1Reach-v0', render_mode='rgb_array')\n"
        "env.reset()\n"
        "env.render()"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "Traceback" not in ended.stderr
