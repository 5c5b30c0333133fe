"""A GRU along whole sequences, and its derivatives in closed form, as code for one shape.

With [x, 1] W = (a_r, a_z, a_n) and [h, 1] U = (m_r, m_z, m), a step is

    r = sigmoid(a_r + m_r),  z = sigmoid(a_z + m_z),  n = tanh(a_n + r m),  h' = n + z (h - n).

J and H(u) are as for the MLP. A group of sequences goes through its steps together, and leaves a
record of each step for the derivatives.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

from metarl.nets.tuned import rows
from metarl.nets.tuned.activations import sigmoid, tanh
from metarl.nets.tuned.codegen import Address, Code, Index, Target, Value
from metarl.nets.tuned.dual import Dual
from metarl.nets.tuned.job import SEGMENT, GruJob, GruSpace
from metarl.nets.tuned.tiles import Matrix

Planes = Sequence[Matrix]
"""A matrix, and in the curvature kernel its tangent too."""
Records = Callable[[Index], Matrix]
"""Finds a time step's records, one for each sequence of the group."""


class GruEmitter:
    """Emits one kernel: call one of the public methods, then compile `code`.

    Sequences are multiplied `height` at a time, and a group holds a multiple of that many.
    """

    def __init__(self, space: GruSpace, height: int, target: Target, with_inputs: bool) -> None:
        self.inputs, self.units, self.gates = space.inputs, space.units, 3 * space.units
        self.space, self.height, self.with_inputs = space, height, with_inputs
        # Where a record's parts begin. `carry` is 0 where the state was cleared, and otherwise 1.
        widths = [self.inputs + 1, self.units + 1, *[self.units] * 4]
        self.x, self.h, self.r, self.z, self.m, self.n, self.carry = accumulate(widths, initial=0)
        self.code = Code(target)
        self.free: Address  # the first float of scratch space that is not claimed
        self.job = GruJob(*map(self.code.field, range(len(GruJob._fields))))

    def forward(self) -> None:
        """outputs = h' at every step."""
        code, job, units = self.code, self.job, self.units
        with self._each_chunk(), self._each_group():
            state, from_x, from_h = (self._rows(width) for width in (units, *[self.gates] * 2))
            spare = self._take(job.group * self.space.record)
            with code.loop(0, job.group) as n:
                first = code.address(job.state) + self._sequence(n) * units
                self._fill(state.at(n, 0), units, first)
            with code.loop(0, job.steps) as t:
                kept = self._kept(t).start.unless(job.kept.compare("==", 0), spare)
                record = Matrix(kept, self.space.record)
                with code.loop(0, job.group) as n:
                    carry = self._step(job.carry, 1, n, t)
                    self._fill(record.at(n, self.carry), 1, carry, job.carry.compare("!=", 0), 1)
                    self._begin(record, record, state, n, t, job.inputs, one=1)
                self._gate_arguments(from_x, from_h, [record], [self.params])
                with code.loop(0, job.group) as n:
                    for j, count in self._vectors():
                        a_r, a_z, a_n = self._three(from_x, n, j, count)
                        m_r, m_z, m = self._three(from_h, n, j, count)
                        r, z = sigmoid(a_r + m_r), sigmoid(a_z + m_z)
                        new = tanh(a_n + r * m)
                        self._finish(record, state, n, t, j, (r, z, m, new), z, new)

    def pullback(self) -> None:
        """gradient = J^T w."""
        with self._each_chunk():
            transposed = [self._transposed(self.params)]
            with self._each_group():
                self._backward([self._kept], transposed, [self.job.pulled])

    def curvature(self) -> None:
        """outputs = J v and gradient = H(u) v + J^T w, as far as each is asked for.

        The latter is the derivative of the pullback of u, as the parameters move along v and u
        moves along w. So it is the pullback's own code, on dual numbers.
        """
        code, job = self.code, self.job
        with self._each_chunk():
            moved = code.address(job.tangent) + self.member * job.tangent_stride
            transposed = [self._transposed(self.params), self._transposed(moved)]
            with self._each_group():
                spare = self._take(job.steps * job.group * self.space.record)
                start = self._of_group(job.kept_tangent)
                start = start.unless(job.kept_tangent.compare("==", 0), spare)
                records: list[Records] = [self._kept, partial(self._records, start)]
                free = self.free  # both passes use the same scratch space
                with code.when(job.outputs.compare("!=", 0)):
                    self._push_forward(records[1], moved)
                self.free = free
                with code.when(job.gradient.compare("!=", 0)):
                    self._backward(records, transposed, [job.cotangent, job.pulled])

    def _push_forward(self, tangents: Records, moved: Address) -> None:
        """Fill `tangents` with the derivative of each record."""
        code, job, units = self.code, self.job, self.units
        state, from_x, from_h = (self._rows(width) for width in (units, *[self.gates] * 2))
        self._clear(state)
        with code.loop(0, job.steps) as t:
            both = kept, tangent = self._kept(t), tangents(t)
            with code.loop(0, job.group) as n:
                self._begin(tangent, kept, state, n, t, job.input_tangent, one=0)
            self._gate_arguments(from_x, from_h, both, [self.params, moved])
            with code.loop(0, job.group) as n:
                for j, count in self._vectors():
                    da_r, da_z, da_n = self._three(from_x, n, j, count)
                    dm_r, dm_z, dm = self._three(from_h, n, j, count)
                    r, z, m, new = (kept.at(n, j + at).load(count) for at in self._gates_kept)
                    one = r.like(1)
                    dr, dz = r * (one - r) * (da_r + dm_r), z * (one - z) * (da_z + dm_z)
                    dn = (one - new * new) * (da_n + dr * m + r * dm)
                    gap = kept.at(n, j + self.h).load(count) - new
                    self._finish(tangent, state, n, t, j, (dr, dz, dm, dn), z, dn, dz * gap)

    def _backward(
        self,
        records: Sequence[Records],
        transposed: Sequence[tuple[Matrix, Matrix]],
        cotangents: Sequence[Value],
    ) -> None:
        """Go back through time, and add the last plane of the results to the gradients.

        The gates' gradients are gathered for `SEGMENT` samples, to multiply the records at once.
        """
        code, job, units, gates = self.code, self.job, self.units, self.gates
        carried = [self._rows(units) for _ in records]
        for_x, for_h = (
            [Matrix(self._take(SEGMENT * gates), gates) for _ in records] for _ in range(2)
        )
        for_inputs, span = self._rows(self.inputs), code.index(SEGMENT) // job.group
        for plane in carried:
            self._clear(plane)
        with code.loop(0, job.steps, span) as done:
            end = job.steps - done
            begin = (end - span).at_least(0)
            with code.loop(0, end - begin) as back:
                t = end - 1 - back
                now, row = [record(t) for record in records], (t - begin) * job.group
                gx, gh = ([plane.block(row, 0) for plane in planes] for planes in (for_x, for_h))
                with code.loop(0, job.group) as n:
                    self._gate_gradients(now, carried, cotangents, gx, gh, n, t)
                for order, plane in enumerate(carried):
                    terms = _product_rule(gh, [u for _, u in transposed], gates, order)
                    self._multiply(plane, terms, units, start=plane)
                with code.loop(0, job.group) as n:
                    carry = now[0].at(n, self.carry)
                    for plane in carried:
                        self._scale(plane.at(n, 0), plane.at(n, 0), carry)
                if self.with_inputs:
                    terms = _product_rule(gx, [w for w, _ in transposed], gates, len(records) - 1)
                    self._multiply(for_inputs, terms, self.inputs)
                    with code.loop(0, job.group) as n, code.when(self._is_real(n)):
                        out = self._step(job.input_gradient, self.inputs, n, t)
                        self._fill(out, self.inputs, for_inputs.at(n, 0))
            with code.when(job.gradient.compare("!=", 0)):
                gathered = [record(begin) for record in records]
                self._add_gradient(gathered, for_x, for_h, (end - begin) * job.group)

    def _gate_gradients(
        self,
        records: Planes,
        carried: Planes,
        cotangents: Sequence[Value],
        for_x: Planes,
        for_h: Planes,
        n: Value,
        t: Value,
    ) -> None:
        """Take the gradient of h' to both products, and leave in `carried` the part z h keeps."""
        for plane, array in zip(carried, cotangents, strict=True):
            with self.code.when(array.compare("!=", 0)), self.code.when(self._is_real(n)):
                for j, count in self._vectors():
                    own = (self._step(array, self.units, n, t) + j).load(count)
                    plane.at(n, j).store(plane.at(n, j).load(count) + own)
        for j, count in self._vectors():
            h, r, z, m, new = (
                Dual.load(records, n, j + at, count) for at in (self.h, *self._gates_kept)
            )
            for_state = Dual.load(carried, n, j, count)
            for_new = for_state * (1 - z)
            g_n = for_new * (1 - new * new)
            g_m = g_n * r
            g_r, g_z = g_m * m * (1 - r), for_new * (h - new) * z
            for planes, third in ((for_x, g_n), (for_h, g_m)):
                for k, part in enumerate((g_r, g_z, third)):
                    part.store(planes, n, j + k * self.units)
            (for_state * z).store(carried, n, j)

    def _add_gradient(self, records: Planes, for_x: Planes, for_h: Planes, samples: Value) -> None:
        parts = ((self.x, self.inputs, for_x), (self.h, self.units, for_h))
        for out, (at, width, planes) in zip(self._weights(self.gradient), parts, strict=True):
            factors = [record.block(0, at).T for record in records]
            terms = _product_rule(factors, planes, samples, len(records) - 1)
            terms = terms[: 1 if at == self.x and not self.with_inputs else 2]  # as dx = 0
            blocks = partial(self.code.blocks, width + 1, 4)
            rows.multiply(self.code, out, terms, blocks, self.gates, 4, start=out)

    def _begin(
        self, record: Matrix, kept: Matrix, state: Matrix, n: Value, t: Value, x: Value, one: int
    ) -> None:
        """Put [x, one] and [h, one] in a record."""
        source = self._step(x, self.inputs, n, t)
        self._fill(record.at(n, self.x), self.inputs, source, x.compare("!=", 0))
        self._scale(record.at(n, self.h), state.at(n, 0), kept.at(n, self.carry))
        for end in (self.h, self.r):
            record.at(n, end - 1).store(self.code.vector(one, 1))

    def _gate_arguments(
        self, from_x: Matrix, from_h: Matrix, records: Planes, params: Sequence[Address]
    ) -> None:
        parts = ((from_x, self.x, self.inputs), (from_h, self.h, self.units))
        for k, (out, at, width) in enumerate(parts):
            factors = [record.block(0, at) for record in records]
            weights = [self._weights(row)[k] for row in params]
            terms = _product_rule(factors, weights, width + 1, len(records) - 1)
            self._multiply(out, terms if k or self.with_inputs else terms[:1], self.gates)

    def _finish(
        self,
        record: Matrix,
        state: Matrix,
        n: Value,
        t: Value,
        j: Value,
        gates: Sequence[Value],
        z: Value,
        new: Value,
        extra: Value | None = None,
    ) -> None:
        """Record the gates, and hand out new + z (h - new) + extra as the next state."""
        for at, value in zip(self._gates_kept, gates, strict=True):
            record.at(n, j + at).store(value)
        after = z * (record.at(n, j + self.h).load(z.lanes) - new) + new
        after = after if extra is None else after + extra
        state.at(n, j).store(after)
        (self._step(self.job.outputs, self.units, n, t) + j).store(after)

    @contextmanager
    def _each_chunk(self) -> Iterator[None]:
        """Loop over the chunks that this worker claims, and clear each one's gradient."""
        code, job, size = self.code, self.job, self.space.size
        claim = partial(code.take_ticket, GruJob._fields.index("claimed"))
        with code.tickets(claim, job.members * job.chunks) as ticket:
            self.member, self.chunk = ticket // job.chunks, ticket % job.chunks
            self.params = code.address(job.params) + self.member * job.params_stride
            self.free = code.address(job.scratch) + code.worker * job.scratch_floats
            self.gradient = (
                code.address(job.gradient) + (self.chunk * job.members + self.member) * size
            )
            with code.when(job.gradient.compare("!=", 0)):
                code.clear(self.gradient, size)
            yield

    @contextmanager
    def _each_group(self) -> Iterator[None]:
        job = self.job
        with self.code.loop(self.chunk, job.groups, job.chunks) as self.group:
            yield

    def _take(self, floats: Index) -> Address:
        """Claim scratch space. `GruSpace.scratch` adds up what a kernel may claim."""
        start, self.free = self.free, self.free + floats
        return start

    def _rows(self, width: int) -> Matrix:
        return Matrix(self._take(self.job.group * width), width)

    def _is_real(self, n: Value) -> Value:
        return (self.group * self.job.group + n).compare("<", self.job.rows)

    def _sequence(self, n: Value) -> Value:
        """The last group is filled up with copies of the last sequence, which get no gradient."""
        job = self.job
        return self.member * job.rows + (self.group * job.group + n).at_most(job.rows - 1)

    def _step(self, array: Value, width: int, n: Value, t: Value) -> Address:
        """Find a step in a [member, row, time, width] array."""
        return self.code.address(array) + (self._sequence(n) * self.job.steps + t) * width

    def _records(self, start: Address, t: Index) -> Matrix:
        return Matrix(start + self.job.group * t * self.space.record, self.space.record)

    def _kept(self, t: Index) -> Matrix:
        return self._records(self._of_group(self.job.kept), t)

    def _of_group(self, kept: Value) -> Address:
        before = (self.member * self.job.groups + self.group) * self.job.steps
        return self._records(self.code.address(kept), before).start

    @property
    def _gates_kept(self) -> tuple[int, ...]:
        return self.r, self.z, self.m, self.n

    def _weights(self, row: Address) -> tuple[Matrix, Matrix]:
        """Return W and U, each with its bias as a last row."""
        return Matrix(row, self.gates), Matrix(row + (self.inputs + 1) * self.gates, self.gates)

    def _transposed(self, row: Address) -> tuple[Matrix, Matrix]:
        w, u = (Matrix(self._take(self.gates * n), n) for n in (self.inputs, self.units))
        pairs = [*zip(self._weights(row), (w, u), strict=True)]
        for source, out in pairs if self.with_inputs else pairs[1:]:
            with self.code.loop(0, out.row_stride) as i, self.code.loop(0, self.gates) as j:
                out.at(j, i).store(source.at(i, j).load(1))
        return w, u

    def _multiply(
        self, out: Matrix, terms: Sequence[rows.Term], columns: int, start: Matrix | None = None
    ) -> None:
        def blocks() -> Iterator[tuple[Value, int]]:
            with self.code.loop(0, self.job.group, self.height) as top:
                yield top, self.height

        rows.multiply(self.code, out, terms, blocks, columns, self.height, start)

    def _vectors(self) -> Iterator[tuple[Value, int]]:
        return self.code.blocks(self.units, self.code.target.lanes)

    def _three(self, gates: Matrix, n: Value, j: Value, count: int) -> list[Value]:
        return [gates.at(n, j + k * self.units).load(count) for k in range(3)]

    def _scale(self, out: Address, source: Address, factor: Address) -> None:
        for j, count in self._vectors():
            (out + j).store((source + j).load(count) * factor.broadcast(count))

    def _fill(
        self, out: Address, floats: int, source: Address, given: Value | None = None, blank: int = 0
    ) -> None:
        """Copy `source` if it is `given`, and otherwise write `blank`."""
        code = self.code
        for j, count in code.blocks(floats, code.target.lanes):
            (out + j).store(code.vector(blank, count))
            with code.when(given):
                (out + j).store((source + j).load(count))

    def _clear(self, state: Matrix) -> None:
        with self.code.loop(0, self.job.group) as n:
            self.code.clear(state.at(n, 0), self.units)


def _product_rule(left: Planes, right: Planes, depth: Index, order: int) -> list[rows.Term]:
    """Return the terms of left x right, or for order 1 those of its tangent."""
    return [(left[k], right[order - k], depth) for k in range(order + 1)]
