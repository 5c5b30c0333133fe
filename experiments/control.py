"""The base algorithms on ordinary Gymnasium tasks, with their shipped presets."""

from study import NO_NOISE, Arm, Study, main


def _on(tasks: str, *algorithms: str, seeds: tuple[int, ...] = (0, 1, 2)) -> Study:
    """The Stable-Baselines3 zoo scores without noise, so each run is scored that way too."""
    return Study([Arm(name, name, tasks, evaluations=NO_NOISE) for name in algorithms], seeds)


STUDIES = {
    "cartpole": _on("CartPole-v1", "ppo", "ppo-penalty", "trpo", "npo", "vpg", "vpg-gae"),
    "pendulum": _on("Pendulum-v1", "ppo", "trpo"),
    "hopper": _on("Hopper-v5", "ppo", "trpo", seeds=(3, 4, 5)),  # ppo was tuned on 0 to 2
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
