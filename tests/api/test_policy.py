"""A loaded policy acts, adapts and exports as the run's own actor and few-shot method do."""

import copy
import functools
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

import metarl
import small_runs
from metarl import UsageError
from metarl.api.recorded import as_rollouts


class Line(gymnasium.Env):
    """Walk to a goal, seen around 1000. An episode ends by itself after 3 to 6 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(np.float32([1, -30]), np.float32([3, -10]))
    goal = 0.0
    played = None
    """A list that gets every episode."""

    def sample_tasks(self, count):
        return list(self.np_random.uniform(-1, 1, count))

    def set_task(self, task):
        self.goal = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.left = self.np_random.normal(), self.np_random.integers(3, 7)
        self.episode = {"observations": [self.observe()], "actions": [], "rewards": []}
        if Line.played is not None:
            Line.played.append(self.episode)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.x += np.sin(spaces.flatten(self.action_space, action).cumsum().sum())
        self.left -= 1
        reward, self.episode["terminated"] = -abs(self.x - self.goal), bool(self.left == 0)
        for key, value in zip(self.episode, (self.observe(), action, reward), strict=False):
            self.episode[key].append(copy.deepcopy(value))
        return self.observe(), reward, self.left == 0, False, {}

    def observe(self):
        return np.float32([self.x, 1000 + self.left])


class Mixed(Line):
    observation_space = spaces.Dict(at=Line.observation_space, odd=spaces.Discrete(2, start=4))
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        push=spaces.Tuple([spaces.Box(-0.1, 0.3, (2, 1), np.float64), spaces.MultiBinary(2)]),
        wheels=spaces.MultiDiscrete([2, 5]),
    )

    def observe(self):
        return {"at": super().observe(), "odd": 4 + self.left % 2}


class Free(Line):
    action_space = spaces.Box(-np.inf, np.inf, (2,))


class Near(Line):
    def observe(self):
        return super().observe() - np.float32([0, 1000])


NORMALISED = {"preprocess.normalize_observations": True, "policy.head_gain": 1.0}
NARROW = {"policy.std": 0.1, "policy.head_gain": 0.01, "inner.lr": 0.01}
CASES = {
    "maml": ("maml-trpo", Line, {}),
    "unbounded": ("meta-sgd", Free, NORMALISED | {"policy.spread": "state"}),
    "mixed": ("ppo", Mixed, NORMALISED | {"policy.activation": "relu"}),
    "beta": ("ppo", Mixed, NORMALISED | {"policy.distribution": "beta"}),
    "recurrent": ("recurrent", Line, NORMALISED | {"policy.std": 0.01}),
    "sac": ("sac", Line, NORMALISED | {"replay.updates": 4}),
    "top": ("top", Line, NORMALISED | {"replay.updates": 4}),
    "inner-td3": ("inner-td3", Near, {}),
    "outer-sac": ("outer-sac", Near, {}),
    "rl2": ("rl2", Line, NORMALISED),
    "rl2 mixed": ("rl2", Mixed, NORMALISED | {"rl2.pairs": True}),
    "pearl": ("pearl", Near, {"pearl.next_states": True, "policy.head_gain": 1.0}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    @functools.cache
    def run(case):
        kind, env, changes = CASES[case]
        return small_runs.train(kind, tmp_path_factory.mktemp("run"), env, changes)

    return run


@pytest.fixture
def played(monkeypatch):
    monkeypatch.setattr(Line, "played", [])
    return Line.played


def play(policy, env, seed=0, **options):
    """Return one episode, as a user's loop would collect it."""
    (observation, _), reward, ended = env.reset(seed=seed), None, False
    policy.reset()
    while not ended:
        observation, reward, ended, _, _ = env.step(policy.act(observation, reward, **options))
    return env.episode


def columns(action):
    if isinstance(action, dict | tuple):
        return np.hstack(
            [columns(a) for a in (action.values() if type(action) is dict else action)]
        )
    return np.ravel(action).astype(float)


def behaviour(policy, env):
    return np.hstack([columns(a) for a in play(policy, env(), deterministic=True)["actions"]])


