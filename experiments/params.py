"""MAML-TRPO and the baselines on a hopper and a walker whose physics are hidden."""

from study import Study, main, with_baselines

STUDIES = {name: Study(with_baselines(f"{name}-params")) for name in ("hopper", "walker")}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
