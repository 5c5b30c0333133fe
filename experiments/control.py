"""The base algorithms on ordinary Gymnasium tasks, with their shipped presets."""

from study import Arm, Study, main


def _on(tasks: str, *algorithms: str) -> Study:
    return Study([Arm(name, name, tasks) for name in algorithms])


STUDIES = {
    "cartpole": _on("CartPole-v1", "ppo", "ppo-penalty", "trpo", "npo", "vpg", "vpg-gae"),
    "pendulum": _on("Pendulum-v1", "ppo", "trpo"),
    "hopper": _on("Hopper-v5", "ppo", "trpo"),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
