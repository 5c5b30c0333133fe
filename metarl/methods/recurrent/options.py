"""The settings of recurrent TD3 and SAC."""

from metarl.config.section import Count, CountOrZero, Fraction, Unit
from metarl.methods.component import Options


class RecurrentOptions(Options):
    """`off_policy` and `replay` hold the rest. `replay.batch` counts sequences here."""

    window: CountOrZero = 0
    """Steps of each sequence, which starts from a blank memory; 0 for whole trials."""
    best_share: Unit = 0.0
    """Share of each batch that is drawn from the trials with a return above the replay's mean. It
    helps where few trials earn anything, and makes the critics optimistic about luck."""
    state_embedding: Count = 32
    """Width of the layer between the observation and each memory."""
    action_embedding: CountOrZero = 8
    """The same for the last action; 0 leaves it out."""
    reward_embedding: CountOrZero = 8
    """The same for the last reward and the flag of an episode's end."""
    memory_rate: Fraction = 1.0
    """The memories' learning rate, as a share of that of the layers after them."""
