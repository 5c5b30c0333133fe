"""A point whose goal pays only nearby: GMPS, PEARL, MAML-TRPO and the baselines."""

from study import BY_EPISODES, Arm, Study, main, with_baselines

IMITATION = {"gmps.rl_after": 0, "iterations": 37, "outer.epochs": 2, "outer.lr": 1e-3}

ARMS = [
    Arm("gmps", "gmps", "sparse-point"),
    Arm("imitation only", "gmps", "sparse-point", IMITATION),
    Arm("maml-trpo", "maml-trpo", "sparse-point"),
]
PEARL = Arm("pearl", "pearl", "sparse-point")

STUDIES = {
    "sparse-point": Study(ARMS),
    "baselines": Study(with_baselines("sparse-point", PEARL), plot=BY_EPISODES),
    "dense": Study(with_baselines("dense-point")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
