"""MAML-TRPO and the baselines on the ant: a hidden direction, heading, speed or goal."""

from study import Study, main, with_baselines

STUDIES = {
    name: Study(with_baselines(f"ant-{name}"))
    for name in ("direction", "heading", "velocity", "goal")
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
