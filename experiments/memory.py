"""Every method with a memory on one family, for the same number of environment steps."""

from study import BY_EPISODES, Arm, Study

BUDGET = 2_000_000
METHODS = ("rl2", "hyper-rl2", "varibad", "recurrent-sac")


def with_a_memory(tasks: str, *others: str) -> Study:
    """`others` are further methods, which only suit these tasks' actions."""
    arms = [Arm(name, name, tasks, env_steps=BUDGET) for name in (*METHODS, *others)]
    transformer = Arm("transformer", "rl2", tasks, {"policy.cell": "transformer"}, BUDGET)
    return Study([*arms, transformer], plot=BY_EPISODES)
