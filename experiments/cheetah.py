"""MAML-TRPO on the half-cheetah: run in a hidden direction, or at a hidden speed."""

from study import Arm, Study, main

STUDIES = {
    "direction": Study([Arm("maml-trpo", "maml-trpo", "cheetah-direction")], seeds=[0]),
    "velocity": Study([Arm("maml-trpo", "maml-trpo", "cheetah-velocity")], seeds=[0]),
}

if __name__ == "__main__":
    main(__doc__, STUDIES)
