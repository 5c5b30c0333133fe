"""Cameras for the MuJoCo families."""

import atexit
import copy
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metarl.core.tasks import Floats, Pixels
from metarl.sampling.frames import close_viewer, open_viewer, require_opengl

WIDTH, HEIGHT = 320, 240

_SKY, _TILES = (236, 242, 248), ((214, 221, 229), (188, 198, 210))
_ROBOT, _CUE = (0.16, 0.44, 0.78, 1.0), (0.92, 0.40, 0.10, 1.0)


class Camera:
    """Shows `data` as it is, from a direction in degrees and a distance from the point `target`."""

    def __init__(
        self,
        model: Any,
        data: Any,
        azimuth: float,
        elevation: float,
        distance: float,
        target: tuple[float, float, float] = (0.0, 0.0, 0.0),
        shadows: bool = False,
    ) -> None:
        require_opengl()
        quality = model.vis.quality
        quality.shadowsize, quality.offsamples = 512, 4
        quality.numslices, quality.numstacks = 14, 8
        model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
        model.mat_reflectance[:], model.light_castshadow[:] = 0.0, shadows
        self.data, self.viewer = data, open_viewer(model, data, WIDTH, HEIGHT)
        # Registered after MuJoCo's own exit handler, so that it runs while OpenGL is still there.
        atexit.register(weakref.finalize(self, close_viewer, self.viewer))
        view = self.viewer.cam
        view.azimuth, view.elevation, view.distance = azimuth, elevation, distance
        view.lookat[:] = target

    def __call__(self) -> Pixels:
        self.viewer.make_context_current()
        return np.array(self.viewer.render("rgb_array"))


class Follower:
    """Follows a robot over a plain floor: from the side if it moves in a plane, else from above."""

    def __init__(self, model: Any) -> None:
        import mujoco

        self._mujoco, self._model = mujoco, _repainted(model)
        self._data = mujoco.MjData(self._model)
        self._planar = model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE
        elevation, distance = (-10.0, 3.0) if self._planar else (-40.0, 4.2)
        self._camera = Camera(self._model, self._data, 90.0, elevation, distance, shadows=True)

    def __call__(
        self, positions: Floats, heading: ArrayLike = (0, 0), goal: Floats | None = None
    ) -> Pixels:
        """Return the robot, with an arrow along `heading` or towards `goal`, each `(x, y)`."""
        self._data.qpos[:] = positions
        self._mujoco.mj_kinematics(self._model, self._data)
        self._mujoco.mj_comPos(self._model, self._data)
        place = self._data.body("torso").xpos[:2]
        viewer = self._camera.viewer
        viewer.cam.lookat[:] = *place, 0.8 if self._planar else 0.4
        # The floor is laid around the scene's camera, which would otherwise be the last frame's.
        self._mujoco.mjv_updateCamera(self._model, self._data, viewer.cam, viewer.scn)
        self._data.light_xpos[0], self._data.light_xdir[0] = (*place, 3.0), (0.0, 0.0, -1.0)
        if goal is not None:
            heading = goal - place
            self._mark("CYLINDER", [0.3, 0.01, 0.0], [*goal, 0.0], np.array([0.0, 0.0, 1.0]))
        if (size := np.linalg.norm(heading)) > 0.25:
            along = np.append(heading, 0.0) / size
            middle = np.append(place, 1.75 if self._planar else 1.55)
            self._mark("ARROW", [0.035, 0.035, 1.6], middle - 0.4 * along, along)
        return self._camera()

    def _mark(self, kind: str, size: Any, start: Any, axis: Floats) -> None:
        turn, matrix = np.empty(4), np.empty(9)
        self._mujoco.mju_quatZ2Vec(turn, axis)
        self._mujoco.mju_quat2Mat(matrix, turn)
        shape = getattr(self._mujoco.mjtGeom, f"mjGEOM_{kind}")
        self._camera.viewer.add_marker(type=shape, size=size, pos=start, mat=matrix, rgba=_CUE)


def _repainted(model: Any) -> Any:
    """Return a copy in a few flat colours, which software draws quickly and a GIF stores well."""
    model = copy.copy(model)
    floor = model.geom("floor")
    model.geom_rgba[:], floor.rgba[:] = _ROBOT, 1.0
    floor.size[:] = 0.0, 0.0, 4.0  # endless, in patches of 4 m
    model.geom_matid[model.geom_bodyid > 0] = -1
    model.mat_specular[:] = 0.0
    model.mat_texuniform[:], model.mat_texrepeat[:] = 1, 1.0
    pixels, tiles = model.tex_data.reshape(-1, 3), model.tex("texplane").data
    light = tiles[..., 0] > 100
    pixels[:] = _SKY
    tiles[:] = np.where(light[..., None], *_TILES)
    model.light_diffuse[:], model.light_specular[:] = 0.3, 0.0
    model.vis.headlight.ambient[:], model.vis.headlight.diffuse[:] = 0.6, 0.3
    model.vis.headlight.specular[:] = 0.0
    model.vis.rgba.haze[:] = model.vis.rgba.fog[:] = *np.divide(_SKY, 255), 1.0
    model.stat.extent = 2.0  # the unit of the next line
    model.vis.map.shadowclip, model.vis.map.znear, model.vis.map.zfar = 1.0, 0.2, 25.0
    return model
