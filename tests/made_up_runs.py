"""Results and run folders whose numbers are made up, so that the right answers are known."""

import json

import numpy as np

from metarl.methods import settings_file
from metarl.methods.resolve import resolve
from metarl.run.result import FewShotResult


def result(*returns, episodes=20, success=None, **fields):
    """`returns` has for each step a number, or one for each task."""
    by_task = np.array(returns, float).reshape(len(returns), -1)
    means = by_task.mean(1).tolist()
    return FewShotResult(
        means, means, means, success, by_task.tolist(), episodes, True, True, **fields
    )


def store(path, evaluations, tasks="navigation", **settings):
    """Write a run of two iterations, with `evaluations` by name."""
    (path / "evaluations").mkdir(parents=True)
    resolved = resolve("maml-trpo", tasks, None, settings)
    (path / "config.toml").write_text(settings_file.dumps(resolved))
    lines = [
        {"iteration": i, "env_steps": 10 * i, "time/iteration": 30, "return/step_1": i}
        for i in (1, 2)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for name, found in evaluations.items():
        file = "evaluation.json" if name == "final" else f"evaluations/{name}.json"
        (path / file).write_text(found.to_json())
    return path
