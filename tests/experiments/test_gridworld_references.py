"""The gridworld's references against values worked by hand."""

import numpy as np
import pytest

from metarl_envs.grid import Gridworld


def test_the_references_have_their_worked_values(script):
    rules, family, rng = script("gridworld_references"), Gridworld(), np.random.default_rng(0)

    def mean(rule):
        return np.mean([rules.play(family, rule(goal), goal) for goal in rules.goals(family)], 0)

    # Arriving at step t earns 16.1 - 1.1 t, and the goals' mean distance is 96 / 21.
    known, best = 16.1 - 1.1 * 96 / 21, rules.bayes_optimal(family)
    searching = (sum(16.1 - 1.1 * t for t in range(2, 16)) - 7 * 1.5) / 21
    assert mean(rules.knowing) == pytest.approx([known] * 4)
    assert mean(lambda _: best) == pytest.approx([searching, known, known, known])
    sampled = mean(lambda _: rules.posterior_sampling(rng))
    assert 0 < sampled[0] < searching < sampled[1] < known
