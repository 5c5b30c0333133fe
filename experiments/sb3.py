"""Stable-Baselines3 or SBX, its twin in JAX, as a baseline. Needs the `benchmark` extra.

PPO has 64-64 tanh networks and 10 epochs of minibatches of 64. SAC and TD3 have 256-256 ReLU
networks and one update on 256 transitions per step, after a first iteration of random actions.
"""

import argparse
import importlib
import json
import time
from statistics import median

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env


def build(library: str, algorithm: str, tasks: str, envs: int, segment: int) -> BaseAlgorithm:
    model = getattr(importlib.import_module(library), algorithm.upper())
    environments = make_vec_env(tasks, envs, seed=0)
    if algorithm == "ppo":
        return model("MlpPolicy", environments, n_steps=segment, batch_size=64, device="cpu")
    return model(
        "MlpPolicy",
        environments,
        learning_starts=envs * segment,
        batch_size=256,
        train_freq=segment if library == "sbx" else 1,  # SBX compiles a whole run of updates
        gradient_steps=envs * segment if library == "sbx" else -1,
        policy_kwargs={"net_arch": [256, 256]},
        device="cpu",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["ppo", "sac", "td3"])
    parser.add_argument("tasks", help="a Gymnasium id")
    parser.add_argument(
        "--library", choices=["stable_baselines3", "sbx"], default="stable_baselines3"
    )
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--segment", type=int, default=2048, help="steps per env and iteration")
    parser.add_argument("--iterations", type=int, default=4)
    args = parser.parse_args()

    model, seconds = build(args.library, args.algorithm, args.tasks, args.envs, args.segment), []
    for _ in range(args.iterations):
        started = time.perf_counter()
        model.learn(args.envs * args.segment, reset_num_timesteps=False)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds_per_iteration": median(seconds[1:] or seconds)}))


if __name__ == "__main__":
    main()
