"""Sparse corners, where exploring before adaptation matters: estimators, and baselines."""

from study import Arm, Study, main, with_baselines

STUDIES = {
    "estimators": Study([Arm(name, name, "corner") for name in ("maml-trpo", "e-maml", "promp")]),
    "baselines": Study(with_baselines("corner")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
