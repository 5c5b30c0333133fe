"""Settings that are each in range but make no sense together, whatever the method."""

from collections.abc import Iterator

from metarl.config.options import suggest
from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.methods.method import Method, refuse_conflicts

ENCODERS = {
    "cnn": "metarl.nets.cnn:SmallCnn",
    "bias-transformation": "metarl.nets.bias_transformation:BiasTransformation",
}
CELLS = {"lstm": "metarl.nets.memory:Lstm"}
"""The built-in modules, which are loaded as a user's are."""


def check(method: Method, settings: Settings) -> None:
    """Raise `UsageError` for the first conflict, naming the fix."""
    for message in method.check_pair(settings):
        raise UsageError(message)
    refuse_conflicts(method, "check", settings)
    for message in _shared(method, settings):
        raise UsageError(message)


def _shared(method: Method, s: Settings) -> Iterator[str]:
    if s.inner.objective and s.inner.estimator == "dice":
        yield "inner.objective and the dice estimator both set the inner objective."
    if s.batch.per_task and method.kind != "base":
        yield "One learner per task needs a base algorithm such as ppo or sac."
    if s.advantage.weights == "episode" and min(s.inner.gae_lambda, s.outer.gae_lambda) < 1:
        yield "Weighting by the episode's return needs gae_lambda 1. Use --advantage.weights to-go."
    if s.advantage.bootstrap and s.advantage.discount == 1:
        yield "With discount 1, going on for ever has no value. Use --advantage.bootstrap false."
    if s.outer.adapt_penalty and not s.outer.kl_penalty:
        yield "An adaptive penalty cannot grow from 0. Set --outer.kl-penalty above 0."
    if s.policy.distribution == "beta" and s.policy.action_scale is not None:
        yield "A Beta policy spans the whole action box. Leave out --policy.action-scale."
    if s.baseline.joint and s.baseline.rule:
        yield "A joint baseline is trained by the policy's step. Leave out --baseline.rule."
    if s.inner.std is not None and method.inner(s).replays:
        yield f"Inner {s.inner.method} does not set the policy's spread. Leave out --inner.std."
    if s.inner.std is not None and s.policy.spread != "fixed":
        yield "inner.std replaces a fixed standard deviation. Use --policy.spread fixed."
    if s.policy.cell == "transformer" and s.policy.memory % s.policy.heads:
        yield f"policy.heads must divide policy.memory, and {s.policy.heads} does not."
    for name, value, known in [
        ("encoder", s.policy.encoder, ["auto", "none", *ENCODERS]),
        ("cell", s.policy.cell, ["gru", "transformer", *CELLS]),
    ]:
        if value not in known and ":" not in value:
            yield (
                f"policy.{name} is {value}, but must be {', '.join(known)} or file.py:Name."
                f"{suggest(value, known)}"
            )
