"""Which inner and outer methods combine. Settings, `metarl list` and the docs all read this."""

from dataclasses import dataclass
from typing import Literal, get_args

from metarl.core.errors import UsageError

InnerMethod = Literal[
    "none",
    "vpg",
    "vpg-gae",
    "ppo",
    "ppo-penalty",
    "trpo",
    "npo",
    "adam",
    "ddpg",
    "td3",
    "sac",
    "top",
    "dnc",
]
OnPolicyMethod = Literal["vpg", "vpg-gae", "trpo", "npo", "ppo", "ppo-penalty"]
OuterMethod = Literal[OnPolicyMethod, "imitation", "reptile", "dnc", "ddpg", "td3", "sac", "top"]

INNER_METHODS: tuple[InnerMethod, ...] = get_args(InnerMethod)
OUTER_METHODS: tuple[OuterMethod, ...] = get_args(OuterMethod)

DIFFERENTIABLE: tuple[InnerMethod, ...] = ("vpg", "vpg-gae", "ppo", "ppo-penalty")
"""Inner methods made of plain gradient steps, which the outer gradient can pass through."""

CONSTRAINED: tuple[OuterMethod, ...] = ("trpo", "npo")
"""Methods whose step size comes from the KL alone."""

OFF_POLICY: tuple[InnerMethod, ...] = ("ddpg", "td3", "sac", "top")
"""Methods that learn critics from replay. They are outer methods too."""


@dataclass(frozen=True)
class Cell:
    """One pair in the table."""

    label: Literal["multi-task", "distillation", "exact", "first-order", "refused"]
    reason: str = ""
    nearest: tuple[InnerMethod, OuterMethod] | None = None
    experimental: bool = False
    """No paper stands behind the pair."""

    @property
    def valid(self) -> bool:
        return self.label != "refused"

    def __str__(self) -> str:
        return self.label + "*" * self.experimental


def cell(inner: InnerMethod, outer: OuterMethod) -> Cell:
    """Say how `outer` learns through `inner` by default, or why it cannot."""
    if inner == "none" and outer == "reptile":
        reason = "Reptile moves toward the adapted parameters, and nothing adapts them"
        return Cell("refused", reason, nearest=("vpg", "reptile"))
    if inner in OFF_POLICY and outer != "reptile":
        reason = "it needs a critic to start from, and only Reptile trains one for it"
        return Cell("refused", reason, nearest=(inner, "reptile"))
    if inner == "dnc" and outer in ("dnc", *OFF_POLICY):
        reason = "inner dnc is a first-order step for on-policy, imitation or Reptile outer updates"
        return Cell("refused", reason, nearest=("trpo", outer))
    if inner == "none":
        return Cell("distillation" if outer == "imitation" else "multi-task")
    exact = inner in DIFFERENTIABLE and outer != "reptile"
    guided = outer == "imitation" and inner not in ("vpg", "vpg-gae")
    new = guided or inner == "dnc" or outer in ("dnc", *OFF_POLICY)
    return Cell("exact" if exact else "first-order", experimental=new)


def check_pair(inner: InnerMethod, outer: OuterMethod) -> None:
    """Refuse a pair that cannot learn, naming the nearest one that can."""
    found = cell(inner, outer)
    if found.nearest is not None:
        raise UsageError(
            f"Inner {inner} does not combine with outer {outer}: {found.reason}. "
            f"The nearest valid pair is --inner {found.nearest[0]} --outer {found.nearest[1]}."
        )


def table() -> list[list[str]]:
    """Return the table as rows of text, with its headers. A star marks an experimental pair.

    Methods whose cells are all alike share a row or a column.
    """
    rows: dict[tuple[str, ...], list[InnerMethod]] = {}
    columns: dict[tuple[str, ...], list[OuterMethod]] = {}
    for inner in INNER_METHODS:
        rows.setdefault(tuple(str(cell(inner, o)) for o in OUTER_METHODS), []).append(inner)
    for outer in OUTER_METHODS:
        columns.setdefault(tuple(str(cell(i, outer)) for i in INNER_METHODS), []).append(outer)
    body = [
        [", ".join(inners), *(str(cell(inners[0], outers[0])) for outers in columns.values())]
        for inners in rows.values()
    ]
    return [["inner \\ outer", *map(", ".join, columns.values())], *body]
