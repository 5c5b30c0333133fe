"""From settings and a task family to the sampler that runs its episodes."""

import torch

from metarl.core.errors import UsageError
from metarl.core.tasks import Family
from metarl.meta.compatibility import OFF_POLICY
from metarl.recipes.catalogue import is_meta
from metarl.recipes.settings import Settings
from metarl.sampling.actions import ActionMap
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler


def build_sampler(settings: Settings, family: Family) -> EpisodeSampler:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("This torch sees no CUDA device. Use --device cpu.")
    replays = settings.off_policy_method is not None
    whole_box = replays or settings.policy.distribution == "beta"
    actions = ActionMap(
        family.action_space,
        scale=None if whole_box else settings.policy.action_scale or family.action_scale,
        squash=settings.outer.method in OFF_POLICY and is_meta(settings.algorithm),
    )
    return EpisodeSampler(Driver(family, settings.batch.horizon, actions, settings.device, replays))
