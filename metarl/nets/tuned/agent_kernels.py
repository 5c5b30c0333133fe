"""Both gradients of the off-policy update, each as one pass of a tile through all its networks.

The formulas are those of `metarl.algorithms.actor_critic`, against which they are tested.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from metarl.nets.tuned.activations import exp, log_two_cosh, tanh
from metarl.nets.tuned.codegen import Address, Code, Index, Target, Value
from metarl.nets.tuned.job import AGENT_FIELDS, TILE, AgentScalars, AgentShape
from metarl.nets.tuned.layers import Layers
from metarl.nets.tuned.tiles import PANEL_VECTORS, Buffer, Samples, Tile


class AgentEmitter:
    """Emits one kernel: call one of the public methods, then compile `code`."""

    def __init__(self, shape: AgentShape, target: Target) -> None:
        self.shape, self.code, self.scratch_floats = shape, Code(target), 0
        self.job = SimpleNamespace(**{x: self.code.field(n) for n, x in enumerate(AGENT_FIELDS)})
        self.actor, self.critic = (Layers(*network, target) for network in shape[:2])
        self.region = (
            self.code.address(self.job.scratch) + self.code.worker * self.job.scratch_floats
        )
        scalars = self.code.address(self.job.scalars)
        places = range(len(AgentScalars._fields))
        self.given = AgentScalars(*((scalars + n).broadcast(target.lanes) for n in places))

        observed, self.outputs = self.actor.sizes[0], self.critic.sizes[-1]
        self.columns = self.critic.sizes[0] - observed
        self.inputs = self._buffer(self.critic.sizes[0])
        self.states, self.actions = self._part(0, observed), self._part(observed, self.columns)
        self.noise, self.weights, self.log_prob = map(self._buffer, (self.columns, 1, 1))
        self.strips = self._take(max(self.actor.strip_floats, self.critic.strip_floats))
        self.actor_h = [self.states, *map(self._buffer, self.actor.sizes[1:])]
        first = self.scratch_floats
        self._h, self._g = ([*map(self._buffer, self.critic.sizes[1:])] for _ in range(2))
        self._critic_floats = self.scratch_floats - first
        self._take(self._critic_floats * (shape.critics - 1))

    def critic_gradient(self) -> None:
        """gradient = that of the critics' loss; outputs = its slope in the states, if asked for."""
        code, job, count = self.code, self.job, self.shape.critics
        rewards, ended, targets = map(self._buffer, (1, 1, self.outputs))
        for_states = self._buffer(self.states.features)
        with self._each_tile(count * self.critic.size) as tile:
            self._read(tile, "next_observations", self.states)
            self._act(tile, following=True)
            self._judge(tile, "target_critic", count)
            self._read(tile, "rewards", rewards)
            self._read(tile, "terminated", ended)
            with tile.vectors() as at, code.loop(0, self.outputs) as j:
                value = self._combined([at.load(self._at(k)[0][-1], j) for k in range(count)])
                if self.shape.soft:
                    value = value - self.alpha * at.load(self.log_prob)
                carry = self.given.discount * (value.like(1) - at.load(ended))
                at.store(targets, j, at.load(rewards) + carry * value)

            self._read(tile, "observations", self.states)
            self._read(tile, "actions", self.actions)
            with code.loop(0, count) as k:
                row, (h, g) = self._row("critic") + k * self.critic.size, self._at(k)
                self._forward(tile, self.critic, row, h)
                with tile.vectors() as at:
                    self._error_slope(at, h[-1], targets, g[-1])
                self._backward(tile, self.critic, row, h, g, self.gradient + k * self.critic.size)
            with code.when(job.outputs.compare("!=", 0)):
                self._to_inputs(tile, count, 0, for_states)
                tile.write(for_states, self._outputs(for_states.features))

    def actor_gradient(self) -> None:
        """gradient = that of the actor's loss; outputs = log pi of its actions, if it is soft."""
        code, count = self.code, 1 if self.shape.first_critic else self.shape.critics
        for_actions = self._buffer(self.columns)
        actor_g = [self.states, *map(self._buffer, self.actor.sizes[1:])]
        with self._each_tile(self.actor.size) as tile:
            self._read(tile, "observations", self.states)
            self._act(tile, following=False)
            self._judge(tile, "critic", count)
            with tile.vectors() as at, code.loop(0, self.outputs) as j:
                values = [at.load(self._at(k)[0][-1], j) for k in range(count)]
                for k, share in enumerate(self._shares(values)):
                    at.store(self._at(k)[1][-1], j, share * at.load(self.weights) / -self.outputs)
            with code.loop(0, count) as critic:
                row = self._row("critic") + critic * self.critic.size
                self._backward(tile, self.critic, row, *self._at(critic))
            self._to_inputs(tile, count, self.states.features, for_actions)
            with tile.vectors() as at, code.loop(0, self.columns) as j:
                self._through_actions(at, j, at.load(for_actions, j), actor_g[-1])
            self._backward(
                tile, self.actor, self._row("actor"), self.actor_h, actor_g, self.gradient
            )
            if self.shape.soft:
                tile.write(self.log_prob, self._outputs(1))

    def _act(self, tile: Tile, following: bool) -> None:
        """Fill in the actions and their log pi. A soft actor's `noise` is left times its std."""
        self._forward(tile, self.actor, self._row("actor"), self.actor_h)
        self._read(tile, "noise", self.noise)
        given, outputs = self.given, self.actor_h[-1]
        with tile.vectors() as at:
            log_prob = [tile.zero - self.columns * (math.log(4) + 0.5 * math.log(math.tau))]
            with self.code.loop(0, self.columns, carried=log_prob) as j:
                u, noise = at.load(outputs, j), at.load(self.noise, j)
                if self.shape.soft:
                    log_std = given.log_std + self._bounded(at.load(outputs, j + self.columns))
                    at.store(self.noise, j, scaled := exp(log_std) * noise)
                    u = u + scaled
                    log_prob[0] += log_two_cosh(u) * 2 - log_std - noise * noise * 0.5
                action = tanh(u)
                if following and not self.shape.soft:
                    smoothing = (given.target_noise * noise).within(given.target_noise_clip)
                    action = (action + smoothing).within(action.like(1))
                at.store(self.actions, j, action)
            at.store(self.log_prob, 0, log_prob[0])

    def _through_actions(self, at: Samples, j: Value, slope: Value, out: Buffer) -> None:
        action = at.load(self.actions, j)
        for_u = slope * (action.like(1) - action * action)
        if self.shape.soft:
            weight = self.alpha * at.load(self.weights)
            for_u = for_u + action * weight * 2
            offset = at.load(self.actor_h[-1], j + self.columns)
            cut = self._bounded(offset).compare("!=", offset)
            at.store(
                out, j + self.columns, (for_u * at.load(self.noise, j) - weight).unless(cut, 0)
            )
        at.store(out, j, for_u)

    def _bounded(self, offset: Value) -> Value:
        return offset.at_least(self.given.least_offset).at_most(self.given.most_offset)

    def _combined(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        first, second = values
        if self.shape.quantiles:
            return (first + second) * 0.5 + self.optimism * abs(first - second) * 0.5**0.5
        return first.at_most(second) + second * 0  # which passes on a NaN of either

    def _shares(self, values: Sequence[Value]) -> list[Value]:
        """Return the slopes of `_combined`. The minimum is the mean less half of the gap."""
        if len(values) == 1:
            return [values[0].like(1)]
        gap = values[0] - values[1]
        sign = gap.unless(gap.compare(">", 0), 1).unless(gap.compare("<", 0), -1)
        tilt = sign * (self.optimism * 0.5**0.5 if self.shape.quantiles else -0.5)
        return [tilt + 0.5, tilt.like(0.5) - tilt]

    def _error_slope(self, at: Samples, values: Buffer, targets: Buffer, out: Buffer) -> None:
        weight, count = at.load(self.weights), self.outputs
        if not self.shape.quantiles:
            at.store(out, 0, (at.load(values) - at.load(targets)) * weight * 2)
            return
        number, huber = [weight.like(0.5)], self.given.huber
        with self.code.loop(0, count, carried=number) as i:
            value, sums = at.load(values, i), [weight.like(0)] * 2
            with self.code.loop(0, count, carried=sums) as j:
                error = (at.load(targets, j) - value).within(huber)
                sums[:] = sums[0] + error, sums[1] + error.at_least(0)
            level = number[0] / count
            slope = (level - 1) * sums[0] + (level * -2 + 1) * sums[1]
            at.store(out, i, slope * weight / (huber * count))
            number[0] += 1

    def _judge(self, tile: Tile, critics: str, count: int) -> None:
        with self.code.loop(0, count) as k:
            row = self._row(critics) + k * self.critic.size
            self._forward(tile, self.critic, row, self._at(k)[0])

    def _forward(self, tile: Tile, layers: Layers, row: Address, h: Sequence[Buffer]) -> None:
        for layer in range(layers.depth):
            layers.apply(tile, row, h, layer)

    def _backward(
        self,
        tile: Tile,
        layers: Layers,
        row: Address,
        h: Sequence[Buffer],
        g: Sequence[Buffer],
        gradient: Address | None = None,
    ) -> None:
        """Go from the last g down to g[1]."""
        for layer in reversed(range(layers.depth)):
            if gradient is not None:
                layers.add_gradient(tile, gradient, layer, [(h[layer], g[layer + 1])], self.strips)
            if layer:
                layers.pull(tile, row, h, g, layer)

    def _to_inputs(self, tile: Tile, count: int, first: int, out: Buffer) -> None:
        """Sum the critics' slopes in their inputs from `first` on."""
        rows = [self._row("critic") + k * self.critic.size for k in range(count)]
        terms = [
            (self._at(k)[1][1], self.critic.weight(row, 0).block(first, 0).T)
            for k, row in enumerate(rows)
        ]
        tile.multiply(out, terms, lambda _, total: total)

    @contextmanager
    def _each_tile(self, size: int) -> Iterator[Tile]:
        """Loop over the tiles of the chunks that this worker claims. Padding gets no weight."""
        code, job, lanes = self.code, self.job, self.code.target.lanes
        claim = partial(code.take_ticket, AGENT_FIELDS.index("claimed"))
        with code.tickets(claim, job.members * job.chunks) as ticket:
            self.member, chunk = ticket // job.chunks, ticket % job.chunks
            self.alpha, self.optimism = (
                self._row(x).broadcast(lanes) for x in ("alpha", "optimism")
            )
            self.gradient = code.address(job.gradient) + (chunk * job.members + self.member) * size
            code.clear(self.gradient, size)
            begin = chunk * job.chunk_samples
            end = (begin + job.chunk_samples).at_most(job.samples)
            with code.loop(begin, end, TILE) as self.first:
                tile = Tile(code, (end - self.first).at_most(TILE), None)
                tile.read(code.address(job.weight), self.weights, 0)
                yield tile

    def _row(self, array: str) -> Address:
        """Find this member's part of one of the job's arrays."""
        start, stride = (getattr(self.job, array + part) for part in ("", "_stride"))
        return self.code.address(start) + self.member * stride

    def _read(self, tile: Tile, array: str, buffer: Buffer) -> None:
        step = getattr(self.job, f"{array}_step")
        tile.read(self._row(array) + self.first * step, buffer, step)

    def _outputs(self, width: int) -> Address:
        sample = self.member * self.job.samples + self.first
        return self.code.address(self.job.outputs) + sample * width

    def _at(self, critic: Index) -> tuple[list[Buffer], list[Buffer]]:
        """Return a critic's h and g. All read the same inputs, and g[0] is never written."""
        h, g = (
            [self.inputs, *(replace(x, start=x.start + critic * self._critic_floats) for x in own)]
            for own in (self._h, self._g)
        )
        return h, g

    def _take(self, floats: int) -> Address:
        self.scratch_floats += floats
        return self.region + (self.scratch_floats - floats)

    def _buffer(self, features: int) -> Buffer:
        rows = features | 1  # an odd count keeps successive panels in different sets of the cache
        return Buffer(self._take(TILE * rows), features, rows * self._width)

    def _part(self, first: int, features: int) -> Buffer:
        return replace(
            self.inputs, start=self.inputs.start + first * self._width, features=features
        )

    @property
    def _width(self) -> int:
        return PANEL_VECTORS * self.code.target.lanes
