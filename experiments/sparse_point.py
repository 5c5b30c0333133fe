"""GMPS against MAML-TRPO on a point whose goal pays only nearby."""

from study import Arm, Study, main

IMITATION = {"gmps.rl_after": 0, "iterations": 37, "outer.epochs": 2, "outer.lr": 1e-3}

ARMS = [
    Arm("gmps", "gmps", "sparse-point"),
    Arm("imitation only", "gmps", "sparse-point", IMITATION),
    Arm("maml-trpo", "maml-trpo", "sparse-point"),
]
STUDIES = {"sparse-point": Study(ARMS)}

if __name__ == "__main__":
    main(__doc__, STUDIES)
