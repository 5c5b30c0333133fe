"""An actor as a plain `torch.nn.Module`, which loads where metarl is not installed.

Tracing leaves torch's own layers and generated code, and neither the classes here nor a user's.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import skip_init

from metarl.core.errors import UsageError
from metarl.core.protocols import Actor, decide, takes
from metarl.nets import memory as memories
from metarl.nets.activations import ACTIVATIONS
from metarl.nets.actors import PolicyActor
from metarl.nets.encoder import Encoder
from metarl.nets.mlp import MLP
from metarl.nets.observations import Space, examples
from metarl.nets.policies import NetworkPolicy
from metarl.nets.recurrent import GRU
from metarl.sampling.actions import ActionMap

_EXAMPLES = 7


def export(
    actor: Actor, memory: Tensor | None, actions: ActionMap, space: Space, mask_width: int = 0
) -> nn.Module:
    """Return the deterministic policy of an episode that begins with `memory`, on the CPU.

    With a `mask_width`, its last argument is an action mask of that many flags.
    """
    masked = mask_width > 0
    if hasattr(actor, "export"):
        if masked and not takes(getattr(actor.export, "__func__", actor.export), "masked"):
            raise UsageError(
                f"The `export` of {type(actor).__name__} needs the argument `masked=False`, and "
                "with it must give a module whose last argument is the action mask."
            )
        own: nn.Module = actor.export(memory, actions, **{"masked": True} if masked else {})
        return own
    if type(actor) is not PolicyActor or type(actor.policy) is not NetworkPolicy:
        kind = _AnyActor if memory is None else _AnyRecurrentActor
        return traced(kind(actor, memory, actions, space, mask_width), masked)
    exported = ExportedPolicy if actor.policy.cell is None else _Recurrent
    return traced(exported(actor, actions, actions.squash), masked)


class Exported(nn.Module):
    """Ends by mapping a sample to the environment's action.

    The last argument of `forward` is the action mask. Tracing drops it unless `masked`.
    """

    memory_size = 0
    masked = False

    def __init__(self, actions: ActionMap, squash: bool) -> None:
        super().__init__()
        self.squash = squash
        self.centre, self.scale, self.low, self.high = (
            buffer(torch.as_tensor(x))
            for x in (actions.centre, actions.scale, actions.low, actions.high)
        )

    def to_action(self, sample: Tensor) -> Tensor:
        scaled = (sample.tanh() if self.squash else sample) * self.scale + self.centre
        return scaled.clamp(self.low, self.high)


def traced(module: Exported, masked: bool = False) -> nn.Module:
    module.masked = masked
    tracer = torch.fx.Tracer()
    tracer.proxy_buffer_attributes = True  # a constant may be expanded to the batch's size
    operations = tracer.trace(module.eval().requires_grad_(False))
    graph = torch.fx.GraphModule(module, operations, type(module).__name__).cpu()
    if not masked:
        graph.graph.erase_node(graph.graph.find_nodes(op="placeholder")[-1])
        graph.recompile()
    vars(graph)["memory_size"] = module.memory_size
    return graph


class ExportedPolicy(Exported):
    """A `PolicyActor`, whose MLP may have `constant_inputs` after the encoded observation."""

    def __init__(
        self,
        actor: PolicyActor,
        actions: ActionMap,
        squash: bool,
        constant_inputs: Tensor | None = None,
    ) -> None:
        super().__init__(actions, squash)
        policy, (encoder, cell, body, _) = actor.policy, (part[0].cpu() for part in actor.own)
        self.normalize, self.head, self.bypass = actor.normalize, policy.head, policy.bypass
        self.body = _layers(policy.body, body)
        if constant_inputs is not None:
            self.body[0] = _with_constant_inputs(self.body[0], constant_inputs.cpu())
        self.observed = 0 if policy.encoder is None else policy.encoder.columns
        if policy.encoder is not None:
            self.encoder = _encoder(policy.encoder, encoder)
        if policy.cell is not None:
            self.cell, self.memory_size = _cell(policy.cell, cell), policy.cell.width

    def forward(self, observation: Tensor, action_mask: Tensor) -> Tensor:
        return self.act(self.encode(observation), action_mask)

    def encode(self, inputs: Tensor) -> Tensor:
        inputs = self.normalize(inputs)
        if not self.observed:
            return inputs
        features = self.encoder(inputs[..., : self.observed])[0]
        return torch.cat([features, inputs[..., self.observed :]], -1)

    def remember(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the MLP reads, and the memory's new state."""
        found = self.cell(encoded, state)
        outputs, state = (found, found) if isinstance(self.cell, nn.GRUCell) else found
        if self.bypass:
            outputs = torch.cat([outputs, encoded[..., : self.bypass]], -1)
        return outputs, state

    def act(self, inputs: Tensor, action_mask: Tensor) -> Tensor:
        outputs = self.body(inputs)
        if self.masked:
            outputs = self.head.masked(outputs, action_mask == 0)
        return self.to_action(self.head.mode(outputs))


