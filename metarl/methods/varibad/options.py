"""The settings of VariBAD."""

from typing import Literal

from metarl.config.section import Count, CountOrZero, NonNegative, Positive
from metarl.methods.component import Options


class VaribadOptions(Options):
    """The belief and its training. `policy.memory` and `policy.cell` describe its memory."""

    latent: Count = 5
    """Size of the task variable."""
    state_embedding: Count = 32
    """Width of the layer between the observation and the memory."""
    action_embedding: CountOrZero = 16
    """The same for the action; 0 leaves it out."""
    reward_embedding: CountOrZero = 16
    """The same for the reward."""
    reward_decoder: Literal["network", "table", "none"] = "network"
    """What predicts rewards: a network of the latent and the step, or one of the latent alone with
    an output for each state. A table needs a family that lists its states."""
    reward_loss: Literal["squared", "bernoulli"] = "squared"
    """The squared error, or the cross-entropy of whether the reward is above 0."""
    state_decoder: bool = False
    """Also predict next states. Tasks that differ in their dynamics need it."""
    state_weight: Positive = 1.0
    """Weight of the next state's squared error."""
    decoder_hidden: tuple[Count, ...] = (64, 32)
    """Widths of the decoders' hidden layers."""
    kl_weight: NonNegative = 0.1
    """Weight of the KL from each belief to the one before it."""
    prefixes: Count = 50
    """The beliefs of a trial that the loss sums over. A trial with more has that many drawn."""
    targets: Count = 50
    """The steps that each of those beliefs predicts. A trial with more has that many drawn."""
    lr: Positive = 1e-3
    """Adam's rate for the belief's networks and the decoders."""
    updates: Count = 10
    """Their updates in an iteration."""
    trials: Count = 10
    """Trials per update."""
    capacity: Count = 200_000
    """They are drawn from the newest trials that hold this many steps."""
