"""The settings of RL2."""

from metarl.recipes.settings.section import NonNegative, Section


class Rl2(Section):
    """RL2. A trial is `batch.episodes` episodes of one task, and `outer` holds PPO's options."""

    prediction: NonNegative = 0.0
    """Weight of an extra loss that has the network predict each action's reward; 0 for none."""
