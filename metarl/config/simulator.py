"""How the environment is run, and what is read from it."""

from pydantic import field_validator

from metarl.config.section import Count, Section
from metarl.core.measures import InfoMeasure


class Simulator(Section):
    """How the environment is run, and what is read from its `info`."""

    action_mask: bool = True
    """Choose only among the actions that `info["action_mask"]` allows, where it is given."""
    measures: tuple[str, ...] = ()
    """Keys of `info` to report beside the return: `KEY` for an episode's last value, or `KEY:sum`,
    `KEY:mean`, `KEY:max` or `KEY:min`."""
    copies: Count | None = None
    """Keep at most this many instances of the environment alive in a process, and run episodes in
    turns. Default: one for each episode of a batch."""
    overlap: bool = False
    """Run the policy for half of the tasks while the other half is simulated. It needs a core that
    the simulator does not use, or a policy on a GPU. The episodes are the same."""

    @field_validator("measures")
    @classmethod
    def _readable(cls, measures: tuple[str, ...]) -> tuple[str, ...]:
        names = [InfoMeasure.parse(text).name for text in measures]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} would be reported twice.")
        return measures
