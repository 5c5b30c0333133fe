"""DDPG, TD3, SAC and TOP on Gymnasium tasks. `pairs.py` has them inside meta-learning."""

from study import Arm, Study, main

STUDIES = {
    "pendulum": Study([Arm(name, name, "Pendulum-v1") for name in ("ddpg", "td3", "sac", "top")]),
    "cheetah": Study([Arm(name, name, "HalfCheetah-v5") for name in ("td3", "sac", "top")], [1]),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
