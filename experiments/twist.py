"""DnC against TRPO at equal environment steps, on a point with twisted controls."""

from study import Arm, Study, main, with_baselines


def _against_trpo(tasks: str) -> Study:
    arms = [
        Arm("trpo", "trpo", tasks),
        Arm("dnc", "dnc", tasks),
        Arm("unconstrained", "dnc", tasks, {"dnc.coupling": 0.0}),
    ]
    return Study(arms, seeds=range(5))


STUDIES = {
    "twist": _against_trpo("twist"),
    "twist-9": _against_trpo("twist-9"),
    "baselines": Study(with_baselines("twist")),
    "twist-9-baselines": Study(with_baselines("twist-9")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
