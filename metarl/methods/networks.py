"""From settings and spaces to a policy's head and to its encoder's options."""

from collections.abc import Callable

import numpy as np
from torch import nn

from metarl.config.options import Layer
from metarl.config.reads import unwatched
from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.core.spaces import Choice, Interval, action_parts, observation_sizes
from metarl.core.tasks import Family
from metarl.methods import declared_options
from metarl.methods.checks import ENCODERS
from metarl.methods.schema import replaced, values
from metarl.methods.user_modules import constructor
from metarl.nets.heads import BetaHead, CategoricalHead, GaussianHead, Head, ProductHead
from metarl.nets.observations import is_image, leaves

CHUNK_FLOATS = 10_000_000
"""With an encoder, a chunk holds this many observed numbers by default. Its graph holds more."""


def build_head(settings: Settings, family: Family, stochastic: bool = True) -> Head:
    """Return the distribution over the family's actions."""
    parts = action_parts(family.action_space)
    if len(intervals := [part for part in parts if isinstance(part, Interval)]) == len(parts):
        lows, highs = zip(*((part.low, part.high) for part in intervals), strict=True)
        parts = [Interval(np.concatenate(lows), np.concatenate(highs))]
    heads = [_head(settings, part, stochastic) for part in parts]
    return heads[0] if len(heads) == 1 else ProductHead(heads)


def with_encoder_settled(settings: Settings, family: Family, new: bool = False) -> Settings:
    """Return `settings` with `auto` decided and the encoder's options checked and complete.

    A `new` run with an encoder also gets a chunk that suits its observations.
    """
    name, space = settings.policy.encoder, family.observation_space
    if name == "auto":
        # The components baseline reads each part of the observation flat.
        wanted = any(map(is_image, leaves(space))) and settings.baseline.kind != "components"
        name = "cnn" if wanted else "none"
    changes: Layer = {"policy.encoder": name}
    if name != "none":
        changes |= encoder_options(name, settings)
        if new and settings.batch.chunk == (usual := type(settings.batch)().chunk):
            steps = CHUNK_FLOATS // sum(observation_sizes(space))
            changes["batch.chunk"] = min(usual, max(steps, 1))
    return replaced(settings, changes)


def encoder_options(name: str, settings: Settings) -> Layer:
    """Return the options that `settings` give that encoder, and the defaults of the others."""
    model = declared_options.of_constructor(encoder_constructor(name), fixed=1)
    return declared_options.completed(model, "encoder", values(settings))


def encoder_constructor(name: str) -> Callable[..., nn.Module]:
    return constructor(ENCODERS.get(name, name), "observation_space")


def _head(settings: Settings, part: Interval | Choice, stochastic: bool) -> Head:
    options = settings.policy
    if isinstance(part, Choice):
        return CategoricalHead(part.count)
    if not stochastic:
        with unwatched():  # only the mean is used
            return GaussianHead(len(part.low), options.spread, options.std)
    if options.distribution == "gaussian":
        _ = options.action_scale  # the sampler applies it to a Gaussian's samples
        spread = options.spread
        with unwatched():  # it has an effect only where an inner step is built
            if settings.inner.std is not None:
                spread = "learned"  # the row holds it, though no optimizer moves it
        return GaussianHead(len(part.low), spread, options.std)
    if not part.bounded.all():
        raise UsageError("A Beta policy needs bounded actions. Use --policy.distribution gaussian.")
    return BetaHead(len(part.low))
