"""MAML-TRPO and the baselines on the ant: a hidden direction, heading, speed or goal."""

from study import BY_EPISODES, WRONG_TASK, Arm, Study, main, with_baselines

PEARL = Arm("pearl", "pearl", "ant-goal-pearl", evaluations=WRONG_TASK)

STUDIES = {
    name: Study(with_baselines(f"ant-{name}", evaluations=WRONG_TASK))
    for name in ("direction", "heading", "velocity", "goal")
} | {
    "goal-pearl": Study(
        with_baselines("ant-goal-pearl", PEARL, evaluations=WRONG_TASK), [0], plot=BY_EPISODES
    )
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
