"""The half of `Kit` that builds networks, as the settings and the method's hooks describe them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from metarl.algorithms.values import ValueFunction
from metarl.config.reads import unwatched
from metarl.config.settings import Settings
from metarl.core.errors import UsageError
from metarl.core.protocols import Params
from metarl.core.seeds import Seed
from metarl.core.spaces import observation_sizes
from metarl.methods import declared_options
from metarl.methods.checks import CELLS
from metarl.methods.component import Options
from metarl.methods.method import Method
from metarl.methods.networks import build_head, encoder_constructor
from metarl.methods.user_modules import Modules, constructor
from metarl.nets.critics import ValueNetwork
from metarl.nets.encoder import EncodedMLP, Encoder
from metarl.nets.memory import Memory
from metarl.nets.mlp import MLP
from metarl.nets.modules import ModuleFunction
from metarl.nets.network import Layout, Network, columns_where
from metarl.nets.observations import Space
from metarl.nets.policies import Features, NetworkPolicy
from metarl.nets.recurrent import GRU
from metarl.nets.transformer import Transformer
from metarl.sampling.episodes import EpisodeSampler

Table = TypeVar("Table", bound=Options)


class Networks:
    """Networks are built when first asked for, so that only settings with an effect are read."""

    def __init__(self, method: Method, settings: Settings, sampler: EpisodeSampler) -> None:
        self.method, self.settings = method, settings
        self.sampler = sampler
        """Runs episodes. A method may replace it by a `derived` one before it builds anything."""
        space: Any = sampler.family.observation_space
        self.observation_space: Space = space[0] if settings.oracle else space
        """The environment's own, which an encoder reads. `observed` counts what is added too."""
        self._observed = 0
        self._with_task = sum(observation_sizes(space))
        self.action_space = sampler.family.action_space
        self.seed, self.device = Seed(settings.seed), torch.device(settings.device)
        self.rng = self.seed.child("parameters").rng()
        """Draws initial parameters."""
        self.modules = Modules(self.seed.child("modules"))
        self.layouts: dict[str, Layout] = {}
        """The names and shapes of the parameters that a checkpoint holds, by network."""
        self.columns: dict[str, tuple[int, int | None]] = {}
        """Where those of them that are in the learner's row start and stop."""
        self.not_inherited: set[str] = set()
        """Entries of the learner's state that hold a setting, so that `init` leaves them alone."""
        self.asked: set[str] = set()
        """The method's hooks that have had their say, and "std" once a step sets `inner.std`."""

    @cached_property
    def policy(self) -> NetworkPolicy:
        """The policy network. A method may assign another before it builds anything else."""
        return self.build_policy()

    @cached_property
    def policy_params(self) -> Params:
        """The policy's initial parameters: one member, or one for each task with `per_task`."""
        batch, gain = self.settings.batch, self.settings.policy.head_gain
        members = range(batch.tasks if batch.per_task else 1)
        self.layouts["policy"], self.columns["policy"] = self.policy.layout, (0, self.policy.size)
        return torch.cat([self.policy.init(self.rng, gain) for _ in members]).to(self.device)

    def own(self, options: type[Table]) -> Table:
        """Return a built-in folder's options."""
        return options.of(self.settings)

    @property
    def observed(self) -> int:
        """The columns that the policy reads: those of one of the sampler's observations.

        A method that follows the observation with columns of its own, such as a belief, assigns
        their total before it asks for the policy, the baseline or the normalisers.
        """
        return self._observed or sum(observation_sizes(self.sampler.family.observation_space))

    @observed.setter
    def observed(self, columns: int) -> None:
        self._observed = columns

    @property
    def features(self) -> Features[int]:
        """How wide each of the policy's features is."""
        policy, encoder = self.policy, self.policy.encoder
        encoded = self.observed if encoder is None else encoder.outputs(self.observed)
        return Features(encoded, policy.body.sizes[0], policy.hidden_width)

    def build_policy(
        self,
        extra_inputs: int = 0,
        bypass: bool = False,
        span: Callable[[], int] = int,
        stochastic: bool = True,
        memory: Callable[[int], Memory | None] | None = None,
    ) -> NetworkPolicy:
        """Return a policy of the observation and of `extra_inputs` columns after it.

        With `bypass` the MLP reads the encoded observation beside the memory's output. `span`
        gives a GRU's longest initial time scale. `memory` maps a number of inputs to a memory, or
        to `None`, in place of the one that the settings describe.
        """
        options, encoder = self.settings.policy, self.encoder()
        inputs, own = self.observed + extra_inputs, self._with_task
        if encoder is not None:
            inputs, own = encoder.outputs(inputs), encoder.outputs(own)
        if memory is not None:
            cell = memory(inputs)
        else:
            cell = self.memory(inputs, span) if options.memory else None
        passed = own if bypass and cell is not None else 0
        head = build_head(self.settings, self.sampler.family, stochastic)
        body = self.mlp(
            inputs if cell is None else cell.outputs + passed, options.hidden, head.inputs
        )
        return NetworkPolicy(body, head, cell, encoder, passed)

    def memory(self, inputs: int, span: Callable[[], int] = int) -> Memory:
        """Return a new memory of the kind `policy.cell` and the width `policy.memory`."""
        options = self.settings.policy
        name, units = options.cell, options.memory
        if name == "gru":
            return GRU(inputs, units, span(), options.tuned)
        if name == "transformer":
            window = options.window or self.sampler.horizon
            return Transformer(inputs, units, options.layers, options.heads, window)
        make: Any = constructor(CELLS.get(name, name), "inputs, units")
        return self.modules.memory(make, inputs, units)

    def mlp(
        self, inputs: int, hidden: Sequence[int], outputs: int, activation: str | None = None
    ) -> MLP:
        """Return layers, by default with the policy's activation."""
        options = self.settings.policy
        return MLP((inputs, *hidden, outputs), activation or options.activation, options.tuned)

    def network(self, inputs: int, hidden: Sequence[int], outputs: int) -> Network:
        """Return an MLP whose inputs begin with an observation, behind an encoder of its own."""
        if (encoder := self.encoder()) is None:
            return self.mlp(inputs, hidden, outputs)
        return EncodedMLP(encoder, self.mlp(encoder.outputs(inputs), hidden, outputs))

    def encoder(self) -> Encoder | None:
        """Return a new copy of the method's encoder, if it has one."""
        self.asked.add("encoder")
        return self.modules.encoder(lambda: self.method.encoder(self), self.observation_space)  # type: ignore[arg-type]

    def configured_encoder(self) -> nn.Module | None:
        """Return a new instance of the module that `policy.encoder` names, if it names one."""
        if (name := self.settings.policy.encoder) == "none":
            return None
        make, table = encoder_constructor(name), self.settings.encoder
        given = {f"encoder.{key}": getattr(table, key) for key in table.model_extra or {}}
        options = declared_options.read(declared_options.of_constructor(make, 1), "encoder", given)
        return make(self.observation_space, **dict(options))

    def module(self, make: Callable[[], nn.Module]) -> ModuleFunction:
        """Return the module that `make` builds, as a function of rows of parameters."""
        if (function := self.modules.function(make)) is None:
            raise UsageError("kit.module needs a function that returns a torch.nn.Module.")
        return function

    def adapted_columns(self) -> Tensor | None:
        """Return `[size]`: the policy's columns that inner steps move, or `None` for all."""
        return self._chosen("adapts")

    def trained_columns(self) -> Tensor | None:
        """Return `[size]`: the policy's columns that the outer step moves, or `None` for all."""
        return self._chosen("meta_learns")

    def held_columns(self) -> Tensor | None:
        """Return `[size]`: the policy's columns that hold a setting, or `None` if none does.

        With `inner.std` the row holds the fixed standard deviation, so that a step can replace it.
        """
        with unwatched():
            return None if self.settings.inner.std is None else self.policy.log_std_mask()

    @property
    def _timed(self) -> bool:
        """Whether a baseline sees the time, as it does where it does not bootstrap."""
        if self.sampler.driver.finite_horizon:
            return True
        # The driver has obeyed the setting. Reading it here records that it has an effect.
        return self.sampler.family.finite_horizon and not self.settings.advantage.bootstrap

    @cached_property
    def value(self) -> ValueFunction | None:
        """The baseline's network, if its kind has one. It sees the time if that matters."""
        options, family = self.settings.baseline, self.sampler.family
        if options.kind in ("none", "linear"):
            return None
        clock, widths = int(self._timed), observation_sizes(family.observation_space)
        parts: list[Network]
        if options.kind == "head":
            parts = [self.mlp(self.features.hidden + clock, (), 1)]
        elif options.kind == "network":
            parts = [self.network(self.observed + clock, options.hidden, 1)]
        elif len(widths) > 1:
            parts = [self.mlp(width + clock, options.hidden, 1) for width in widths]
        else:
            raise UsageError(
                "The components baseline needs a Dict or Tuple observation with several parts. "
                "Use --baseline.kind network."
            )
        return ValueFunction(
            ValueNetwork(tuple(parts), clock, tuple(widths)),
            trunk=self.policy if options.kind == "head" else None,
            horizon=self.sampler.horizon if clock else None,
            has_kl=not options.joint and bool(options.rule),
            weight_decay=options.weight_decay,
        )

    @cached_property
    def value_params(self) -> Params:
        """The initial parameters of `value`, which are drawn after the policy's."""
        members = self.policy_params
        if self.value is None:
            return members[:, :0]
        return torch.cat([self.value.network.init(self.rng) for _ in members]).to(self.device)

    def _chosen(self, hook: str) -> Tensor | None:
        self.asked.add(hook)
        chosen = columns_where(self.policy.layout, getattr(self.method, hook))
        if (held := self.held_columns()) is not None:
            chosen = chosen & ~held
        if not chosen.any():
            raise UsageError(
                f"{type(self.method).__name__}.{hook} chooses none of the policy's parameters, "
                f"which are {', '.join(self.policy.layout)}."
            )
        return None if chosen.all() else chosen
