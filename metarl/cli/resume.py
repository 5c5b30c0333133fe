"""`metarl resume`."""

from collections.abc import Sequence

from metarl.cli.output import print_run
from metarl.cli.parsing import parse
from metarl.recipes import api
from metarl.recipes.options import validate
from metarl.recipes.settings.section import Count, Section


class Arguments(Section):
    """Continue a run from its checkpoint, with the settings stored in its folder."""

    dir: str
    """The run folder."""
    iterations: Count | None = None
    """A new total of iterations. Default: the run's own."""
    family: str | None = None
    """Where the run's tasks are now, if their file has moved or they had no name."""


def run(argv: Sequence[str]) -> None:
    given = validate(Arguments, parse(Arguments, "resume", argv, positionals=["dir"]))
    print_run(api.resume(given.dir, given.iterations, family=given.family))
