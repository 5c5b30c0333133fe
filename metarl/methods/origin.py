"""The trained run that `init` names, and the settings that its weights bring with them."""

from pathlib import Path

from metarl.config.options import Layer
from metarl.core.errors import UsageError
from metarl.methods import settings_file
from metarl.methods.schema import values
from metarl.run.folder import RunFolder

NETWORK = (
    *("policy.hidden", "policy.activation", "policy.encoder", "policy.memory", "policy.cell"),
    *("policy.distribution", "policy.spread", "policy.action_scale", "encoder.", "oracle"),
    *("policy.layers", "policy.heads", "policy.window"),
    *("preprocess.normalize_observations", "preprocess.observation_clip"),
)
"""The settings that say what function a policy's weights stand for."""


def located(init: str, seed: int) -> str:
    """Return the path that a run records."""
    return str(Path(init.replace("{seed}", str(seed))).expanduser().resolve())


def folder_of(init: str) -> RunFolder:
    """Return the run, at the checkpoint that `init` means."""
    try:
        folder = RunFolder.of_checkpoint(Path(init))
    except UsageError as error:
        raise UsageError(f"For init: {error}") from None
    if not folder.started:
        raise UsageError(f"For init: {init} has no checkpoint yet.")
    return folder


def network_settings(init: str) -> Layer:
    """Return those of the trained run's settings that its weights depend on."""
    stored = values(settings_file.stored(folder_of(init).config))
    names = (*NETWORK, *["policy.std"] * (stored["policy.spread"] == "fixed"))
    return {name: value for name, value in stored.items() if name.startswith(names)}
