"""2-D navigation: the MAML paper's result, every meta preset, and sampled curvature."""

from study import Arm, Study, main

PRESETS = [
    "maml-trpo",
    "maml-vpg",
    "maml-ppo",
    "maml-npo",
    "fomaml",
    "e-maml",
    "promp",
    "meta-sgd",
    "anil",
    "reptile",
]
BUDGET = 2_500_000
TEST = {"eval.tasks": 100}
EXACT = {"outer.curvature_fraction": 1.0, **TEST}
MULTI_TASK = Arm("multi-task", "maml", "navigation", {"inner": "none", **TEST}, BUDGET)

STUDIES = {
    "paper": Study([Arm("maml-trpo", "maml-trpo", "navigation")], seeds=(3, 4, 5)),
    "presets": Study(
        [*(Arm(name, name, "navigation", TEST, BUDGET) for name in PRESETS), MULTI_TASK]
    ),
    "curvature": Study(
        [
            Arm("sampled", "maml-trpo", "navigation", TEST),
            Arm("exact", "maml-trpo", "navigation", EXACT),
        ],
        seeds=range(5),
    ),
}

if __name__ == "__main__":
    main(__doc__, STUDIES)
