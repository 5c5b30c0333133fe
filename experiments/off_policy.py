"""DDPG, TD3, SAC and TOP: alone on Gymnasium tasks, and inside meta-learning on navigation."""

from study import Arm, Study, main

SHORT = {"eval.tasks": 100, "eval.steps": 1}
ROLES = {
    "maml-trpo": {},
    "outer td3": {"inner": "vpg", "outer": "td3"},
    "inner td3": {"inner": "td3", "outer": "reptile"},
}

STUDIES = {
    "pendulum": Study([Arm(name, name, "Pendulum-v1") for name in ("ddpg", "td3", "sac", "top")]),
    "cheetah": Study([Arm(name, name, "HalfCheetah-v5") for name in ("td3", "sac", "top")], [0]),
}

if __name__ == "__main__":
    main(__doc__, STUDIES)
