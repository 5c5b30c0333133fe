"""DnC against TRPO at equal environment steps, on a half-cheetah that runs home."""

from study import Arm, Study, main, with_baselines

ARMS = [
    Arm("trpo", "trpo", "cheetah-homing"),
    Arm("dnc", "dnc", "cheetah-homing"),
    Arm("unconstrained", "dnc", "cheetah-homing", {"dnc.coupling": 0.0}),
]
STUDIES = {"homing": Study(ARMS), "baselines": Study(with_baselines("cheetah-homing"))}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
