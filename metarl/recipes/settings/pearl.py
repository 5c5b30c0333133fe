"""The settings of PEARL."""

from metarl.recipes.settings.section import Count, Section


class Pearl(Section):
    """PEARL. `off_policy` and `replay` hold the options of its SAC."""

    latent: Count = 5
    """Size of the task variable."""
