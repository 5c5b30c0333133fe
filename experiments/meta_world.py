"""MAML-TRPO and the baselines on Meta-World, which needs an environment of its own.

ML10 and ML45 test on other kinds of task than they train on, which no oracle could be told of.
"""

from study import TRAINING_TASKS, WRONG_TASK, Arm, Study, main, with_baselines

# Each task costs 8,000 steps, so these take fewer than the 250 of ML10's and ML45's own test.
FURTHER = {name: given | {"tasks": 50} for name, given in (TRAINING_TASKS | WRONG_TASK).items()}

BOOTSTRAP = Arm(
    "bootstrap", "maml-trpo", "ml10", {"advantage.bootstrap": True}, evaluations=FURTHER
)


def _study(tasks: str, *others: Arm) -> Study:
    oracle = tasks.startswith("ml1-")
    return Study(with_baselines(tasks, *others, oracle=oracle, evaluations=FURTHER), [0])


STUDIES = {
    **{name: _study(name) for name in ("ml1-reach", "ml1-push", "ml1-pick-place")},
    "ml10": _study("ml10", BOOTSTRAP),
    "ml45": _study("ml45"),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
