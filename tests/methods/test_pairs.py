"""What is built for each inner and outer pair is what the compatibility table says."""

import itertools
import math

import pytest

import tiny
from metarl import UsageError
from metarl.methods.pairs import cell
from metarl.methods.resolve import resolve
from tiny import INNER_METHODS, OUTER_METHODS

CELLS = {pair: cell(*pair) for pair in itertools.product(INNER_METHODS, OUTER_METHODS)}


def labelled(*labels):
    """Return the on-policy pairs that have one of `labels`."""
    return [p for p in itertools.product(tiny.INNER, tiny.OUTER) if CELLS[p].label in labels]


def first_iteration(inner, outer, **sections):
    small = {"inner": inner, "outer": outer, "batch.tasks": 2}
    trial = tiny.Trial("maml", tiny.Heading, small, **sections)
    before = trial.learner.params
    assert all(map(math.isfinite, trial.train(1).metrics[0].values()))
    if trial.metrics[0].get("step/rejected") == 1:  # a first-order direction need not descend
        trial.train(1)
    assert not trial.learner.params.equal(before)
    return trial


@pytest.mark.parametrize(("inner", "outer"), [p for p in CELLS if not CELLS[p].valid])
def test_a_refused_pair_names_a_valid_one(inner, outer):
    nearest = CELLS[inner, outer].nearest
    assert CELLS[nearest].valid
    with pytest.raises(UsageError, match="--inner {} --outer {}".format(*nearest)):
        first_iteration(inner, outer)


@pytest.mark.parametrize(("inner", "outer"), labelled("multi-task"))
def test_a_multi_task_pair_samples_once(inner, outer):
    (line,) = first_iteration(inner, outer).metrics
    assert [name for name in line if name.startswith("return/")] == ["return/step_0"]


@pytest.mark.parametrize(("inner", "outer"), labelled("exact", "first-order"))
def test_first_order_changes_exactly_the_pairs_labelled_exact(inner, outer):
    default = first_iteration(inner, outer)
    shifted = first_iteration(inner, outer, **{"inner.first_order": True})
    assert default.metrics[0]["kl/before"] == pytest.approx(0, abs=1e-6)
    same = default.learner.params.equal(shifted.learner.params)
    assert same == (CELLS[inner, outer].label == "first-order")


@pytest.mark.parametrize(
    ("algorithm", "chosen", "warns"),
    [
        ("maml", {"inner": "vpg", "outer": "reptile"}, True),
        ("maml", {"inner": "ppo-penalty", "outer": "ddpg"}, True),
        ("maml", {"inner": "ppo-penalty", "outer": "td3"}, False),
        ("maml", {"inner": "td3", "outer": "reptile"}, False),
        ("reptile", {}, False),  # it takes three inner steps
    ],
)
def test_a_pair_that_does_not_learn_is_marked_and_warns(algorithm, chosen, warns, caplog):
    tiny.start(resolve(algorithm, "navigation", overrides=chosen), "navigation")
    assert ("learns navigation badly" in caplog.text) == warns
    assert not chosen or str(CELLS[*chosen.values()]).endswith("!") == warns
