"""The bandit references against values worked by hand and a plain search."""

from fractions import Fraction

import numpy as np
import pytest


@pytest.fixture
def rules(script):
    return script("bandit_references")


def mean_total(rules, rule, arms, pulls, tasks=40_000):
    rng = np.random.default_rng(0)
    totals = rules.play(rule, rng.random((tasks, arms)), pulls, rng)
    return pytest.approx(totals.mean(), abs=4 * totals.std() / np.sqrt(tasks))


@pytest.mark.parametrize(
    ("arms", "pulls", "total"),
    [
        (1, 7, 7 / 2),
        (5, 1, 1 / 2),
        (2, 2, 13 / 12),  # 1/2, then 2/3 after a win and the other arm's 1/2 after a loss
        (2, 3, 5 / 3),  # 1/2 + (4/3 + 1) / 2: 2/3 + (2/3 3/4 + 1/3 1/2), and 1/2 + (2/3 + 1/3) / 2
    ],
)
def test_the_optimal_total_is_the_worked_one(rules, arms, pulls, total):
    assert rules.value(((0, 0),) * arms, pulls) == pytest.approx(total)


def test_sorting_the_counts_loses_nothing(rules):
    def search(history, left):
        def pull(arm):
            seen = [won for pulled, won in history if pulled == arm]
            p = Fraction(sum(seen) + 1, len(seen) + 2)
            won, lost = (search([*history, (arm, outcome)], left - 1) for outcome in (1, 0))
            return p * (1 + won) + (1 - p) * lost

        return max(map(pull, range(3))) if left else 0

    assert rules.value(((0, 0),) * 3, 5) == pytest.approx(float(search([], 5)))


def test_the_optimal_policy_explores_only_while_it_pays(rules):
    known, unknown = rules.action_values(((5, 4), (0, 0)), 1)
    assert (known, unknown) == pytest.approx((6 / 11, 1 / 2))
    known, unknown = rules.action_values(((5, 4), (0, 0)), 8)
    assert unknown > known


def test_playing_the_optimal_policy_earns_its_value(rules):
    exact = rules.value(((0, 0),) * 5, 10)
    assert exact == mean_total(rules, rules.bayes_optimal(10), 5, 10, tasks=10_000)


def test_thompson_earns_the_worked_total(rules):
    # After a win it stays with chance 2/3, and after a loss with chance 1/3.
    second = ((2 / 3 * 2 / 3 + 1 / 3 * 1 / 2) + (1 / 3 * 1 / 3 + 2 / 3 * 1 / 2)) / 2
    assert 1 / 2 + second == mean_total(rules, rules.thompson, 2, 2, tasks=400_000)


def test_ucb_scores_are_the_worked_ones(rules):
    scores = rules.ucb(0.5)(np.array([[3, 0]]), np.array([[1, 0]]), None)
    bonus = np.sqrt(2 * np.log(8) / np.array([6, 2]))
    assert scores[0] == pytest.approx([4 / 6, 1 / 2] + 0.5 * bonus)


def test_random_pulls_earn_half(rules):
    assert mean_total(rules, rules.random, 5, 10) == 5
