"""DnC against TRPO at equal environment steps, on a point with twisted controls."""

from study import Arm, Study, main, with_baselines

ARMS = [
    Arm("trpo", "trpo", "twist"),
    Arm("dnc", "dnc", "twist"),
    Arm("unconstrained", "dnc", "twist", {"dnc.coupling": 0.0}),
]
STUDIES = {"twist": Study(ARMS, seeds=range(5)), "baselines": Study(with_baselines("twist"))}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