def through(module, episode, space):
    """Return the exported module's actions on an episode's observations."""
    memory, actions = torch.zeros(module.memory_size), []
    takes = module.forward.__code__.co_argcount - 1
    rewards = [9.0, *episode["rewards"][:-1]]  # there is none before the first step
    for observation, reward in zip(episode["observations"][:-1], rewards, strict=True):
        flat = torch.tensor(spaces.flatten(space, observation), dtype=torch.float32)
        arguments = (flat, memory, torch.tensor(reward, dtype=torch.float32))[:takes]
        action, memory = module(*arguments) if takes > 1 else (module(flat), memory)
        actions.append(action.detach().numpy())
    return np.array(actions), arguments


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("case", CASES)
def test_adapting_gives_another_policy_and_its_export_acts_alike(runs, case):
    env, start = CASES[case][1], runs(case).policy()
    before = behaviour(runs(case).policy(), env)
    adapted = start.adapt(0.5, steps=2)
    assert np.array_equal(behaviour(start, env), before)
    assert not np.array_equal(behaviour(adapted, env), before)
    for policy in (start, adapted):
        episode = play(policy, env(), deterministic=True)
        module = policy.export()
        actions, _ = through(module, episode, env.observation_space)
        assert actions == pytest.approx(np.array(list(map(columns, episode["actions"]))), abs=2e-5)
        assert all(type(part).__module__.startswith("torch.") for part in module.modules())


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("case", CASES)
def test_the_users_episodes_adapt_as_the_samplers_own(runs, case, played):
    """Where clipping lost a sample, they can only agree in distribution: see the next test."""
    env, start = CASES[case][1], runs(case).policy()
    if case in ("maml", "mixed"):
        kind, _, changes = CASES[case]
        run = small_runs.train(kind, runs(case).path / "narrow", env, changes | NARROW)
        start = run.policy()
    played.clear()
    sampled = start.adapt(0.5, steps=1, episodes=4)
    episodes = [episode for episode in played if episode["rewards"]][-4:]
    assert len({len(episode["rewards"]) for episode in episodes}) > 1
    told = start.adapt_from(episodes)
    expected, unadapted = behaviour(sampled, env), behaviour(start, env)
    change = np.abs(expected - np.resize(unadapted, len(expected))).max()
    assert np.abs(behaviour(told, env) - expected).max() < 0.01 * change


def recorded(policy, episodes):
    origin, rng = policy._origin, np.random.default_rng(0)
    return as_rollouts(episodes, policy._actor, origin.driver, True, rng)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("case", ["maml", "outer-sac"])
def test_clipped_actions_come_back_as_samples_of_the_policy(case, tmp_path):
    kind, env, _ = CASES[case]
    changes = {"iterations": 0, "policy.std": 1.5 if case == "maml" else 6.0}
    policy = small_runs.train(kind, tmp_path, env, changes).policy()
    observation = np.float32([2, -1])
    actions = np.array([policy.act(observation) for _ in range(500)])
    at_bound = np.isclose(actions, env.action_space.low) | np.isclose(
        actions, env.action_space.high
    )
    assert at_bound.mean() > 0.2
    episode = {"observations": [observation] * 501, "actions": actions, "rewards": np.zeros(500)}
    rollouts = recorded(policy, [episode | {"terminated": True}])
    mean, log_std = rollouts.behaviour[0, 0].chunk(2, -1)
    standard = (rollouts.actions[0, 0] - mean) / log_std.exp()
    assert stats.kstest(standard.flatten(), "norm").pvalue > 0.01
    again = policy._origin.driver.actions(rollouts.actions[0, 0].numpy())
    assert again == pytest.approx(actions, abs=1e-4)


def test_it_acts_as_the_evaluated_policy(runs, played):
    run = runs("sac")
    assert run.settings.eval.deterministic
    played.clear()
    metarl.evaluate(run, tasks=1, episodes=1)
    policy, (episode,) = run.policy(), [e for e in played if len(e["rewards"]) > 2]
    acted = [policy.act(seen, deterministic=True) for seen in episode["observations"][:-1]]
    assert np.array(acted) == pytest.approx(np.array(episode["actions"]), abs=1e-5)


