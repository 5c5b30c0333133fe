"""Environments as a user would write them, some of which go wrong on request."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np


@dataclass(frozen=True)
class Goal:
    place: float


class Walk(gymnasium.Env):
    """A noisy walk to a goal. Tasks differ in length, in how they end, and in what they report.

    A process that finds the file `fuse` in the middle of an episode removes it and dies.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    finite_horizon = False

    def __init__(self, fuse=None):
        self.fuse = fuse

    def sample_tasks(self, count):
        return [Goal(place) for place in self.np_random.uniform(-1, 1, count)]

    def set_task(self, task):
        assert isinstance(task, Goal)
        self.goal = task.place

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.clock = self.np_random.normal(0, 0.1), 0
        self.length = int(30 + 20 * self.goal + self.np_random.integers(5))
        return self.observe(), {}

    def step(self, action):
        self.burn()
        self.place += 0.2 * action[0] + np.random.normal(0, 0.01)
        self.clock += 1
        distance, over = abs(self.place - self.goal), self.clock >= self.length
        info = {"success": distance < 0.2} if self.goal > 0.3 else {}
        return self.observe(), -distance, over and self.goal < 0, over and self.goal >= 0, info

    def observe(self):
        return np.array([self.place, self.clock / 50], np.float32)

    def burn(self):
        if self.fuse and self.clock == 5:
            try:
                Path(self.fuse).unlink()
            except FileNotFoundError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


class Echo(Walk):
    """The reward is the task."""

    def set_task(self, task):
        self.goal, self.task = -1, task

    def step(self, action):
        return self.observe(), self.task, True, False, {}


class Troubled(Walk):
    """While the file `switch` exists, it does what the file says. It keeps a helper process."""

    helper = None

    def __init__(self, switch="switch"):
        super().__init__()
        self.switch = Path(switch)

    def burn(self):
        if "METARL_WORKER" not in os.environ or self.clock:
            return
        Troubled.helper = Troubled.helper or subprocess.Popen(["sleep", "600"], close_fds=False)
        match self.switch.read_text() if self.switch.exists() else "":
            case "exit":
                sys.exit(3)
            case "raise":
                raise OSError("the licence server is down")
            case "hang":
                self.switch.with_suffix(".hung").touch()
                sum(range(10**18))  # in C, and holding the interpreter's lock
        time.sleep(0.001)
