"""GMPS and meta-DnC, each against MAML-TRPO."""

from study import Arm, Study, main

BUDGET = 2_500_000
TEST = {"eval.tasks": 100}
CENTRE = {"batch.episodes": 5, "policy.hidden": [64, 64], "inner.lr": 0.2, "inner.gae_lambda": 0.3}
"""MAML-TRPO with meta-DnC's batch, network and inner step."""

STUDIES = {
    "gmps": Study([Arm(name, name, "navigation") for name in ("gmps", "maml-small-batch")]),
    "meta-dnc": Study(
        [
            *(Arm(name, name, "navigation", TEST, BUDGET) for name in ("meta-dnc", "maml-trpo")),
            Arm("centre alone", "maml-trpo", "navigation", CENTRE | TEST, BUDGET),
        ],
        baselines=False,
    ),
    "clusters": Study(
        [Arm(name, name, "corner-momentum") for name in ("meta-dnc", "maml-trpo")], step=3
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
