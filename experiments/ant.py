"""MAML-TRPO and the baselines on the ant: a hidden direction, heading, speed or goal."""

import numpy as np

from metarl import Run
from study import BY_EPISODES, WRONG_TASK, Arm, Study, main, with_baselines

PEARL = Arm("pearl", "pearl", "ant-goal-pearl", evaluations=WRONG_TASK)


def each_way(run: Run) -> dict[str, float]:
    """Return the metres walked after one step. A mean over both tasks could hide a one-way gait."""
    found = run.evaluations["final"]
    metres = np.array(found.measures["progress"][:2][-1])  # the oracle takes no step
    directions = np.array(found.task_values)
    return {
        "forwards": round(metres[directions > 0].mean(), 2),
        "backwards": round(metres[directions < 0].mean(), 2),
    }


STUDIES = {
    "direction": Study(with_baselines("ant-direction", evaluations=WRONG_TASK), extra=each_way),
    **{
        name: Study(with_baselines(f"ant-{name}", evaluations=WRONG_TASK), [0])
        for name in ("heading", "velocity", "goal")
    },
    "goal-pearl": Study(
        with_baselines("ant-goal-pearl", PEARL, evaluations=WRONG_TASK),
        [0],
        plot=BY_EPISODES,
        step=2,
    ),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
