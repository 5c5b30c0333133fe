"""A run's behaviour on test tasks, as a drawing or a video."""

import os
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from metarl.api.placement import placed
from metarl.api.runs import changed, on_family, opened, runnable, trained
from metarl.config.references import short_name
from metarl.core.errors import UsageError
from metarl.core.modes import own_modes
from metarl.run.folder import RunFolder, replacing
from metarl.tasks import sources
from metarl.tools.media import log_media

if TYPE_CHECKING:
    from metarl.core.tasks import Task
    from metarl.run.few_shot import Evaluator
    from metarl.tasks.families import TaskSource

MOST_TASKS = 6


@own_modes()
def render(
    run: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    steps: int | None = None,
    tasks: int | None = None,
    seed: int | None = None,
    family: "TaskSource | None" = None,
    checkpoint: int | str | None = None,
) -> Path:
    """Show the evaluation's first `tasks` before and after adaptation, and return the file.

    It is a GIF if the family has frames, and otherwise a PNG of the family's drawings, over
    the method's beliefs if it has any.
    """
    folder = trained(Path(run)).at(checkpoint)
    settings = placed(on_family(changed(runnable(folder), {"eval.steps": steps}), family))
    if tasks is not None:
        if not isinstance(tasks, int) or not 1 <= tasks <= MOST_TASKS:
            raise UsageError(f"One picture shows 1 to {MOST_TASKS} tasks, not {tasks!r}.")
        settings = changed(settings, {"eval.tasks": max(tasks, settings.eval.tasks)})
    evaluation_seed = changed(settings, {"seed": seed}).seed
    source = sources.recall(settings.tasks, folder.path) if family is None else family

    from metarl.api.scoring import Test
    from metarl.run import behaviour, beliefs
    from metarl.run.recording import record

    with opened(settings, source, Test(evaluation_seed)) as job:
        iteration = job.restore(folder, any_tasks=True)
        evaluator, name = job.evaluator, short_name(sources.record(source))
        played = evaluator.sampler.family
        tested = evaluator.test_tasks()
        shown = tested[: tasks or (3 if played.has_tasks else 1)]
        film = _has_frames(evaluator, shown[0], name)
        path = _destination(out, folder, ".gif" if film else ".png")
        method = job.few_shot()
        title = f"{job.title}, iteration {iteration}"
        if steps := evaluator.steps:
            title += f", {steps} adaptation step{'s' * (steps > 1)}"
        with replacing(path) as file:
            if film:
                behaviour.write_video(played, record(evaluator, method, shown, film), title, file)
            else:
                if beliefs.can_show(method, played):
                    trials = beliefs.record(evaluator, method, shown)
                    figure = beliefs.drawing(played, shown, trials, title)
                else:
                    figure = behaviour.drawing(
                        played, record(evaluator, method, shown, film), title
                    )
                figure.savefig(file, format="png", dpi=130)
    log_media(folder.path, [path])
    return path


def _has_frames(evaluator: "Evaluator", task: "Task", name: str) -> bool:
    """Try the family's camera, then its drawing, and refuse a family that has neither."""
    import numpy as np
    from matplotlib.figure import Figure

    from metarl.sampling.guard import reported

    driver = evaluator.sampler.driver
    driver.open(1, 1)
    driver.reset(np.arange(1), [task], [evaluator.seed])
    with reported("Rendering"):
        if driver.family.frame() is not None:
            return True
        try:
            driver.family.draw(Figure().add_subplot(), task, [])
        except NotImplementedError:
            raise UsageError(
                f"{name} has nothing to show. A Gymnasium environment needs `render`, and "
                '"rgb_array" in metadata["render_modes"]. A `Family` needs `frame` or `draw`.'
            ) from None
    return False


def _destination(out: str | PathLike[str] | None, folder: RunFolder, suffix: str) -> Path:
    path = folder.path / f"behaviour{suffix}" if out is None else Path(out).expanduser()
    if path.suffix.lower() != suffix or path.is_dir():
        kind = "a video" if suffix == ".gif" else "a drawing"
        raise UsageError(
            f"These tasks give {kind}, so --out must name a {suffix} file, not {path}."
        )
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UsageError(f"{path.parent} is not a folder that can be written to. Choose an --out.")
    return path.absolute()
