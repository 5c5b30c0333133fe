"""Stable-Baselines3's PPO as a baseline for `benchmark.py`. Needs the `benchmark` extra.

The defaults are its own: 64-64 tanh networks, a batch of 2048, minibatches of 64, 10 epochs.
"""

import argparse
import json
import time
from statistics import median

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id", help="a Gymnasium id")
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--segment", type=int, default=2048)
    parser.add_argument("--minibatch", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=5)
    args = parser.parse_args()

    environments = make_vec_env(args.id, args.envs, seed=0)
    model = PPO(
        "MlpPolicy", environments, n_steps=args.segment, batch_size=args.minibatch, device="cpu"
    )
    seconds = []
    for _ in range(args.iterations):
        started = time.perf_counter()
        model.learn(args.envs * args.segment, reset_num_timesteps=False)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds_per_iteration": median(seconds[1:] or seconds)}))


if __name__ == "__main__":
    main()
