"""Random decision processes: MAML, RL2 and the baselines, on trials of ten episodes."""

from study import BY_EPISODES, Arm, Study, main, trial, with_baselines

TEST = {"eval.tasks": 1000}
MAML = {"batch.episodes": 5, "eval.episodes": 5, "eval.steps": 1, **TEST}
RL2 = Arm("rl2", "rl2", "tabular", trial(10) | TEST)

STUDIES = {"baselines": Study(with_baselines("tabular", RL2, settings=MAML), plot=BY_EPISODES)}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
