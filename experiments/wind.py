"""A small goal and a hidden wind: recurrent TD3, and the baselines."""

from study import Arm, Study, main, with_baselines

STUDIES = {
    "recurrent": Study([Arm("recurrent-td3", "recurrent-td3", "wind")]),
    "baselines": Study(with_baselines("wind")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
