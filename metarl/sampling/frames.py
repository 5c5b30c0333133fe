"""Video frames with no screen, from Gymnasium's environments and from MuJoCo."""

import os
import sys
from ctypes.util import find_library
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from metarl.core.errors import UsageError
from metarl.core.tasks import Pixels

_BALL = """<mujoco>
<visual><quality shadowsize="0"/></visual><worldbody><geom size="1"/></worldbody>
</mujoco>"""


def gymnasium_frame(env: gymnasium.Env[Any, Any]) -> Pixels | None:
    """Return `env.render()` in the mode `rgb_array`, or None if it has no such mode."""
    if "rgb_array" not in (env.render_mode, *env.metadata.get("render_modes", ())):
        return None
    if (renderer := getattr(env.unwrapped, "mujoco_renderer", None)) is not None:
        require_opengl()
        if renderer.viewer is not None:  # Gymnasium draws in whichever context was used last
            renderer.viewer.make_context_current()
    if env.render_mode != "rgb_array":
        env.unwrapped.render_mode = "rgb_array"
    try:
        pixels: Any = env.render()
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise UsageError(f"Rendering needs a package that is missing: {error}") from error
    if getattr(pixels, "dtype", None) != np.uint8 or pixels.shape[2:] != (3,):
        array = isinstance(pixels, np.ndarray)
        found = f"{pixels.dtype} of shape {pixels.shape}" if array else type(pixels).__name__
        raise UsageError(
            f"`render` of {type(env.unwrapped).__name__} returned {found}. In the mode "
            "rgb_array, return a uint8 array of shape (height, width, 3)."
        )
    return np.array(pixels)


@cache
def require_opengl() -> None:
    """Choose MuJoCo's back end if there is no display and the user has not, and try it."""
    import mujoco

    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not display and not os.environ.get("MUJOCO_GL"):
        # A process can try only one. OSMesa needs no driver, so it works wherever it is found.
        os.environ["MUJOCO_GL"] = "osmesa" if find_library("OSMesa") else "egl"
    try:
        model = mujoco.MjModel.from_xml_string(_BALL)
        close_viewer(open_viewer(model, mujoco.MjData(model), 1, 1))
    except Exception as error:
        raise UsageError(
            f"MuJoCo cannot draw with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} "
            f"({type(error).__name__}: {error}). Install OSMesa, which needs no screen or GPU "
            "(`apt install libosmesa6` on Debian and Ubuntu), and set MUJOCO_GL=osmesa."
        ) from error


def open_viewer(model: Any, data: Any, width: int, height: int) -> Any:
    """Return Gymnasium's viewer. Unlike MuJoCo's, it reads MUJOCO_GL now, and not on import."""
    from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer

    class Viewer(OffScreenViewer):
        def __del__(self) -> None:
            """Gymnasium's own raises if the viewer could not be opened."""

    return Viewer(model, data, width, height)


def close_viewer(viewer: Any) -> None:
    """Free a viewer's textures in its own context, or they would be taken from another's."""
    viewer.make_context_current()
    viewer.con.free()
    viewer.free()
    # MuJoCo 3.3 frees a context again when it is collected, which raises if Python is exiting.
    del viewer.opengl_context