@pytest.mark.parametrize("case", ["mixed", "beta"])
def test_deterministic_actions_are_the_likeliest_choices_and_the_means(runs, case):
    policy, (observation, _) = runs(case).policy(), Mixed().reset(seed=1)
    samples = np.array([columns(policy.act(observation)) for _ in range(600)])
    central = columns(policy.act(observation, deterministic=True))
    for column in (0, 3, 4, 5, 6):
        _, counts = np.unique(samples[:, column], return_counts=True)
        assert (samples[:, column] == central[column]).sum() > 0.8 * counts.max()
    if case == "beta":
        assert samples[:, 1:3].mean(0) == pytest.approx(central[1:3], abs=0.012)


def test_the_seed_fixes_sampled_actions(runs):
    first, same, other = (play(runs("maml").policy(seed=seed), Line()) for seed in (1, 1, 2))
    assert first["rewards"] == same["rewards"] != other["rewards"]


def test_steps_in_several_calls_follow_one_rate_schedule(runs):
    start = runs("maml").policy()
    both = behaviour(start.adapt(0.5, steps=2), Line)
    assert np.array_equal(behaviour(start.adapt(0.5, steps=1).adapt(0.5, steps=1), Line), both)
    steady = runs("maml").policy(rate_decay=1)
    assert not np.array_equal(behaviour(steady.adapt(0.5, steps=2), Line), both)


def test_memory_lasts_until_reset(runs):
    policy, observation = runs("recurrent").policy(), np.float32([1, 1002])
    first, second = (policy.act(observation, deterministic=True) for _ in range(2))
    policy.reset()
    assert (policy.act(observation, deterministic=True) == first).all()
    assert (first != second).all()


def test_pearl_draws_a_latent_for_each_episode(runs):
    policy = runs("pearl").policy()
    assert not np.array_equal(behaviour(policy, Near), behaviour(policy, Near))


def test_rl2_needs_the_reward_and_reads_it(runs):
    policy, observation, actions = runs("rl2").policy(), np.float32([1, 1002]), []
    for reward in (0.0, -1.0):
        policy.reset()
        policy.act(observation, deterministic=True)
        with pytest.raises(UsageError, match=r"act\(observation, reward\)"):
            policy.act(observation)
        actions.append(policy.act(observation, reward, deterministic=True))
    assert (actions[0] != actions[1]).any()


@pytest.mark.exhaustive
def test_exports_load_and_take_batches_without_metarl(runs, tmp_path):
    for case in ("beta", "recurrent", "rl2 mixed", "pearl"):
        env, policy = CASES[case][1], runs(case).policy().adapt(0.5)
        episode, module = play(policy, env(), deterministic=True), policy.export()
        _, arguments = through(module, episode, env.observation_space)
        batch = tuple(torch.stack([x.detach()] * 3) for x in arguments)
        torch.save(module, tmp_path / f"{case}.pt")
        torch.export.save(torch.export.export(module, batch), tmp_path / f"{case}.pt2")
        last = torch.tensor(columns(episode["actions"][-1]), dtype=torch.float32)
        torch.save((batch, last, module.memory_size), tmp_path / f"{case}.io")
    code = """\
        import pathlib, sys, torch
        sys.modules["metarl"] = None
        for path in pathlib.Path().glob("*.io"):
            batch, expected, size = torch.load(path)
            pickled = torch.load(path.with_suffix(".pt"), weights_only=False)
            assert pickled.memory_size == size
            for module in (pickled, torch.export.load(path.with_suffix(".pt2")).module()):
                actions = module(*batch)[0] if size else module(*batch)
                torch.testing.assert_close(actions, expected.expand(3, -1), atol=2e-5, rtol=0)
            print(path.stem)
        """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert len(done.stdout.splitlines()) == 4, done.stderr


