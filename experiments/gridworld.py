"""VariBAD's gridworld: the methods with a memory, beside the Bayes-optimal policy."""

import numpy as np

import gridworld_references as rules
from metarl.run.markup import to_markdown
from metarl_envs.grid import Gridworld
from study import BY_EPISODES, Arm, Study, main, with_baselines

REPEATS = 500
"""Trials of posterior sampling for each goal."""


def references(quick: bool) -> str:
    """Return each reference's mean over all goals."""
    family, rng = Gridworld(), np.random.default_rng(0)
    goals, best = sorted(rules.goals(family)), rules.bayes_optimal(family)
    trials = {
        "Knowing the goal": [(rules.knowing(goal), goal) for goal in goals],
        "Bayes-optimal": [(best, goal) for goal in goals],
        "Posterior sampling": [
            (rules.posterior_sampling(rng), goal) for goal in goals * (1 if quick else REPEATS)
        ],
    }
    rows = []
    for name, played in trials.items():
        means = np.mean([rules.play(family, *trial) for trial in played], 0)
        episodes = {f"Episode {k}": f"{mean:.3f}" for k, mean in enumerate(means, start=1)}
        rows.append({"Reference": name, **episodes, "Total": f"{means.sum():.3f}"})
    return to_markdown(rows)


STUDIES = {
    "memory": Study(
        [
            *(Arm(name, name, "gridworld") for name in ("varibad", "hyper-rl2", "rl2")),
            Arm("transformer", "rl2", "gridworld", {"policy.cell": "transformer"}),
        ],
        plot=BY_EPISODES,
        references=references,
    ),
    "baselines": Study(with_baselines("gridworld")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
