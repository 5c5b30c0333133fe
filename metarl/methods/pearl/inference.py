"""How PEARL adapts: infer the task from its episodes, and act on a sample of the belief."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from metarl.algorithms.export import ExportedPolicy, traced
from metarl.algorithms.preprocess import Preprocess
from metarl.core.protocols import Decision, Params, members_for
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.core.transitions import Transitions
from metarl.methods.pearl.context import Belief, ContextEncoder
from metarl.nets.actors import PolicyActor
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.actions import ActionMap


@dataclass(frozen=True)
class LatentActor:
    """pi(a | s, z) in [-1, 1]. An episode's memory is its z, drawn once from its task's belief."""

    policy: NetworkPolicy
    params: Params
    normalize: Callable[[Tensor], Tensor]
    belief: Belief
    seeds: Sequence[Seed]
    """One for each task's draws of z."""

    def blank_memory(self, tasks: int, episodes: int) -> Tensor:
        shape = (episodes, self.belief.precision.size(1))
        noise = np.stack([seed.rng().standard_normal(shape) for seed in self.seeds], axis=1)
        return self.belief.gaussian().sample(torch.as_tensor(noise).to(self.params)).transpose(0, 1)

    def __call__(self, observations: Tensor, noise: Tensor, memory: Tensor | None) -> Decision:
        assert memory is not None
        pi = self.policy.at(self.params, torch.cat([self.normalize(observations), memory], 2)[None])
        return Decision(pi.sample(noise).tanh()[0], noise[..., :0], memory)

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return actions.new_zeros(actions.shape[:-1])

    def export(self, memory: Tensor | None, actions: ActionMap) -> nn.Module:
        assert memory is not None
        network = PolicyActor(self.policy, self.params, self.normalize)
        return traced(
            ExportedPolicy(network, actions, squash=True, constant_inputs=memory.flatten())
        )

    def for_tasks(self, part: range, total: int) -> "LatentActor":
        belief = Belief(*(members_for(values, part, total) for values in self.belief))
        return replace(self, belief=belief, seeds=[self.seeds[task] for task in part])


class PosteriorState(NamedTuple):
    """All that is kept of some tasks' episodes, however many there were."""

    belief: Belief
    tasks: range
    step: int = 0


@dataclass(frozen=True)
class PosteriorSampling:
    """A `FewShot` that changes no parameter. Step 0 acts on the prior."""

    policy: NetworkPolicy
    actor_params: Params
    encoder: ContextEncoder
    encoder_params: Params
    preprocess: Preprocess
    seed: Seed

    def start(self, tasks: range) -> PosteriorState:
        return PosteriorState(
            Belief.prior(len(tasks), self.encoder.latent, self.encoder_params), tasks
        )

    def update(self, state: PosteriorState, rollouts: Rollouts) -> PosteriorState:
        context, mask = Transitions.of(self.preprocess(rollouts)), rollouts.mask.flatten(1)
        belief = self.encoder(self.encoder_params, state.belief, context, mask)
        return PosteriorState(belief, state.tasks, state.step + 1)

    def actor(self, state: PosteriorState) -> LatentActor:
        seeds = [self.seed.child(task, state.step) for task in state.tasks]
        return LatentActor(
            self.policy, self.actor_params, self.preprocess.normalize, state.belief, seeds
        )
