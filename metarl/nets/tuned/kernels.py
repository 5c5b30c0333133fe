"""The network and its derivatives in closed form, emitted as code for one shape of network.

J is the Jacobian of the outputs f in the parameters, and H(u) the Hessian of u.f.
In a kernel `with_inputs`, both are taken in the parameters and the inputs together.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise

from metarl.nets.tuned import rows
from metarl.nets.tuned.codegen import Address, Code, Target, Value
from metarl.nets.tuned.job import TILE, Job
from metarl.nets.tuned.layers import Layers
from metarl.nets.tuned.tiles import PANEL_VECTORS, Buffer, Cell, Matrix, Tile

# A first layer with this few inputs is cheaper to compute again than to fetch from memory.
RECOMPUTED_INPUTS = 8
SCRATCH_PARTS = 6  # two each for h and its tangent, and two for gradients


class Emitter:
    """Emits one kernel: call one of the public methods, then compile `code`."""

    def __init__(
        self, sizes: tuple[int, ...], activation: str, target: Target, with_inputs: bool = False
    ) -> None:
        self.with_inputs = with_inputs
        self.lowest = 0 if with_inputs else 1  # the first level that has tangents and gradients
        self.sizes, self.activation, self.depth = sizes, activation, len(sizes) - 1
        self.layers = Layers(sizes, activation, target)
        self.recomputes = self.depth > 1 and sizes[0] <= RECOMPUTED_INPUTS
        self.kept_sizes = (sizes[0], *sizes[2:]) if self.recomputes else sizes
        self.panel_samples = PANEL_VECTORS * target.lanes
        self.kept_panel = self._panel_floats(self.kept_sizes)
        # Each part has room for a tile at every layer. Two strips follow them.
        self.scratch_part = TILE // self.panel_samples * self._panel_floats(sizes)
        self.scratch_floats = SCRATCH_PARTS * self.scratch_part + 2 * self.layers.strip_floats
        self.code = Code(target)
        self.job = Job(*map(self.code.field, range(len(Job._fields))))

    def forward(self) -> None:
        """outputs = f(inputs)."""
        with self._each_tile(has_gradient=False) as tile:
            tile.read(self._samples(self.job.inputs, self.sizes[0]), self.h[0])
            for layer in range(self.depth):
                self.layers.apply(tile, self.params, self.h, layer)
            tile.write(self.h[-1], self._samples(self.job.outputs, self.sizes[-1]))

    def forward_single(self) -> None:
        """outputs = f(inputs), for one sample of each member; nothing is kept."""
        code, job = self.code, self.job
        with code.tickets(self._claim, job.members) as member:
            params = code.address(job.params) + member * job.params_stride
            h = [buffer.start for buffer in self._scratch(0)]
            h[0] = code.address(job.inputs) + member * self.sizes[0]
            h[-1] = code.address(job.outputs) + member * self.sizes[-1]
            for layer, (fan_in, width) in enumerate(pairwise(self.sizes)):
                terms = [(Matrix(h[layer], 0), self.layers.weight(params, layer), fan_in)]
                out, bias = Matrix(h[layer + 1], 0), Matrix(self.layers.bias(params, layer), 0)
                finish = partial(self.layers.activate, layer + 1)
                rows.multiply(code, out, terms, partial(code.blocks, 1, 1), width, 1, bias, finish)

    def pullback(self) -> None:
        """gradient = J^T w; the part for the parameters is computed only if it is asked for.

        From g[depth] = w: dW[l] = h[l]^T g[l + 1] and g[l] = act' * (g[l + 1] W[l]^T).
        """
        with self._each_tile(has_gradient=True) as tile:
            h, g = self.h, self._scratch(2)
            self._read_optional(tile, self.job.pulled, g[-1])
            with self._unless_zero(tile, g):
                self._restore(tile)
                for layer in reversed(range(self.depth)):
                    with self.code.when(self.job.gradient.compare("!=", 0)):
                        self._add_gradient(tile, layer, [(h[layer], g[layer + 1])])
                    if layer >= self.lowest:
                        self.layers.pull(tile, self.params, h, g, layer)

    def curvature(self) -> None:
        """outputs = J v and gradient = H(u) v + J^T w, as far as each is asked for.

        This is the derivative of the forward pass and of the pullback of u, as the parameters
        move along v = (V, c) and u moves along w. The tangent of the forward pass is
        dh[l + 1] = act' * (h[l] V[l] + dh[l] W[l] + c[l]), from dh[0] = dx or 0.
        """
        with self._each_tile(has_gradient=True) as tile:
            job, h = self.job, self.h
            dh, g, dg = self._activations(job.kept_tangent, 2), self._scratch(4), self._scratch(5)
            tangent = self.code.address(job.tangent) + self.member * job.tangent_stride
            self._restore(tile)

            def push(layer: int) -> None:
                terms = [(h[layer], self.layers.weight(tangent, layer))]
                if layer >= self.lowest:
                    terms.append((dh[layer], self.layers.weight(self.params, layer)))
                finish = partial(self.layers.times_slope, h, layer + 1)
                tile.multiply(dh[layer + 1], terms, finish, self.layers.bias(tangent, layer))

            if self.with_inputs:
                with self.code.when(job.outputs.compare("!=", 0)):
                    self._read_optional(tile, job.input_tangent, dh[0])
            if self.recomputes:
                push(0)
            with self.code.when(job.outputs.compare("!=", 0)):
                for layer in range(self.recomputes, self.depth):
                    push(layer)
                tile.write(dh[-1], self._samples(job.outputs, self.sizes[-1]))
            with self.code.when(job.gradient.compare("!=", 0)):
                self._read_optional(tile, job.cotangent, g[-1])
                self._read_optional(tile, job.pulled, dg[-1])
                with self._unless_zero(tile, dg, g[-1]):
                    for layer in reversed(range(self.depth)):
                        self._pullback_tangent(tile, layer, tangent, dh, g, dg)

    def _pullback_tangent(
        self,
        tile: Tile,
        layer: int,
        tangent: Address,
        dh: list[Buffer],
        g: list[Buffer],
        dg: list[Buffer],
    ) -> None:
        """One layer of the pullback's tangent, from g[depth] = u and dg[depth] = w.

        dW[l] = h[l]^T dg[l + 1] + dh[l]^T g[l + 1]
        dg[l] = act' * (dg[l + 1] W[l]^T + g[l + 1] V[l]^T) + d(act') * (g[l + 1] W[l]^T)
        where d(act') is -2 h[l] dh[l] for tanh and zero for ReLU.
        """
        h, above = self.h, layer + 1
        outers = [(h[layer], dg[above]), (dh[layer], g[above])]
        self._add_gradient(tile, layer, outers if layer >= self.lowest else outers[:1])
        if layer < self.lowest:
            return
        bends = self.activation == "tanh" and layer > 0

        def finish_g(cell: Cell, total: Value) -> Value:
            if bends:
                cell.store(dg[layer], cell.load(h[layer]) * cell.load(dh[layer]) * total)
            return self.layers.times_slope(h, layer, cell, total)

        def finish_dg(cell: Cell, total: Value) -> Value:
            total = self.layers.times_slope(h, layer, cell, total)
            return cell.load(dg[layer]) * -2 + total if bends else total

        weight, moved = (
            self.layers.weight(self.params, layer).T,
            self.layers.weight(tangent, layer).T,
        )
        if bends or layer > self.lowest:
            tile.multiply(g[layer], [(g[above], weight)], finish_g)
        tile.multiply(dg[layer], [(dg[above], weight), (g[above], moved)], finish_dg)

    def _add_gradient(self, tile: Tile, layer: int, terms: list[tuple[Buffer, Buffer]]) -> None:
        strips = self._region() + SCRATCH_PARTS * self.scratch_part
        self.layers.add_gradient(tile, self.gradient, layer, terms, strips)

    def _restore(self, tile: Tile) -> None:
        """Compute the activations that the forward pass did not keep."""
        if self.recomputes:
            self.layers.apply(tile, self.params, self.h, 0)

    def _read_optional(self, tile: Tile, array: Value, buffer: Buffer) -> None:
        with self.code.when(array.compare("!=", 0)):
            tile.read(self._samples(array, buffer.features), buffer)
        with self.code.when(array.compare("==", 0)):
            tile.clear(buffer)

    @contextmanager
    def _unless_zero(self, tile: Tile, g: list[Buffer], *others: Buffer) -> Iterator[None]:
        """Skip a pass from g[depth] to g[0] that would yield zeros, and hand out g[0]."""
        if self.with_inputs:
            tile.clear(g[0])
        with self.code.when(self._contributes(tile, *others, g[-1])):
            yield
        if self.with_inputs:
            tile.write(g[0], self._samples(self.job.input_gradient, self.sizes[0]))

    def _contributes(self, tile: Tile, *cotangents: Buffer) -> Value:
        """Return the condition that a cotangent is nonzero, or that there is a NaN to pass on."""

        def witness(cell: Cell) -> Value:
            found = cell.load(self.h[-1]) * 0
            for cotangent in cotangents:
                value = cell.load(cotangent)
                found = value.unless(value.compare("==", 0), found)
            return found

        return tile.any_nonzero(self.sizes[-1], witness)

    @contextmanager
    def _each_tile(self, has_gradient: bool) -> Iterator[Tile]:
        """Loop over the tiles of the chunks that this worker claims, and point at their data."""
        code, job, size = self.code, self.job, self.layers.size
        with code.tickets(self._claim, job.members * job.chunks) as ticket:
            self.member, chunk = ticket // job.chunks, ticket % job.chunks
            self.params = code.address(job.params) + self.member * job.params_stride
            if has_gradient:
                row = chunk * job.members + self.member
                self.gradient = code.address(job.gradient) + row * size
                with code.when(job.gradient.compare("!=", 0)):
                    code.clear(self.gradient, size)
            begin = chunk * job.chunk_samples
            end = (begin + job.chunk_samples).at_most(job.samples)
            with code.loop(begin, end, TILE) as self.first:
                self.h = self._activations(job.kept, 0)
                following = self.h[0].start + TILE // self.panel_samples * self.kept_panel
                upcoming = Buffer(following, sum(self.kept_sizes), self.kept_panel)
                yield Tile(code, (end - self.first).at_most(TILE), upcoming)

    def _claim(self) -> Value:
        return self.code.take_ticket(Job._fields.index("claimed"))

    def _activations(self, kept: Value, part: int) -> list[Buffer]:
        """Place h, or its tangent, in `kept`. Two parts of the scratch region hold the rest."""
        job, width = self.job, self.panel_samples
        panel = self.member * ((job.samples + (width - 1)) // width) + self.first // width
        in_kept = self.code.address(kept) + panel * self.kept_panel
        in_scratch = self._region() + part * self.scratch_part
        h = self._buffers(in_kept.unless(kept.compare("==", 0), in_scratch), self.kept_sizes)
        if self.recomputes:
            h.insert(1, self._scratch(part + 1)[1])
        return h

    def _region(self) -> Address:
        return self.code.address(self.job.scratch) + self.code.worker * self.scratch_floats

    def _scratch(self, part: int) -> list[Buffer]:
        return self._buffers(self._region() + part * self.scratch_part, self.sizes)

    def _buffers(self, start: Address, sizes: Sequence[int]) -> list[Buffer]:
        stride, firsts = self._panel_floats(sizes), [0, *accumulate(sizes[:-1])]
        return [
            Buffer(start + first * self.panel_samples, size, stride)
            for first, size in zip(firsts, sizes, strict=True)
        ]

    def _panel_floats(self, sizes: Sequence[int]) -> int:
        """An odd count of rows keeps successive panels in different sets of the cache."""
        return (sum(sizes) | 1) * self.panel_samples

    def _samples(self, array: Value, features: int) -> Address:
        """Find this tile in a [member, sample, feature] array."""
        return self.code.address(array) + (self.member * self.job.samples + self.first) * features
