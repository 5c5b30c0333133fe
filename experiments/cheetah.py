"""The half-cheetah: run in a hidden direction, or at a hidden speed."""

from study import BY_EPISODES, NOISE, Arm, Study, main, with_baselines

DIRECTION, VELOCITY = "cheetah-direction", "cheetah-velocity"
ON_THE_PAPERS_VELOCITY = [
    *(Arm(name, name, "cheetah-velocity-200") for name in ("promp", "pearl")),
    Arm("rl2", "rl2", "cheetah-velocity-200", evaluations=NOISE),
]

STUDIES = {
    "direction": Study([Arm("maml-trpo", "maml-trpo", DIRECTION)]),
    "velocity": Study([Arm("maml-trpo", "maml-trpo", VELOCITY)], seeds=[0]),
    "direction-baselines": Study(
        with_baselines(DIRECTION, Arm("rl2", "rl2", DIRECTION)), [0], plot=BY_EPISODES
    ),
    "velocity-baselines": Study(
        with_baselines(VELOCITY, Arm("pearl", "pearl", VELOCITY)), [0], plot=BY_EPISODES
    ),
    "velocity-200": Study(
        with_baselines("cheetah-velocity-200", *ON_THE_PAPERS_VELOCITY), plot=BY_EPISODES
    ),
    "direction-200": Study(with_baselines("cheetah-direction-200"), seeds=[0]),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