class _Recurrent(ExportedPolicy):
    def forward(  # type: ignore[override]
        self, observation: Tensor, memory: Tensor, action_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        outputs, memory = self.remember(self.encode(observation), memory)
        return self.act(outputs, action_mask), memory


class _AnyActor(Exported):
    """A user's actor without noise. Its memory is counted from `blank`, so that zeros begin."""

    def __init__(
        self, actor: Actor, blank: Tensor | None, actions: ActionMap, space: Space, mask_width: int
    ) -> None:
        super().__init__(actions, actions.squash)
        name = type(actor).__name__
        if hasattr(actor, "observe"):
            raise UsageError(
                f"{name} reads rewards, so it needs its own `export(memory, actions)`."
            )

        def choose(observations: Tensor, *more: Tensor) -> list[Tensor]:
            noise = observations.new_zeros(1, observations.size(0), actions.columns)
            start = None if blank is None else more[0].unsqueeze(0) + blank
            illegal = more[-1].unsqueeze(0) == 0 if mask_width else None
            seen = observations.unsqueeze(0)
            samples, behaviour, after = decide(actor, seen, noise, start, illegal)
            if hasattr(actor, "mode") and behaviour.size(-1):
                samples = actor.mode(behaviour)
            return (
                [samples[0]] if after is None or blank is None else [samples[0], (after - blank)[0]]
            )

        inputs = [examples(space, _EXAMPLES)]
        if blank is not None:
            self.memory_size = blank.size(-1)
            inputs.append(torch.zeros(_EXAMPLES, self.memory_size))
        if mask_width:
            inputs.append(torch.ones(_EXAMPLES, mask_width))
        self.decide = _Operations(name, lambda *given: choose(*given), inputs)

    def forward(self, observation: Tensor, action_mask: Tensor) -> Tensor:
        return self.to_action(self.decide(observation, *[action_mask] * self.masked)[0])


class _AnyRecurrentActor(_AnyActor):
    def forward(  # type: ignore[override]
        self, observation: Tensor, memory: Tensor, action_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        sample, memory = self.decide(observation, memory, *[action_mask] * self.masked)
        return self.to_action(sample), memory


class _Operations(nn.Module):
    """The torch operations of a function of `[batch, column]` tensors, for any leading shape."""

    def __init__(self, name: str, function: Callable[..., Any], inputs: list[Tensor]) -> None:
        super().__init__()
        try:
            # First, so that whatever the function caches holds real tensors.
            self.outputs = len(function(*inputs))
            try:
                self.graph = _graph(function, function, inputs)
            except RuntimeError:  # code such as `len(batch)` has fixed the batch's size
                self.graph = _graph(partial(_row_by_row, function), function, inputs)
        except Exception as error:
            raise UsageError(
                f"{name} cannot be exported as plain torch operations. Keep NumPy, and branches on "
                "a tensor's values, out of it, and write x.size(0) for len(x). Tracing gave: "
                + str(error).splitlines()[0]
            ) from error

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        found = self.graph(*(values.reshape(-1, values.size(-1)) for values in inputs))
        shape = inputs[0].shape[:-1] + (-1,)  # noqa: RUF005 (a traced shape cannot be unpacked)
        return [found[i].reshape(shape) for i in range(self.outputs)]


@torch.no_grad()
def _graph(
    form: Callable[..., Any], function: Callable[..., Any], inputs: list[Tensor]
) -> torch.fx.GraphModule:
    """Trace `form`, and raise unless that gives `function`'s results for other batch sizes too."""
    trace = make_fx(lambda *x: form(*x), tracing_mode="symbolic", _allow_non_fake_inputs=True)
    graph = _without_factories(trace(*inputs))
    for rows in (slice(1), slice(1, 4)):
        some = [values[rows] for values in inputs]
        torch.testing.assert_close(graph(*some), function(*some), rtol=1e-3, atol=1e-5)
    return graph


def _row_by_row(function: Callable[..., Any], *inputs: Tensor) -> list[Tensor]:
    """`function` sees batches of one."""
    outputs = torch.vmap(function)(*(values.unsqueeze(1) for values in inputs))
    return [values.squeeze(1) for values in outputs]


def _without_factories(traced: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Turn `zeros(size)` into `input.new_zeros(size)`, which can be traced again for any batch."""
    first = traced.graph.find_nodes(op="placeholder")[0]
    for name in ("zeros", "ones", "full"):
        factory, method = (getattr(torch.ops.aten, x).default for x in (name, f"new_{name}"))
        for node in traced.graph.find_nodes(op="call_function", target=factory):
            node.target, node.args = method, (first, *node.args)
            node.update_kwarg("dtype", node.meta["val"].dtype)
    traced.recompile()
    return traced


def buffer(values: Tensor) -> Tensor:
    return nn.Buffer(values.to("cpu", torch.float32, copy=True))


def _linear(weight: Tensor, bias: Tensor) -> nn.Module:
    layer = skip_init(nn.Linear, weight.size(1), weight.size(0))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def _layers(network: MLP, params: Tensor) -> nn.Sequential:
    layers = []
    for shape in pairwise(network.sizes):
        weight, bias, params = params.tensor_split([shape[0] * shape[1], (shape[0] + 1) * shape[1]])
        layers += [_linear(weight.view(shape).T, bias), ACTIVATIONS[network.activation].module()]
    return nn.Sequential(*layers[:-1])


def _encoder(encoder: Encoder, row: Tensor) -> nn.Module:
    call = partial(encoder.function.one, row.clone(), apply=encoder.apply)
    name, inputs = type(encoder.function.module).__name__, examples(encoder.space, _EXAMPLES)
    return _Operations(name, lambda observations: [call(observations)], [inputs])


def _cell(cell: memories.Memory, row: Tensor) -> nn.Module:
    if isinstance(cell, GRU):
        w, b, u, c = (part[0] for part in cell.unpack(row.unsqueeze(0)))
        gru = skip_init(nn.GRUCell, cell.inputs, cell.units)
        gru.load_state_dict({"weight_ih": w.T, "bias_ih": b[0], "weight_hh": u.T, "bias_hh": c[0]})
        return gru
    name, own = type(cell).__name__, row.clone()
    call = partial(_as_one_member, cell, own)
    if isinstance(cell, memories.ModuleMemory):
        name = type(cell.function.module).__name__
        call = partial(cell.function.one, own, apply=memories.step)
    draws = torch.Generator().manual_seed(0)
    inputs = [torch.rand(_EXAMPLES, width, generator=draws) for width in (cell.inputs, cell.width)]
    return _Operations(name, lambda now, state: list(call(now, state)), inputs)


def _as_one_member(cell: memories.Memory, row: Tensor, *inputs: Tensor) -> list[Tensor]:
    return [found[0] for found in cell(row[None], *(values[None] for values in inputs))]


def _with_constant_inputs(layer: nn.Module, last: Tensor) -> nn.Module:
    """Return `layer` without its `last` inputs, whose share goes into the bias."""
    weight, bias = layer.state_dict().values()
    return _linear(weight[:, : -len(last)], bias + weight[:, -len(last) :] @ last)
