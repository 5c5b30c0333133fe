"""Bernoulli bandits: MAML, RL2 and the baselines, beside methods that know the prior."""

from functools import partial

import numpy as np

import bandit_references as rules
from metarl.run.markup import to_markdown
from metarl_envs.bandit import Bandit, Bandit10, Bandit50
from study import BY_EPISODES, Arm, Study, main, plus_minus, with_baselines

TASKS = 10_000
EXACT_PULLS = 10
"""The Bayes-optimal policy is computed for trials up to this long."""
UCB_WEIGHTS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
FAMILIES = {
    "bandit": Bandit,
    "bandit-100-pulls": Bandit,
    "bandit-10": Bandit10,
    "bandit-50": Bandit50,
}


def references(family: Bandit, pulls: int, quick: bool) -> str:
    """Return each reference's total reward, with its interval over tasks. UCB is tuned apart."""

    def totals(rule: rules.Rule, seed: int) -> list[float]:
        rng = np.random.default_rng(seed)
        means = np.array(family.sample_tasks(10 if quick else TASKS, rng))
        return rules.play(rule, means, pulls, rng).tolist()

    c = max(UCB_WEIGHTS, key=lambda c: sum(totals(rules.ucb(c), seed=100)))
    played = {"random": rules.random, "Thompson": rules.thompson, f"UCB, c = {c}": rules.ucb(c)}
    found = {name: plus_minus(totals(rule, seed=0)) for name, rule in played.items()}
    if pulls <= EXACT_PULLS:
        found["Bayes-optimal"] = plus_minus(totals(rules.bayes_optimal(pulls), seed=0))
        found["Bayes-optimal, exact"] = f"{rules.value(((0, 0),) * family.arms, pulls):.4f}"
    return to_markdown([{"Reference": name, "Total": total} for name, total in found.items()])


def _study(tasks: str, pulls: int, batches: int) -> Study:
    """Every arm spends `pulls` on a task: MAML in `batches` equal parts, with a step between."""
    each, test = pulls // batches, {"eval.tasks": TASKS}
    rl2 = Arm("rl2", "rl2", tasks, {"batch.episodes": pulls} | test)
    maml = {"batch.episodes": each, "eval.episodes": each, "eval.steps": batches - 1} | test
    known = partial(references, FAMILIES[tasks](), pulls)
    return Study(with_baselines(tasks, rl2, settings=maml), plot=BY_EPISODES, references=known)


STUDIES = {
    "10-pulls": _study("bandit", 10, batches=2),
    "100-pulls": _study("bandit-100-pulls", 100, batches=5),
    "10-arms": _study("bandit-10", 10, batches=2),
    "50-arms": _study("bandit-50", 10, batches=2),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
