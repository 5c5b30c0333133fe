"""MAML-TRPO and the baselines on Meta-World, which needs an environment of its own.

ML10 and ML45 test on other kinds of task than they train on, which no oracle could be told of.
"""

from study import TRAINING_TASKS, WRONG_TASK, Study, main, with_baselines

# Each task costs 8,000 steps, so these take fewer than the 250 of ML10's and ML45's own test.
FURTHER = {name: given | {"tasks": 50} for name, given in (TRAINING_TASKS | WRONG_TASK).items()}

STUDIES = {
    name: Study(with_baselines(name, oracle=name.startswith("ml1-"), evaluations=FURTHER), [0])
    for name in ("ml1-reach", "ml1-push", "ml1-pick-place", "ml10", "ml45")
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
