"""The off-policy update's two gradients from compiled kernels, where every network is an MLP."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from metarl.algorithms.agent import Agent
from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions, ExpectedReturns
from metarl.algorithms.top import QuantileReturns
from metarl.core.protocols import Params
from metarl.core.transitions import Transitions
from metarl.nets.critics import ActionValues
from metarl.nets.heads import OFFSETS, GaussianHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.nets.tuned import agent_launch, is_constant
from metarl.nets.tuned.job import AgentScalars, AgentShape

if TYPE_CHECKING:
    from metarl.algorithms.actor_critic import ActorCritic

LEAST_BATCH = 64
"""A smaller batch is more likely a trial run, which would not repay the second of compiling."""


@dataclass(frozen=True)
class CompiledUpdate:
    """Each gradient is one call, in place of some eighty small torch operations."""

    actor: MLP
    critic: MLP
    shape: AgentShape
    scalars: AgentScalars[float]

    @classmethod
    def of(cls, core: "ActorCritic") -> "CompiledUpdate | None":
        """Return `None` unless every part is one that the kernels have the formulas of."""
        policy, actions, returns = core.policy, core.actions, core.returns
        actor, head, critic = policy.body, policy.head, getattr(core.critics, "network", None)
        if not (
            type(core.critics) is ActionValues
            and (type(policy), type(actor), type(critic)) == (NetworkPolicy, MLP, MLP)
            and type(head) is GaussianHead
            and policy.size == actor.size
            and (head.std_mode == "state") == actions.soft
            and type(actions) in (SquashedActions, DeterministicActions)
            and type(returns) in (ExpectedReturns, QuantileReturns)
            and core.critics.count <= 2
        ):
            return None
        assert isinstance(critic, MLP)
        noise, clip, huber = 0.0, 0.0, returns.huber if isinstance(returns, QuantileReturns) else 0
        if isinstance(actions, DeterministicActions):
            noise, clip = actions.target_noise, actions.target_noise_clip
        shape = AgentShape(
            (actor.sizes, actor.activation),
            (critic.sizes, critic.activation),
            core.critics.count,
            actions.soft,
            isinstance(returns, QuantileReturns),
            core.first_critic,
        )
        scalars = AgentScalars(core.discount, noise, clip, huber, head.log_std, *OFFSETS)
        return cls(actor, critic, shape, scalars)

    def suits(self, agent: Agent, actor: Params, states: Tensor) -> bool:
        return (
            states.size(1) >= LEAST_BATCH
            and self.actor.compiles(actor, states)
            and self.critic.is_tuned
            and is_constant(agent.critic, (states.size(0), self.shape.critics * self.critic.size))
        )

    def fits(self, batch: Transitions) -> bool:
        """The kernels read whatever memory they are given, so plain torch gets any other batch."""
        states, rows = self.actor.sizes[0], batch.observations.shape[:2]
        widths = states, self.critic.sizes[0] - states, 1, states, 1
        return all(is_constant(x, (*rows, n)) for x, n in zip(batch, widths, strict=True))

    def critic_gradient(
        self,
        agent: Agent,
        actor: Params,
        alpha: Tensor,
        batch: Transitions,
        noise: Tensor,
        for_states: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the critics' gradient, and if asked the slope in each state."""
        arrays = batch._asdict() | {"actor": actor, "alpha": alpha, "noise": noise}
        arrays |= {name: getattr(agent, name) for name in ("critic", "target_critic", "optimism")}
        sizes = agent.critic.size(1), for_states * self.actor.sizes[0]
        return agent_launch.run(self.shape, self.scalars, "critic_gradient", *sizes, arrays)

    def actor_gradient(
        self, agent: Agent, actor: Params, alpha: Tensor, states: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradient in `actor`, and log pi if it is soft."""
        arrays = {"actor": actor, "critic": agent.critic, "optimism": agent.optimism}
        arrays |= {"alpha": alpha, "observations": states, "noise": noise}
        sizes = self.actor.size, int(self.shape.soft)
        return agent_launch.run(self.shape, self.scalars, "actor_gradient", *sizes, arrays)
