"""What a user should know about how their Gymnasium environment is read, without playing it."""

from collections.abc import Iterator

import gymnasium

from metarl.core.tasks import Family
from metarl.sampling.gymnasium_family import GymnasiumFamily


def settings_taken(family: GymnasiumFamily, scales: bool = True) -> Iterator[str]:
    """Describe each attribute that changes training, in case it was named so by coincidence.

    `scales` says whether the policy uses `action_scale`.
    """
    source = family.source

    def taken(name: str, effect: str) -> str:
        return (
            f"`{name}` of {source} is {source.find(name)!r}, which is taken as a setting: "
            f"{effect}. Rename the attribute if it means something else."
        )

    def users(name: str) -> bool:
        owner = next(layer for layer in source.layers if hasattr(layer, name))
        return not _made_by(owner, "metarl", "metarl_envs")

    if scales and family.action_scale is not None and users("action_scale"):
        yield taken(
            "action_scale",
            "the policy's samples are multiplied by it, unless policy.action_scale is set",
        )
    if family.finite_horizon != family.has_tasks and users("finite_horizon"):
        effect = "no value is" if family.finite_horizon else "a value is"
        yield taken("finite_horizon", f"by default {effect} bootstrapped at the time limit")
    if family.has_tasks and not family.held_out and users("held_out"):
        yield taken("held_out", "test tasks are reported as repeating the training tasks")


def running_statistics(family: GymnasiumFamily) -> Iterator[str]:
    """Describe each wrapper that normalises by statistics of its own, as Gymnasium's two do."""
    for layer in family.source.layers:
        for attribute, option in {"obs_rms": "observations", "return_rms": "rewards"}.items():
            if attribute in vars(layer) and getattr(layer, "update_running_mean", True):
                yield (
                    f"{type(layer).__name__} keeps running statistics. Each copy of the "
                    "environment learns its own, and none is saved, so evaluation and a resumed "
                    f"run see other {option} than training did. Remove the wrapper, and use "
                    f"--preprocess.normalize-{option}."
                )


def doubtful_limit(family: GymnasiumFamily) -> Iterator[str]:
    """Describe a limit that only a spec states, if a wrapper of the user's may play on past it."""
    if family.horizon is None or family.open_ended:
        return
    for layer in _own_wrappers(family)[:1]:
        yield (
            f"Episodes are cut after {family.horizon} steps, the time limit in the spec of "
            f"{family.source}, even if {type(layer).__name__} around it would play on. Set "
            "batch.horizon to their full length."
        )


def certain_limit(family: Family) -> int | None:
    """Return the steps after which Gymnasium ends every episode, whatever the settings ask."""
    inner = family.innermost()
    if isinstance(inner, GymnasiumFamily) and inner.open_ended and not _own_wrappers(inner):
        return inner.horizon
    return None


def _own_wrappers(family: GymnasiumFamily) -> list[object]:
    """Return the wrappers whose `step` is the user's."""

    def stepping(layer: object) -> type:
        return next(kind for kind in type(layer).__mro__ if "step" in vars(kind))

    ours = f"{gymnasium.__name__}."
    return [x for x in family.source.layers[:-1] if not stepping(x).__module__.startswith(ours)]


def _made_by(layer: object, *packages: str) -> bool:
    return type(layer).__module__.partition(".")[0] in packages
