"""A point whose goal pays only nearby: GMPS, PEARL, MAML-TRPO and the baselines."""

from study import BY_EPISODES, NO_NOISE, Arm, Study, main, with_baselines

# 44 iterations of MAML take as many steps as GMPS and its experts together.
LENGTHS = {"gmps": {}, "maml-trpo": {"iterations": 44}, "maml-explore": {"iterations": 44}}

ARMS = [
    Arm(name, name, "sparse-point", length, evaluations=NO_NOISE)
    for name, length in LENGTHS.items()
]
PEARL = Arm("pearl", "pearl", "sparse-point")

STUDIES = {
    "sparse-point": Study(ARMS),
    "baselines": Study(with_baselines("sparse-point", PEARL), plot=BY_EPISODES),
    "dense": Study(with_baselines("dense-point")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
