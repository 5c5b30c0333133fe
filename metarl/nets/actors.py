"""The actor that fixes a policy's parameters for a sampler."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from metarl.core.errors import RunError
from metarl.core.protocols import ArrayActor, Decision, Params, members_for
from metarl.core.tasks import Floats
from metarl.nets.heads import ILLEGAL_LOGIT, GaussianHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.nets.tuned import kernels_for


def as_they_are(observations: Tensor) -> Tensor:
    return observations


class PolicyActor:
    """Acts with members that each take an equal run of the tasks: one each, or one for all."""

    def __init__(
        self,
        policy: NetworkPolicy,
        params: Params,
        normalize: Callable[[Tensor], Tensor] = as_they_are,
    ) -> None:
        self.policy, self.normalize = policy, normalize
        self.own = policy.split(params.detach())

    @property
    def params(self) -> Params:
        return torch.cat(list(self.own), 1)

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        cell = self.policy.cell
        return None if cell is None else self.own.body.new_zeros(tasks, episodes, cell.width)

    def __call__(
        self,
        observations: Tensor,
        noise: Tensor,
        memory: Tensor | None,
        illegal: Tensor | None = None,
    ) -> Decision:
        if len(observations) % len(self.own.body):
            raise RunError(
                f"PolicyActor has {len(self.own.body)} rows of parameters for {len(observations)} "
                "tasks. Give one for each task or one for all, and repeat a task to try several."
            )
        inputs = self._by_member(self.normalize(observations))
        state = None if memory is None else self._by_member(memory)
        illegal = None if illegal is None else illegal.reshape(*inputs.shape[:2], -1)
        pi, state = self.policy.step(self.own, inputs, state, illegal)
        actions = pi.sample(self._by_member(noise))
        if illegal is not None:
            # About once in 1e7 draws, rounding lands on an end of the range that is illegal.
            legal = pi.log_prob(actions).unsqueeze(-1) > ILLEGAL_LOGIT / 2
            actions = actions.where(legal, self.mode(pi.pack()).to(actions))
        actions = actions.view_as(noise)
        memory = None if state is None else state.reshape(*noise.shape[:2], -1)
        return Decision(actions, pi.pack().reshape(*noise.shape[:2], -1), memory)

    def on_arrays(self, tasks: int, episodes: int) -> ArrayActor | None:
        """Return the same decisions without torch, whose calls are most of a small step's time.

        Only a tuned MLP for the mean, beside a spread that no state changes, has that form.
        """
        policy, params, body, head = self.policy, self.own.body, self.policy.body, self.policy.head
        parts = type(self), type(policy), type(body), type(head), policy.encoder, policy.cell
        normalize = (
            np.copyto if self.normalize is as_they_are else getattr(self.normalize, "into", None)
        )
        if parts != (PolicyActor, NetworkPolicy, MLP, GaussianHead, None, None) or not normalize:
            return None
        inputs = params.new_zeros(len(params), tasks // len(params) * episodes, body.sizes[0])
        if head.inputs != head.columns or tasks % len(params) or not body.compiles(params, inputs):
            return None
        outputs, forward = kernels_for(body.sizes, body.activation).prepared(params, inputs)
        blank = head(self.own.head, outputs.zero_()).pack().view(tasks, episodes, -1)
        std, packed = blank[..., head.columns :].exp().numpy(), blank.numpy()
        seen, mean = (x.view(tasks, episodes, -1).numpy() for x in (inputs, outputs))

        def act(observations: Floats, noise: Floats) -> tuple[Floats, Floats]:
            normalize(seen, observations.reshape(seen.shape))
            forward()
            behaviour = packed.copy()
            behaviour[..., : head.columns] = mean
            return mean + std * noise, behaviour

        return act

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor:
        return self.policy.unpack(behaviour).log_prob(actions)

    def mode(self, behaviour: Tensor) -> Tensor:
        """Return each packed distribution's mean, or its likeliest choice."""
        return self.policy.head.mode(behaviour, packed=True)

    def for_tasks(self, part: range, total: int) -> "PolicyActor":
        actor = copy.copy(self)
        actor.own = self.policy.split(members_for(self.params, part, total))
        return actor

    def _by_member(self, values: Tensor) -> Tensor:
        body = self.own.body
        if values.dim() != 3 or values.size(0) != body.size(0):
            values = values.reshape(body.size(0), -1, values.size(-1))
        return values if values.dtype is body.dtype else values.to(body.dtype)
