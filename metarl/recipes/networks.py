"""From settings and spaces to policies, value functions and baselines."""

from metarl.algorithms.values import ValueFunction
from metarl.core.errors import UsageError
from metarl.core.spaces import Choice, Interval, action_parts, observation_sizes
from metarl.core.tasks import Family
from metarl.nets.critics import ValueNetwork
from metarl.nets.heads import BetaHead, CategoricalHead, GaussianHead, Head, ProductHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.nets.recurrent import GRU
from metarl.recipes.settings import Policy, Settings


def build_policy(settings: Policy, family: Family) -> NetworkPolicy:
    heads = [_head(settings, part) for part in action_parts(family.action_space)]
    head = heads[0] if len(heads) == 1 else ProductHead(heads)
    inputs = sum(observation_sizes(family.observation_space))
    sizes = (settings.memory or inputs, *settings.hidden, head.inputs)
    cell = GRU(inputs, settings.memory) if settings.memory else None
    return NetworkPolicy(MLP(sizes, settings.activation, settings.tuned), head, cell)


def build_value(
    settings: Settings, family: Family, policy: NetworkPolicy, horizon: int
) -> ValueFunction | None:
    """Return the baseline's network, if its kind has one. It sees the time if that matters."""
    kind, hidden = settings.baseline.kind, settings.baseline.hidden
    if kind in ("none", "linear"):
        return None
    widths = observation_sizes(family.observation_space)
    if kind == "components" and len(widths) == 1:
        raise UsageError(
            "The components baseline needs a Dict or Tuple observation with several parts. "
            "Use --baseline.kind network."
        )
    if kind == "network":
        widths = [sum(widths)]
    if kind == "head":
        widths, hidden = [policy.body.sizes[-2]], ()
    clock, activation = int(family.finite_horizon), settings.policy.activation
    parts = [MLP((n + clock, *hidden, 1), activation, settings.policy.tuned) for n in widths]
    return ValueFunction(
        ValueNetwork(tuple(parts), clock),
        trunk=policy if kind == "head" else None,
        horizon=horizon if clock else None,
        weight_decay=settings.baseline.weight_decay,
    )


def _head(settings: Policy, part: Interval | Choice) -> Head:
    if isinstance(part, Choice):
        return CategoricalHead(part.count)
    if settings.distribution == "gaussian":
        return GaussianHead(len(part.low), settings.spread, settings.std)
    if not part.bounded.all():
        raise UsageError("A Beta policy needs bounded actions. Use --policy.distribution gaussian.")
    return BetaHead(len(part.low))
