"""2-D navigation: GMPS on few environment steps, and meta-DnC against MAML-TRPO."""

from study import Arm, Study, main

BUDGET = 2_500_000
TEST = {"eval.tasks": 100}

STUDIES = {
    "gmps": Study([Arm("gmps", "gmps", "navigation")]),
    "meta-dnc": Study(
        [Arm(name, name, "navigation", TEST, BUDGET) for name in ("meta-dnc", "maml-trpo")]
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
