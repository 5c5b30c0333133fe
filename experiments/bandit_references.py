"""Thompson sampling, UCB and the Bayes-optimal policy, on Bernoulli arms with uniform priors.

A rule takes each arm's wins and losses so far, `[task, arm]`, and gives scores. The best is pulled.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from metarl.core.tasks import Floats, Indices

Rule = Callable[[Indices, Indices, np.random.Generator], Floats]
Counts = tuple[tuple[int, int], ...]
"""Each arm's wins and losses."""


def play(rule: Rule, means: Floats, pulls: int, rng: np.random.Generator) -> Floats:
    """Return the total reward in each task of `means`, `[task, arm]`."""
    wins, losses = np.zeros((2, *means.shape), np.intp)
    tasks = np.arange(len(means))
    for _ in range(pulls):
        arms = rule(wins, losses, rng).argmax(1)
        won = rng.random(len(means)) < means[tasks, arms]
        wins[tasks, arms] += won
        losses[tasks, arms] += ~won
    return wins.sum(1).astype(float)


def random(wins: Indices, losses: Indices, rng: np.random.Generator) -> Floats:
    return rng.random(wins.shape)


def thompson(wins: Indices, losses: Indices, rng: np.random.Generator) -> Floats:
    """Draw each arm's mean from its posterior."""
    return rng.beta(1 + wins, 1 + losses)


def ucb(c: float) -> Rule:
    """UCB1, `mean + c sqrt(2 log t / n)`, where each arm starts with one win and one loss."""

    def scores(wins: Indices, losses: Indices, rng: np.random.Generator) -> Floats:
        n = wins + losses + 2
        return (wins + 1) / n + c * np.sqrt(2 * np.log(n.sum(1, keepdims=True)) / n)

    return scores


def bayes_optimal(pulls: int) -> Rule:
    """The policy with the highest expected total in a trial of `pulls`."""

    def scores(wins: Indices, losses: Indices, rng: np.random.Generator) -> Floats:
        left = pulls - int(wins[0].sum() + losses[0].sum())
        states, which = np.unique(np.stack([wins, losses], -1), axis=0, return_inverse=True)
        values = [action_values(tuple(map(tuple, state)), left) for state in states.tolist()]
        return np.array(values)[which.ravel()]

    return scores


def action_values(counts: Counts, left: int) -> list[float]:
    """Return Q(a) = p (1 + V(after a win)) + (1 - p) V(after a loss), with p the posterior mean."""

    def after(arm: int, wins: int, losses: int) -> float:
        # Arms are exchangeable, so states that differ only in their order are one.
        return value(tuple(sorted([*counts[:arm], (wins, losses), *counts[arm + 1 :]])), left - 1)

    return [
        ((w + 1) * (1 + after(arm, w + 1, n)) + (n + 1) * after(arm, w, n + 1)) / (w + n + 2)
        for arm, (w, n) in enumerate(counts)
    ]


@cache
def value(counts: Counts, left: int) -> float:
    """Return the exact expected total of the Bayes-optimal policy, with `left` pulls to go."""
    return max(action_values(counts, left)) if left else 0.0
