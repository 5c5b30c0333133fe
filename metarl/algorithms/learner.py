"""What every learner keeps between iterations, and does around each one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from metarl.algorithms.fine_tuning import Adapter, FineTuning
from metarl.algorithms.preprocess import Preprocess
from metarl.algorithms.weights import Trained
from metarl.core.errors import RunError
from metarl.core.problem import StepState, Update
from metarl.core.protocols import Actor, FewShot, Metrics, Params
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.core.tasks import Task
from metarl.nets.actors import PolicyActor
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.replay import Replay
from metarl.sampling.trial_replay import TrialReplay


@dataclass(kw_only=True)
class PolicyLearner(ABC):
    """A `Learner` of a policy's parameters. Subclasses say how to collect data and learn."""

    policy: NetworkPolicy
    params: Params
    seed: Seed
    sampler: EpisodeSampler
    preprocess: Preprocess = field(default_factory=Preprocess)
    parameter_noise: float = 0.0
    held: torch.Tensor | None = None
    """`[policy.size]`: columns that hold a setting, and so get no parameter noise."""
    own_tasks: Sequence[Task] | None = None
    """With a member for each of some fixed tasks: those tasks."""
    save_replay: bool = True
    state: StepState = field(default_factory=dict)

    iteration: int = field(default=0, init=False)
    env_steps: int = field(default=0, init=False)
    collected: list[Rollouts] = field(default_factory=list, init=False)
    sampling_time: float = field(default=0.0, init=False)

    @abstractmethod
    def learn(self, params: Params) -> Update:
        """Collect this iteration's rollouts, starting from `params`, and improve on them."""

    @abstractmethod
    def few_shot(self, schedule: Schedule) -> FewShot[Any]:
        """Return test-time adaptation from the current parameters."""

    def iterate(self) -> Metrics:
        self.prepare()
        started, self.collected = time.perf_counter(), []
        self.sampling_time = self.sampler.driver.seconds = 0.0
        self.iteration += 1
        # The noise stays fixed from sampling through the update, so the rollouts are on-policy
        # and the change is a step on the mean parameters (Plappert et al. 2018).
        start = self.params + self._noise() if self.parameter_noise else self.params
        params, self.state, metrics = self.learn(start)
        params = params.to(start.dtype)  # returns are float64, and would spread that to an update
        if not params.isfinite().all():
            raise RunError("The update diverged: the parameters are not finite. Lower the rate.")
        self.params = self.params + (params - start) if self.parameter_noise else params
        for raw in self.collected:
            self.env_steps += raw.steps
            self.preprocess = self.preprocess.after_observations(raw)
        self.collected = []
        times = {
            "time/sampling": self.sampling_time,
            "time/environment": self.sampler.driver.seconds,
            "time/update": time.perf_counter() - started - self.sampling_time,
        }
        return {"env_steps": self.env_steps} | metrics | times

    def stream(self, purpose: str) -> Seed:
        """Return this iteration's random stream for "tasks", "sampling" or "update"."""
        return self.seed.child(purpose, self.iteration)

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Count the time inside as sampling."""
        started = time.perf_counter()
        yield
        self.sampling_time += time.perf_counter() - started

    def actor_of(self, params: Params) -> PolicyActor:
        """Return what acts with `params`, on observations that are normalised as `accept` does."""
        return PolicyActor(self.policy, params, self.preprocess.normalize)

    def accept(self, raw: Rollouts) -> Rollouts:
        """Count `raw` as training experience, and return it preprocessed."""
        self.collected.append(raw)
        self.preprocess = self.preprocess.after_rewards(raw)
        return self.preprocess(raw)

    def state_dict(self) -> dict[str, Any]:
        replays = self.replays() if self.save_replay else {}
        return {
            "iteration": self.iteration,
            "env_steps": self.env_steps,
            "params": self.params,
            "step": dict(self.state),
            "preprocess": self.preprocess.state_dict(),
            **{name: replay.state_dict() for name, replay in replays.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        found = {**state["step"], "params": state["params"]}
        for name, own in {**self.state, "params": self.params}.items():
            if isinstance(own, torch.Tensor) and name in found and found[name].shape != own.shape:
                raise RunError(
                    f"It has {found[name].numel()} parameters in `{name}`, and these settings and "
                    f"spaces give {own.numel()}. Restore the run's networks and environment."
                )
        self.iteration, self.env_steps = state["iteration"], state["env_steps"]
        saved = [state["params"], state["step"], state["preprocess"]]
        self.params, self.state, moments = tree_map_only(
            torch.Tensor, lambda x: x.to(self.params.device), saved
        )
        self.preprocess = self.preprocess.loaded(moments)
        for name in self.replays().keys() & state.keys():
            self.replays()[name].load_state_dict(state[name])

    def start_from(self, trained: Trained) -> None:
        """Take a trained run's networks and normalisers. Counts, replay and moments start anew."""
        params, device = trained.params(self.params), self.params.device
        self.params, self.state = params, trained.step_state(self.state, self.params, params)
        saved, own = trained.state.get("preprocess", {}), self.preprocess.state_dict()
        shared = {name: saved[name] for name in own.keys() & saved.keys()}
        self.preprocess = self.preprocess.loaded(
            tree_map_only(torch.Tensor, lambda x: x.to(device), shared)
        )

    def replays(self) -> Mapping[str, Replay | TrialReplay]:
        """Return the learner's replays by name. A checkpoint holds them if `save_replay`."""
        return {}

    def prepare(self) -> None:  # noqa: B027
        """Do what only training needs, and refuse what it could not use. It may be called again."""

    def experts(self, wanted: int) -> tuple[Sequence[Task], Actor]:
        """Return tasks, and an actor that is good at each. `wanted` counts if there is a choice."""
        assert self.own_tasks is not None
        method = self.few_shot(Schedule())
        return self.own_tasks, method.actor(method.start(range(len(self.own_tasks))))

    def _noise(self) -> Params:
        noise = np.zeros(self.params.shape)
        noise[:, : self.policy.size] = self.stream("noise").rng().standard_normal(self.policy.size)
        if self.held is not None:
            noise[:, self.held.nonzero().flatten().tolist()] = 0
        return self.parameter_noise * torch.as_tensor(noise).to(self.params)


@dataclass(kw_only=True)
class FineTuner(PolicyLearner):
    """A learner whose parameters adapt to a task by on-policy steps."""

    adapter: Adapter

    def few_shot(self, schedule: Schedule) -> FewShot[Any]:
        return FineTuning(self.policy, self.params, self.preprocess, self.adapter, schedule)
