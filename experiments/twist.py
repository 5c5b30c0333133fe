"""DnC against TRPO at equal environment steps, on a point with twisted controls."""

from study import Arm, Study, main

ARMS = [
    Arm("trpo", "trpo", "twist"),
    Arm("dnc", "dnc", "twist"),
    Arm("unconstrained", "dnc", "twist", {"dnc.coupling": 0.0}),
]
STUDIES = {"twist": Study(ARMS, seeds=range(5))}

if __name__ == "__main__":
    main(__doc__, STUDIES)
