"""2-D navigation: the MAML paper's result, the baselines, every method, and sampled curvature."""

from study import BY_EPISODES, NO_NOISE, Arm, Study, main, with_baselines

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
ONE_STEP = {"eval.steps": 1, **TEST}
EXACT = {"outer.curvature_fraction": 1.0}
MULTI_TASK = Arm("multi-task", "maml", "navigation", {"inner": "none", **TEST}, BUDGET)
PAPER = Arm("maml-trpo", "maml-trpo", "navigation", evaluations={"paper": {"rate_floor": 0.5}})
PEARL = Arm("pearl", "pearl", "navigation", evaluations=NO_NOISE)
# Tuned on seed 100. Longer pretraining shrinks the policy's spread until fine-tuning diverges.
BASELINES = with_baselines(
    "navigation", multi_task={"iterations": 60, "inner.lr": 0.25}, random={"inner.lr": 2.0}
)

STUDIES = {
    "paper": Study([PAPER], seeds=range(6)),
    "baselines": Study(BASELINES),
    "untuned": Study(with_baselines("navigation", oracle=False)[1:], baselines=False),
    "methods": Study([Arm("rl2", "rl2", "navigation"), PEARL, *BASELINES], plot=BY_EPISODES),
    "presets": Study(
        [*(Arm(name, name, "navigation", TEST, BUDGET) for name in PRESETS), MULTI_TASK],
        baselines=False,
    ),
    "cavia": Study([Arm("cavia", "cavia", "navigation")]),
    "explore": Study(
        [Arm(name, name, "navigation") for name in ("maml-explore", "maml-small-batch")]
    ),
    "samples": Study(
        [Arm("small-batch", "maml-small-batch", "navigation", {"eval.every": 1, **ONE_STEP})],
        checkpoints=[25_000, 50_000, 75_000, 100_000, 125_000],
        baselines=False,
    ),
    "recurrent": Study([Arm("recurrent-sac", "recurrent-sac", "navigation")]),
    "curvature": Study(
        [
            Arm("sampled", "maml-trpo", "navigation"),
            Arm("exact", "maml-trpo", "navigation", EXACT),
        ],
        seeds=range(5),
        baselines=False,
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
