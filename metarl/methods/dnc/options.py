"""The settings of Divide-and-Conquer."""

from typing import Annotated, Literal

from pydantic import Field

from metarl.config.section import Code, Count, NonNegative, Positive
from metarl.methods.component import Options
from metarl.methods.on_policy.outer import OnPolicyName


class DncOptions(Options):
    """Divide-and-Conquer. Its optimizers take their options from `outer`."""

    table = "dnc"

    partition: Code = "start"
    """`start` or `task` for k-means over start states or tasks' numbers; or your own function of
    (task, first observation), as `file.py:name` or `module:name`."""
    contexts: Count = 4
    """Clusters of k-means, each with a local policy."""
    starts: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """Starts that are drawn and divided."""
    local: OnPolicyName = "npo"
    """The local policies' optimizer."""
    central: OnPolicyName = "npo"
    """The central policy's optimizer."""
    central_share: Positive = 1.0
    """The central policy's batch, as a multiple of what the local ones collect together."""
    teachers: Literal["all", "leading"] = "all"
    """Which local policies an outer `dnc` distils. With `leading` the central one shares their
    tasks, and imitates those that are ahead of it there."""
    coupling: NonNegative = 0.02
    """Weight of the symmetric KL between local policies; 0 is the unconstrained ablation."""
    period: Count = 50
    """Iterations between full distillations, which reset the local policies."""
    epochs: Count = 30
    """Adam's passes in a full distillation. Other iterations make one."""
    minibatches: Count = 8
    """Updates per pass."""
    lr: Positive = 1e-3
    """Adam's rate in distillation."""
