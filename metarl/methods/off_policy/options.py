"""The settings of DDPG, TD3, SAC and TOP."""

from typing import Literal

from metarl.config.section import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Unit,
)
from metarl.methods.component import Options


class OffPolicyOptions(Options):
    """The update of DDPG, TD3, SAC and TOP. Actions, noise and entropy are in [-1, 1] units."""

    table = "off_policy"

    critic_hidden: tuple[Count, ...] = (256, 256)
    """Widths of the critics' hidden layers."""
    actor_lr: Positive = 3e-4
    """Adam's rate for the actor and the temperature."""
    critic_lr: Positive = 3e-4
    """Adam's rate for the critics."""
    tau: Fraction = 0.005
    """Share of the way that target networks move at each of their updates."""
    actor_interval: Count = 1
    """Critic updates per actor update."""
    target_interval: Count = 1
    """Critic updates per target update."""
    exploration: Literal["gaussian", "ou"] = "gaussian"
    """A deterministic actor's noise: independent, or Ornstein-Uhlenbeck."""
    exploration_std: NonNegative = 0.1
    """Its standard deviation."""
    target_noise: NonNegative = 0.0
    """Standard deviation of the noise on a deterministic actor's target actions."""
    target_noise_clip: Positive = 0.5
    """Bound on that noise."""
    actor_follows: Literal["first", "min"] = "first"
    """Which of TD3's critics the actor climbs."""
    temperature: Positive = 1.0
    """SAC's initial weight on entropy."""
    tune_temperature: bool = True
    """Steer that weight toward the target entropy."""
    target_entropy: float | None = None
    """Default: minus the number of action columns."""
    quantiles: Count = 50
    """Outputs of each of TOP's critics."""
    huber: Positive = 1.0
    """Threshold of TOP's quantile Huber loss."""
    optimism: float | None = None
    """A fixed multiple of the critics' spread for TOP. Default: a bandit picks -1 or 0."""
    bandit_rate: Positive = 0.1
    """That bandit's learning rate."""
    bandit_decay: Unit = 0.9
    """Factor on an arm's weight each time it is credited."""


class ReplayOptions(Options):
    """The memory of DDPG, TD3, SAC and TOP."""

    table = "replay"

    capacity: Count = 1_000_000
    """Transitions kept, for each task where tasks have their own."""
    batch: Count = 256
    """Transitions per update, or sequences for the recurrent methods."""
    warmup: CountOrZero = 5000
    """Steps of random actions before the first update. Base and recurrent algorithms only."""
    updates_per_step: Positive = 1.0
    """Updates per environment step. Base algorithms only."""
    updates: Count = 50
    """Updates per adaptation step, or per iteration as the outer or a recurrent method."""
    save: bool = True
    """Keep it in checkpoints. Without it a resumed run refills it, and so differs."""
