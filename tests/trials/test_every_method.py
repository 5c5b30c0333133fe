"""What each method with a memory, and CAVIA, shares with the rest of metarl."""

import ast
from importlib import import_module
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import metarl
import metarl_envs  # noqa: F401
import tiny
from metarl import extend
from metarl.config.options import flatten
from metarl.tools.method_check import diagnose_method

SMALL = {
    "batch": {"tasks": 3, "episodes": 2, "horizon": 4},
    "policy": {"hidden": [4], "head_gain": 1.0},
    "eval": {"tasks": 2, "steps": 1, "episodes": 1},
}
MEMORY = {"policy.memory": 4, "preprocess.normalize_observations": True}
REPLAY = MEMORY | {"replay": {"warmup": 1, "updates": 2}, "off_policy.critic_hidden": [4]}
BELIEF = MEMORY | {"method.updates": 2}
ATTENTION = {"policy.cell": "transformer", "policy.heads": 2}
CASES = {
    "varibad": ("varibad", "semi-circle", BELIEF),
    "varibad-transformer": ("varibad", "dark-room", BELIEF | ATTENTION),
    "td3": ("recurrent-td3", "wind", REPLAY),
    "td3-transformer": ("recurrent-td3", "wind", REPLAY | ATTENTION),
    "sac": ("recurrent-sac", "semi-circle", REPLAY | {"method.window": 3}),
    "discrete-sac": ("recurrent-sac", "gridworld", REPLAY),
    "hyper": ("hyper-rl2", "semi-circle", MEMORY),
    "transformer": ("rl2", "semi-circle", MEMORY | ATTENTION),
    "plain": ("rl2-plain", "gridworld", MEMORY | {"outer.damping": 0.1}),
    "cavia": ("cavia", "dark-room", {}),
}


def train(case, out, **more):
    algorithm, tasks, own = CASES[case]
    return metarl.train(
        algorithm, tasks, out=out, iterations=2, progress=False, **SMALL | own | more
    )


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("case", CASES)
def test_a_seed_repeats_resuming_is_exact_and_evaluation_leaves_training_alone(case):
    algorithm, tasks, own = CASES[case]
    findings = list(diagnose_method(algorithm, tasks, flatten(SMALL | own)))
    assert len(findings) >= 4
    assert not [finding for finding in findings if finding.verdict != "ok"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES)
def test_workers_give_the_same_run(case, tmp_path, untimed):
    alone, shared = train(case, tmp_path / "a"), train(case, tmp_path / "b", workers=2)
    for ours, theirs in zip(untimed(alone), untimed(shared), strict=True):
        assert theirs == pytest.approx(ours, rel=1e-3, abs=1e-5)
    assert shared.evaluation.returns == pytest.approx(alone.evaluation.returns, abs=1e-4)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("case", [case for case in CASES if case != "cavia"])
def test_the_export_of_an_adapted_policy_acts_as_the_policy_does(case, tmp_path):
    name = CASES[case][1].title().replace("-", "")
    env = gymnasium.make(f"metarl/{name}-v0")
    untaught = train(case, tmp_path).policy()
    policy = untaught.adapt(env.unwrapped.sample_tasks(1)[0])
    module = policy.export()
    (seen, _), reward, memory = env.reset(seed=0), 0.0, torch.zeros(module.memory_size)
    for _ in range(6):
        action = policy.act(seen, reward, deterministic=True)
        exported, memory = module(torch.tensor(seen).float(), memory, torch.tensor(reward))
        np.testing.assert_allclose(exported, np.ravel(action), atol=1e-5)
        seen, reward, *_ = env.step(action)
        reward += 0.5  # these tasks would seldom pay


class Side(tiny.Lever):
    """The sign of the action must be the hidden task's."""

    action_space = tiny.box(1, 1.0)

    def reward(self, actions):
        return ((actions[..., 0] > 0) == self.task) / self.horizon


class Slope(Side):
    """The same with a slope, which a deterministic actor needs."""

    def reward(self, actions):
        return (1 - np.abs(actions[..., 0] - self.task + 0.5)) / self.horizon


ON_POLICY = {"batch.tasks": 128, "outer.entropy": 0.02, "baseline.joint": True}
OFF_POLICY = {"batch.tasks": 32, "replay": {"warmup": 256, "updates": 10, "batch": 32}}
OFF_POLICY |= {"off_policy": {"actor_lr": 3e-3, "critic_lr": 3e-3}, "advantage.discount": 0.5}
VAE = {"baseline.kind": "network", "method": {"trials": 32, "lr": 3e-3, "kl_weight": 1e-3}}
TD3 = {"off_policy.exploration_std": 0.5, "off_policy.actor_lr": 1e-3, "replay.updates": 25}
HEAD = {"baseline.kind": "head"}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("algorithm", "family", "options"),
    [
        ("varibad", tiny.Lever, ON_POLICY | VAE),
        ("varibad", Side, ON_POLICY | VAE),
        ("hyper-rl2", Side, ON_POLICY | HEAD),
        ("recurrent-td3", Slope, OFF_POLICY | TD3),
        ("recurrent-sac", Side, OFF_POLICY),
        ("recurrent-sac", tiny.Lever, OFF_POLICY | {"off_policy.target_entropy": 0.1}),
        ("rl2", Side, ON_POLICY | HEAD | ATTENTION | {"outer.lr": 2e-3}),
        ("rl2-plain", Side, {"batch.tasks": 128, "baseline.kind": "network"}),
    ],
)
def test_it_learns_to_use_the_first_episode(algorithm, family, options):
    policy = {"memory": 16, "hidden": [32], "activation": "relu"}
    shared = {"policy": policy, "batch.episodes": 2}
    trial = tiny.Trial(algorithm, family, shared, options).train(60)
    noiseless = trial.settings.eval.deterministic
    before, after = trial.returns(1, tasks=400, episodes=1, deterministic=noiseless)
    assert after > 0.85
    assert before < 0.8  # its first step cannot know the task


ALLOWED = {"Declaration", "shipped", "component", "Settings", "OnPolicy"}
ALLOWED |= {"OffPolicyOptions", "ReplayOptions"}
"""What registers a folder, and types of the settings and base classes that a user gets anyway."""


@pytest.mark.parametrize("folder", ["varibad", "recurrent", "cavia"])
def test_the_folder_imports_only_what_a_user_s_method_can(folder):
    own = f"metarl.methods.{folder}"
    names = {
        alias.name
        for file in Path(import_module(own).__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("metarl")
        and not node.module.startswith(own)
        for alias in node.names
    }
    assert names
    assert not names - ALLOWED - set(dir(extend))