GOOD = {
    "observations": [[0, 1000]] * 3,
    "actions": [[2, -20]] * 2,
    "rewards": [0, 1],
    "terminated": False,
}


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "one or more dictionaries"),
        (GOOD, "a list"),
        (None, "a list"),
        ([GOOD, {"observations": [], "actions": []}], r"episodes\[1\] needs `rewards`"),
        ([GOOD | {"rewards": 1.0}], "needs `rewards`"),
        ([GOOD | {"rewards": np.array(1.0)}], "needs `rewards`"),
        ([GOOD | {"rewards": [0]}], "3 observations, 2 actions and 1 rewards"),
        ([GOOD | {"rewards": [0, np.nan]}], r"\['rewards'\] is NaN"),
        ([GOOD | {"rewards": [0, "much"]}], "must be numeric"),
        ([GOOD | {"rewards": [[0, 1], [2, 3]]}], "one number per step"),
        ([GOOD | {"observations": [[0, 1], [0], [0, 1]]}], r"\['observations'\]\[1\] does not fit"),
        ([GOOD | {"observations": [[0, np.inf]] * 3}], "NaN or infinite"),
        ([GOOD | {"actions": [[2, -20], [2]]}], r"\['actions'\]\[1\] does not fit"),
        ([GOOD | {"actions": [[2, -20], [0.5, 0.5]]}], "outside the action space"),
        ([GOOD | {"terminated": "no"}], "one True or False"),
        ([GOOD | {"terminated": None}], "needs the observation after its last step"),
        ([GOOD | {"observations": [[0, 1000]] * 2}], "needs the observation after its last step"),
    ],
)
def test_bad_episodes_are_refused(runs, episodes, message):
    with pytest.raises(UsageError, match=message):
        runs("sac").policy().adapt_from(episodes)


def test_the_ending_may_be_left_out_where_nothing_reads_it(runs):
    policy = runs("unbounded").policy()
    episodes = [play(policy, Free(), seed) for seed in range(3)]
    plain = [
        {key: torch.tensor(np.array(e[key][: len(e["rewards"])])) for key in list(e)[:3]}
        for e in episodes
    ]
    assert np.array_equal(*(behaviour(policy.adapt_from(e), Free) for e in (episodes, plain)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.act([1, 2, 3]), "does not fit the observation space"),
        (lambda policy: policy.act([1, np.nan]), "NaN"),
        (lambda policy: policy.adapt(0.5, steps=-1), "steps is -1"),
        (lambda policy: policy.adapt(0.5, episodes=0), "episodes is 0"),
        (lambda policy: policy.adapt(0.5, episodes=10**12), "GiB"),
    ],
)
def test_bad_calls_are_refused(runs, call, message):
    with pytest.raises(UsageError, match=message):
        call(runs("maml").policy())


def test_runs_without_tasks_or_with_experts_say_so(tmp_path):
    plain = small_runs.train("ppo", tmp_path / "plain", "CartPole-v1").policy()
    assert plain.act(np.zeros(4)) in (0, 1)
    with pytest.raises(UsageError, match="no tasks"):
        plain.adapt(0)
    with pytest.raises(UsageError, match="an expert for each task"):
        small_runs.train("ppo", tmp_path / "experts", changes={"batch.per_task": True}).policy()


def test_a_run_that_bootstraps_by_choice_takes_episodes_without_their_endings(tmp_path):
    settings = {"advantage.bootstrap": True, "batch.horizon": 20, "eval.final": False}
    run = metarl.train("maml-trpo", "navigation", out=tmp_path, iterations=0, **settings)
    rng = np.random.default_rng(0)

    def episode(steps):
        seen, taken = rng.normal(size=(steps, 2)), rng.uniform(-0.05, 0.05, (steps, 2))
        return {"observations": seen, "actions": taken, "rewards": rng.normal(size=steps) - 3}

    def action(episodes):
        return run.policy().adapt_from(episodes).act(np.zeros(2), deterministic=True)

    def ended(given, terminated):
        seen = [*given["observations"], given["observations"][-1]]
        return given | {"observations": seen, "terminated": terminated}

    whole, short = episode(20), episode(12)
    plain = action([whole, short])
    assert np.array_equal(plain, action([ended(whole, False), ended(short, True)]))
    assert not np.allclose(plain, action([ended(whole, True), ended(short, True)]))
