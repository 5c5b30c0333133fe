"""The half-cheetah: run in a hidden direction, or at a hidden speed."""

from study import BY_EPISODES, Arm, Study, main, with_baselines

DIRECTION, VELOCITY = "cheetah-direction", "cheetah-velocity"

STUDIES = {
    "direction": Study([Arm("maml-trpo", "maml-trpo", DIRECTION)], seeds=[0]),
    "velocity": Study([Arm("maml-trpo", "maml-trpo", VELOCITY)], seeds=[0]),
    "direction-baselines": Study(
        with_baselines(DIRECTION, Arm("rl2", "rl2", DIRECTION)), plot=BY_EPISODES
    ),
    "velocity-baselines": Study(
        with_baselines(VELOCITY, Arm("pearl", "pearl", VELOCITY)), plot=BY_EPISODES
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
