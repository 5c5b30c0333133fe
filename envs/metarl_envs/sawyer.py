"""Meta-World's environments, with less Python in the part of a step that all of them share.

Each environment's own objects and reward stay the package's code. The results are the same to
the bit.
"""

import math
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from metaworld.sawyer_xyz_env import SawyerXYZEnv
from metaworld.utils import reward_utils

from metarl.core.tasks import Floats

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_HAND_TURN = (1, 0, 1, 0)


class Sawyer(SawyerXYZEnv):  # type: ignore[misc]
    """It stands below an environment's class, so whatever that class overrides stays as it is."""

    settled: list[Floats]
    """The states in which the hand came to rest during the reset. A task's episodes share them."""
    _settlings = 0

    def _initialize_simulation(self) -> tuple[Any, Any]:
        """Take the model that it was given, instead of loading one."""
        data = mujoco.MjData(self.model)
        self._body = cache(data.body)
        self._site = cache(data.site)
        return self.model, data

    def _reset_hand(self, steps: int = 50) -> None:
        """Only a task's first episode simulates this. The last step fills in what is derived."""
        if self._settlings == len(self.settled):
            super()._reset_hand(steps - 1)
            self.settled.append(np.empty(mujoco.mj_stateSize(self.model, _STATE)))
            mujoco.mj_getState(self.model, self.data, self.settled[-1], _STATE)
        mujoco.mj_setState(self.model, self.data, self.settled[self._settlings], _STATE)
        self._settlings += 1
        super()._reset_hand(1)

    def do_simulation(self, ctrl: Any, n_frames: int) -> None:
        """Gymnasium also works out the forces on each body, which nothing here reads."""
        self.data.ctrl[:] = ctrl
        mujoco.mj_step(self.model, self.data, n_frames)

    def set_xyz_action(self, action: Floats) -> None:
        target = self.data.mocap_pos[0]
        target += _clipped(action, -1, 1) * self.action_scale
        target[:] = _clipped(target, self.mocap_low, self.mocap_high)
        self.data.mocap_quat[0] = _HAND_TURN

    def get_body_com(self, body_name: str) -> Floats:
        return self._body(body_name).xpos

    def get_endeff_pos(self) -> Floats:
        return self._body("hand").xpos

    def _get_site_pos(self, site_name: str) -> Floats:
        return self._site(site_name).xpos.copy()

    @property
    def tcp_center(self) -> Floats:
        return (self._site("rightEndEffector").xpos + self._site("leftEndEffector").xpos) / 2

    def touching_object(self, object_geom_id: int) -> bool:
        contacts, forces = self.data.contact, self.data.efc_force
        touches = list(zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True))
        pads = (self.data.geom(name).id for name in ("leftpad_geom", "rightpad_geom"))
        return all(
            sum(forces[row] for pair, row in touches if pad in pair and object_geom_id in pair) > 0
            for pad in pads
        )

    def _get_curr_obs_combined_no_goal(self) -> Floats:
        """Return the hand's place, the gripper's opening, and each object's place and turn."""
        seen = np.zeros(4 + self._obs_obj_max_len)
        gap = self._body("rightclaw").xpos - self._body("leftclaw").xpos
        seen[:3], seen[3] = self.get_endeff_pos(), min(np.sqrt(gap.dot(gap)) / 0.1, 1.0)
        places, turns = self._get_pos_objects(), self._get_quat_objects()
        objects = seen[4:].reshape(-1, 7)[: len(places) // 3]
        objects[:, :3], objects[:, 3:] = np.reshape(places, (-1, 3)), np.reshape(turns, (-1, 4))
        return seen

    def _get_obs(self) -> Floats:
        now, before = self._get_curr_obs_combined_no_goal(), self._prev_obs
        self._prev_obs: Floats = now
        return np.concatenate((now, before, (0.0, 0.0, 0.0)))  # the goal is hidden


def on_model(kind: type, model: Any, settled: list[Floats]) -> Any:
    """Return an environment of the package's class `kind` that simulates `model`."""
    lean = _lean(kind)
    env = lean.__new__(lean)
    env.model, env.settled = model, settled
    env.__init__()
    return env


@cache
def _lean(kind: type) -> Any:
    """Return a subclass whose methods call the quicker helpers below. The package is untouched."""
    helpers = {
        "Rotation": SimpleNamespace(from_matrix=_Rotation),
        "reward_utils": SimpleNamespace(**vars(reward_utils) | {"tolerance": _tolerance}),
    }
    lean = type(kind.__name__, (kind, Sawyer), {})
    for name in ("_get_quat_objects", "compute_reward", "_gripper_caging_reward"):
        own = getattr(lean, name)
        code, names = own.__code__, own.__globals__ | helpers
        setattr(lean, name, FunctionType(code, names, name, own.__defaults__, own.__closure__))
    return lean


class _Rotation:
    """SciPy's `Rotation.from_matrix`, without its checks that the matrix is a rotation."""

    def __init__(self, matrix: Floats) -> None:
        self._rows = matrix.tolist()

    def as_quat(self) -> Floats:
        """Return x, y, z, w by Markley's (2008) rule, which starts from the largest of them."""
        m = self._rows
        trace = m[0][0] + m[1][1] + m[2][2]
        sizes = [m[0][0], m[1][1], m[2][2], trace]
        if (i := sizes.index(max(sizes))) == 3:
            q = [m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1], 1 + trace]
        else:
            j, k, q = (i + 1) % 3, (i + 2) % 3, [0.0] * 4
            q[i], q[3] = 1 - trace + 2 * m[i][i], m[k][j] - m[j][k]
            q[j], q[k] = m[j][i] + m[i][j], m[k][i] + m[i][k]
        return np.array(q) / math.sqrt(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])


def _tolerance(
    x: Any,
    bounds: tuple[float, float] = (0.0, 0.0),
    margin: Any = 0.0,
    sigmoid: str = "gaussian",
    value_at_margin: float = 0.1,
) -> Any:
    """The package's `tolerance`, which makes arrays even of a single number."""
    lower, upper = bounds
    if not (isinstance(x, float) and isinstance(margin, float) and margin > 0 and lower <= upper):
        return reward_utils.tolerance(x, bounds, margin, sigmoid, value_at_margin)
    if lower <= x <= upper:
        return 1.0
    outside = np.float64(lower - x if x < lower else x - upper) / margin
    return float(reward_utils._sigmoids(outside, value_at_margin, sigmoid))


def _clipped(values: Floats, low: Floats | int, high: Floats | int) -> Floats:
    return np.minimum(np.maximum(values, low), high)
