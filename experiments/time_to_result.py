"""Minutes of training until the return after one step first reaches a mark. Use a quiet machine.

The minutes include compiling, and leave out starting Python and the evaluations.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import metarl


class Mark(NamedTuple):
    algorithm: str
    tasks: str
    level: float
    every: int
    """Iterations between evaluations."""
    test_tasks: int = 200


MARKS = {
    "navigation": Mark("maml-trpo", "navigation", -13, 5),
    "small-batch": Mark("maml-small-batch", "navigation", -13, 1),
    "cheetah": Mark("maml-trpo", "cheetah-direction", 300, 20, 10),
}


class StopAt(metarl.Callback):
    def __init__(self, level: float) -> None:
        self.level, self.reached = level, False

    def on_evaluation(self, run: metarl.Run, result: metarl.FewShotResult) -> bool:
        self.reached = result.returns[1] >= self.level
        return self.reached


def line(mark: Mark, seed: int) -> str:
    stop, test = StopAt(mark.level), {"every": mark.every, "steps": 1, "final": False}
    test["tasks"] = mark.test_tasks
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        metrics = metarl.train(
            mark.algorithm,
            mark.tasks,
            out=out,
            seed=seed,
            eval=test,
            callbacks=[stop],
            progress=False,
        ).metrics
    minutes = f"{sum(row['time/iteration'] for row in metrics) / 60:.2f}"
    cells = [f"`{mark.algorithm}` on `{mark.tasks}`", mark.level, seed]
    cells += [f"{metrics[-1]['env_steps']:,}", minutes if stop.reached else f"Not in {minutes}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MARKS, default=list(MARKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    print("| | Return | Seed | Env steps | Minutes |\n" + "|---" * 5 + "|")
    for name in args.only:
        for seed in args.seeds:
            print(line(MARKS[name], seed), flush=True)


if __name__ == "__main__":
    main()
