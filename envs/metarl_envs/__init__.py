"""The task families that ship with metarl. Importing this registers them with Gymnasium."""

import gymnasium

# A bandit's episode ends by itself.
_TIME_LIMITS = {
    None: ["bandit", "bandit-10", "bandit-50", "bandit-100-pulls"],
    10: ["tabular"],
    15: ["gridworld"],
    20: ["dark-room", "dense-point", "sparse-point", "twist", "twist-9"],
    60: ["semi-circle"],
    75: ["wind"],
    100: [
        *["cheetah-direction", "cheetah-homing", "cheetah-velocity"],
        *["corner", "corner-momentum", "navigation"],
    ],
    200: [
        *["ant-direction", "ant-goal", "ant-goal-pearl", "ant-heading", "ant-velocity"],
        *["cheetah-direction-200", "cheetah-velocity-200"],
        *["hopper-params", "hopper-rand-params", "walker-params", "walker-rand-params"],
    ],
    500: ["ml1-pick-place", "ml1-push", "ml1-reach", "ml10", "ml45"],
}


def _register() -> None:
    """Name each family without loading it."""
    for limit, names in _TIME_LIMITS.items():
        for name in names:
            gymnasium.register(
                f"metarl/{name.title().replace('-', '').replace('Ml', 'ML')}-v0",
                entry_point="metarl_envs.single:SingleEnv",
                max_episode_steps=limit,
                kwargs={"family": name},
            )


_register()
