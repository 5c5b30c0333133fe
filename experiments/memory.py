"""Every method with a memory on one family, for the same number of environment steps."""

from functools import partial

from study import BY_EPISODES, TRAINING_TASKS, Arm, Study

BUDGET = 2_000_000
METHODS = ("rl2", "hyper-rl2", "varibad", "recurrent-sac")


def with_a_memory(tasks: str, *others: str) -> Study:
    """`others` are further methods, which only suit these tasks' actions."""
    arm = partial(Arm, tasks=tasks, env_steps=BUDGET, evaluations=TRAINING_TASKS)
    # Without noise, the episodes that are scored are not those that the memory holds.
    rows = [arm(x, x, settings={"eval.deterministic": False}) for x in (*METHODS, *others)]
    transformer = arm("transformer", "rl2", settings={"policy.cell": "transformer"})
    return Study([*rows, transformer], plot=BY_EPISODES)
