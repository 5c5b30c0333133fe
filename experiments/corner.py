"""Sparse corners, where exploring before adaptation matters: three meta-gradient estimators."""

from study import Arm, Study, main

STUDIES = {
    "estimators": Study([Arm(name, name, "corner") for name in ("maml-trpo", "e-maml", "promp")]),
}

if __name__ == "__main__":
    main(__doc__, STUDIES)
