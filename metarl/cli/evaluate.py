"""`metarl evaluate`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from metarl.api.evaluation import evaluate
from metarl.cli.output import print_result
from metarl.cli.parsing import parse
from metarl.config.environment import EnvTable
from metarl.config.options import validate
from metarl.config.section import Count, CountOrZero, Positive, Section, Unit
from metarl.core.errors import UsageError


class Arguments(Section):
    """Measure a run's return on test tasks after each adaptation step. Defaults are the run's.

    --env.NAME changes an argument of the environment, as for a test outside the training range."""

    dir: str
    """The run folder, or a folder of runs such as a sweep's."""
    name: str | None = None
    """Store the result under this name, for `metarl plot --evaluation`."""
    steps: CountOrZero | None = None
    """Adaptation steps, however many the run trained with."""
    tasks: Count | None = None
    """Test tasks."""
    task_list: str | None = None
    """Exactly these tasks, in order: a JSON list, or a file that holds one."""
    split: Literal["train", "test"] | None = None
    """Score the training tasks, or by default the test tasks."""
    episodes: Count | None = None
    """Episodes per task that each step adapts on."""
    scored: Count | None = None
    """Score this many separate episodes per task and step."""
    seed: CountOrZero | None = None
    """Seed of the test tasks and their episodes."""
    rate_decay: Positive | None = None
    """Each adaptation step beyond the trained ones is this multiple of the one before; 1 keeps the
    training rate."""
    rate_floor: Unit | None = None
    """The multiple never falls below this."""
    family: str | None = None
    """Where test tasks come from, if not the run's own source."""
    env: EnvTable = EnvTable()
    deterministic: bool | None = None
    """Score episodes without action noise. Discrete actions are then the likeliest."""
    wrong_task: bool = False
    """A control: score each task after adapting to another of the tasks."""
    horizon: Count | None = None
    """Steps after which the evaluation's episodes are cut."""
    checkpoint: str | None = None
    """`best`, or an iteration that was kept. Default: the last."""
    workers: CountOrZero | None = None
    """Processes that sample. Default: this one alone."""
    ray: str | None = None
    """Run the workers on the Ray cluster at this HOST:PORT. Default: this machine."""
    as_json: bool = Field(default=False, alias="json")
    """Print one JSON object instead of the table."""


def run(argv: Sequence[str]) -> None:
    given = validate(Arguments, parse(Arguments, "evaluate", argv, positionals=["dir"]))
    options = given.model_dump(exclude={"dir", "as_json", "task_list"})
    if given.task_list is not None:
        if given.tasks is not None:
            raise UsageError("--task-list says how many tasks there are. Leave out --tasks.")
        options["tasks"] = _tasks(given.task_list)
    with redirect_stdout(sys.stderr):  # an environment that prints must not break the JSON
        found = evaluate(given.dir, **options)
    if not isinstance(found, dict):
        print(found.to_json()) if given.as_json else print_result(found)
    elif given.as_json:
        print(json.dumps({name: json.loads(result.to_json()) for name, result in found.items()}))
    else:
        print("\n\n".join(f"{name}\n{result}" for name, result in found.items()))


def _tasks(given: str) -> list[Any]:
    is_text = given.lstrip().startswith(("[", "{"))
    try:
        tasks = json.loads(given if is_text else Path(given).expanduser().read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the list of tasks {given}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"The list of tasks {given} is not valid JSON: {error}.") from None
    if not isinstance(tasks, list):
        raise UsageError(f"{given} must be a list, with an entry for each task.")
    return tasks
