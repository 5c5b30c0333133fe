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
BUDGET = 3_000_000
MULTI_TASK = Arm("multi-task", "maml", "navigation", {"inner": "none"}, BUDGET)

STUDIES = {
    "paper": Study([Arm("maml-trpo", "maml-trpo", "navigation")]),
    "promp": Study([Arm("promp", "promp", "navigation")]),
    "presets": Study(
        [*(Arm(name, name, "navigation", {}, BUDGET) for name in PRESETS), MULTI_TASK]
    ),
    "curvature": Study(
        [
            Arm("sampled", "maml-trpo", "navigation", {}, BUDGET),
            Arm("exact", "maml-trpo", "navigation", {"outer.curvature_fraction": 1.0}, BUDGET),
        ],
        seeds=range(5),
    ),
}

if __name__ == "__main__":
    main(__doc__, STUDIES)
