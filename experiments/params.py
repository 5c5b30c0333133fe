"""MAML-TRPO and the baselines on a hopper and a walker whose physics are hidden."""

from study import BY_EPISODES, NO_NOISE, WRONG_TASK, Arm, Study, main, with_baselines


def _as_in_the_papers(tasks: str, seeds: list[int]) -> Study:
    others = [
        Arm("pearl", "pearl", tasks, evaluations=WRONG_TASK),
        Arm("rl2", "rl2", tasks, evaluations=NO_NOISE),
    ]
    return Study(with_baselines(tasks, *others, evaluations=WRONG_TASK), seeds, plot=BY_EPISODES)


STUDIES = {
    **{
        name: Study(with_baselines(f"{name}-params", evaluations=WRONG_TASK), [0])
        for name in ("hopper", "walker")
    },
    "hopper-rand": _as_in_the_papers("hopper-rand-params", [0]),
    "walker-rand": _as_in_the_papers("walker-rand-params", [0, 1, 2]),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
