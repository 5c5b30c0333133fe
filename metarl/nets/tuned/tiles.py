"""Matrix operations on a tile of samples, blocked to the vector registers.

Vectors run across samples. A tile is a few panels of two vectors of samples each, and a panel
is stored as [feature, sample]. Weights are then only ever broadcast, straight from the caller's
row of parameters: nothing is packed or transposed, and no width is padded.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from metarl.nets.tuned.codegen import Address, Code, Index, Value
from metarl.nets.tuned.shuffles import fold_lanes, fold_quads, transpose

PANEL_VECTORS = 2
STRIP_VECTORS = 4  # at most, across the features of a strip
LINE = 16  # floats in a cache line


@dataclass(frozen=True)
class Buffer:
    """[feature, sample] values of one tile."""

    start: Address
    features: int
    panel_stride: int


@dataclass(frozen=True)
class Matrix:
    """A strided [row, column] view of floats."""

    start: Address
    row_stride: int
    column_stride: int = 1

    @property
    def T(self) -> "Matrix":
        return Matrix(self.start, self.column_stride, self.row_stride)

    def at(self, row: Index, column: Index) -> Address:
        return self.start + row * self.row_stride + column * self.column_stride

    def block(self, row: Index, column: Index) -> "Matrix":
        """Return the part from this entry on."""
        return Matrix(self.at(row, column), self.row_stride, self.column_stride)


@dataclass(frozen=True)
class Cell:
    """One vector's position, which is the same in every buffer."""

    panel: Value
    offset: Value
    lanes: int

    def load(self, buffer: Buffer) -> Value:
        return self._address(buffer).load(self.lanes)

    def store(self, buffer: Buffer, value: Value) -> None:
        self._address(buffer).store(value)

    def _address(self, buffer: Buffer) -> Address:
        return buffer.start + self.panel * buffer.panel_stride + self.offset


@dataclass(frozen=True)
class Samples:
    """One vector of samples, at any feature."""

    panel: Value
    first: Value
    lanes: int

    def load(self, buffer: Buffer, feature: Index = 0) -> Value:
        return self._cell(feature).load(buffer)

    def store(self, buffer: Buffer, feature: Index, value: Value) -> None:
        self._cell(feature).store(buffer, value)

    def _cell(self, feature: Index) -> Cell:
        return Cell(self.panel, self.first + feature * (PANEL_VECTORS * self.lanes), self.lanes)


class Tile:
    """Emits operations over `samples` samples, a count that is known only at run time.

    The panels of `upcoming` are fetched from memory during the first product long enough for it.
    """

    def __init__(self, code: Code, samples: Value, upcoming: Buffer | None) -> None:
        self.code, self.samples = code, samples
        self._upcoming = upcoming
        self.lanes = code.target.lanes
        self.width = PANEL_VECTORS * self.lanes
        self.panels = (samples + (self.width - 1)) // self.width
        self.zero = code.vector(0, self.lanes)

    @contextmanager
    def vectors(self) -> Iterator[Samples]:
        """Loop over the vectors of samples."""
        with (
            self.code.loop(0, self.panels) as panel,
            self.code.loop(0, self.width, self.lanes) as first,
        ):
            yield Samples(panel, first, self.lanes)

    def read(self, source: Address, buffer: Buffer, step: Index | None = None) -> None:
        """Transpose [sample, feature] into the buffer, and fill the last panel with zeros.

        Samples lie `step` apart, by default without a gap.
        """
        step = buffer.features if step is None else step
        self.clear(buffer, first_panel=self.panels - 1)
        with self.code.loop(0, self.samples) as sample:
            row, column = source + sample * step, self._column(buffer, sample)
            for start, count in self.code.blocks(buffer.features, 32):
                values, slots = row + start, column + start * self.width
                for feature in range(count):
                    (slots + feature * self.width).store((values + feature).load(1))

    def write(self, buffer: Buffer, destination: Address) -> None:
        """Transpose the buffer into [sample, feature]."""
        with self.code.loop(0, self.samples) as sample:
            row, column = destination + sample * buffer.features, self._column(buffer, sample)
            for start, count in self.code.blocks(buffer.features, 32):
                values, slots = row + start, column + start * self.width
                for feature in range(count):
                    (values + feature).store((slots + feature * self.width).load(1))

    def _column(self, buffer: Buffer, sample: Value) -> Address:
        return buffer.start + (sample // self.width * buffer.panel_stride + sample % self.width)

    def clear(self, buffer: Buffer, first_panel: Index = 0) -> None:
        with (
            self.code.loop(first_panel, self.panels) as panel,
            self.code.loop(0, buffer.features * self.width, self.lanes) as offset,
        ):
            Cell(panel, offset, self.lanes).store(buffer, self.zero)

    def any_nonzero(self, features: int, value: Callable[[Cell], Value]) -> Value:
        """Return the condition that `value` is nonzero or NaN anywhere in the tile."""
        found = [self.zero]
        with (
            self.code.loop(0, self.panels, carried=found) as panel,
            self.code.loop(0, features * self.width, self.lanes, carried=found) as offset,
        ):
            here = value(Cell(panel, offset, self.lanes))
            found[0] = here.unless(here.compare("==", 0), found[0])
        return found[0].any_nonzero()

    def multiply(
        self,
        out: Buffer,
        terms: Sequence[tuple[Buffer, Matrix]],
        finish: Callable[[Cell, Value], Value],
        bias: Address | None = None,
    ) -> None:
        """Set out[j, n] = finish(bias[j] + sum over terms (x, W) and i of x[i, n] W[i, j])."""
        code, lanes = self.code, self.lanes
        most = 12 if code.target.registers >= 32 else 6
        block = next((n for n in range(most, most // 2, -1) if out.features % n == 0), most)
        if block <= 4 and out.features >= 128:  # more sums hide more of the latency
            block = most
        upcoming, pace = self._take_upcoming(terms[-1][0].features * -(-out.features // block))
        with code.loop(0, self.panels) as panel:
            for start, count in code.blocks(out.features, block):
                sums = []
                for j in range(count):
                    initial = (bias + start + j).broadcast(lanes) if bias else self.zero
                    sums += [initial] * PANEL_VECTORS
                for x, matrix in terms:
                    rows = x.start + panel * x.panel_stride
                    columns = matrix.start + start * matrix.column_stride
                    with code.loop(0, x.features, carried=sums) as i:
                        if upcoming and x is terms[-1][0]:
                            ahead = (start // block * x.features + i) * pace
                            (upcoming.start + panel * upcoming.panel_stride + ahead).prefetch()
                        row, weights = rows + i * self.width, columns + i * matrix.row_stride
                        vectors = [(row + k * lanes).load(lanes) for k in range(PANEL_VECTORS)]
                        for j in range(count):
                            weight = (weights + j * matrix.column_stride).broadcast(lanes)
                            for k, vector in enumerate(vectors, j * PANEL_VECTORS):
                                sums[k] += vector * weight
                for k, total in enumerate(sums):
                    cell = Cell(panel, start * self.width + k * lanes, lanes)
                    cell.store(out, finish(cell, total))

    def _take_upcoming(self, steps: int) -> tuple[Buffer | None, int]:
        """Return what to fetch and the floats per step, if a cache line per step covers it."""
        upcoming = self._upcoming
        if upcoming is None or upcoming.panel_stride > steps * LINE:
            return None, 0
        self._upcoming = None
        return upcoming, -(-upcoming.panel_stride // steps)

    def add_outer(self, out: Address, terms: Sequence[tuple[Buffer, Buffer]]) -> None:
        """Add to the row-major out[i, j] the sum over terms (x, y) and n of x[i, n] y[j, n]."""
        code, (height, width) = self.code, (buffer.features for buffer in terms[0])
        for top, rows in code.blocks(height, 4 if code.target.registers >= 32 else 2):
            for left, columns in code.blocks(width, 4):
                sums = [self.zero] * (rows * columns)
                with code.loop(0, self.panels, carried=sums) as panel:
                    for (x, y), k in product(terms, range(PANEL_VECTORS)):
                        xs = self._vectors(x, panel, top, rows, k)
                        ys = self._vectors(y, panel, left, columns, k)
                        for n, (a, b) in enumerate(product(xs, ys)):
                            sums[n] += a * b
                self._add_totals(out + (top * width + left), width, sums, columns)

    def add_wide_outer(
        self, out: Address, terms: Sequence[tuple[Buffer, Buffer]], strips: Sequence[Address]
    ) -> None:
        """Do as `add_outer`, with no sums across lanes: vectors run across the features of y.

        A strip of each y at a time is transposed to [sample, feature], at its entry of `strips`.
        """
        code, lanes, (height, width) = self.code, self.lanes, (b.features for b in terms[0])
        span = lanes * STRIP_VECTORS * code.target.registers // 32
        for left, columns in code.blocks(width, span):
            for (_, y), strip in zip(terms, strips, strict=False):
                self._fill_strip(strip, span, y, left, columns)
            firsts = range(0, columns, lanes)
            for top, rows in code.blocks(height, 6):
                sums = [self.zero] * (rows * len(firsts))
                for (x, _), strip in zip(terms, strips, strict=False):
                    with code.loop(0, self.panels, carried=sums) as panel:
                        column = x.start + (panel * x.panel_stride + top * self.width)
                        with code.loop(0, self.width, carried=sums) as n:
                            row = strip + (panel * self.width + n) * span
                            ys = [(row + j).load(lanes) for j in firsts]
                            for i in range(rows):
                                a = (column + n + i * self.width).broadcast(lanes)
                                for k, b in enumerate(ys, i * len(ys)):
                                    sums[k] += a * b
                for total, (i, j) in zip(sums, product(range(rows), firsts), strict=True):
                    entries, count = (
                        out + (top * width + left) + (i * width + j),
                        min(lanes, columns - j),
                    )
                    entries.store(entries.load(count) + total.shuffle(total, range(count)))

    def _fill_strip(self, strip: Address, span: int, y: Buffer, left: Value, columns: int) -> None:
        """Transpose `columns` features of y into rows that lie `span` apart."""
        code, lanes = self.code, self.lanes
        with code.loop(0, self.panels * self.width, lanes) as sample:
            for first, count in code.blocks(columns, lanes):
                source = self._column(y, sample) + (left + first) * self.width
                square = [(source + j * self.width).load(lanes) for j in range(count)]
                for n, row in enumerate(transpose(square + [self.zero] * (lanes - count))):
                    (strip + (sample * span + first) + n * span).store(row)

    def add_sum(self, out: Address, y: Buffer) -> None:
        """Add to out[j] the sum over n of y[j, n]."""
        for left, columns in self.code.blocks(y.features, 4):
            sums = [self.zero] * columns
            with self.code.loop(0, self.panels, carried=sums) as panel:
                for k in range(PANEL_VECTORS):
                    for n, vector in enumerate(self._vectors(y, panel, left, columns, k)):
                        sums[n] += vector
            self._add_totals(out + left, 0, sums, columns)

    def _vectors(self, x: Buffer, panel: Value, first: Value, count: int, k: int) -> list[Value]:
        """Load the k-th vector of `count` consecutive features."""
        start = x.start + (panel * x.panel_stride + first * self.width)
        return [(start + (n * self.width + k * self.lanes)).load(self.lanes) for n in range(count)]

    def _add_totals(self, out: Address, stride: int, sums: list[Value], columns: int) -> None:
        """Add the total of each vector of a row-major block to its entry of `out`."""
        rows = [sums[n : n + columns] for n in range(0, len(sums), columns)]
        quads = [fold_lanes([*row, *row[-1:] * (4 - columns)]) for row in rows]
        group = self.lanes // 4
        for first in range(0, len(rows), group):
            some = quads[first : first + group]
            totals = fold_quads([*some, *some[-1:] * (group - len(some))])
            for n in range(len(some)):
                entries = out + (first + n) * stride
                row = totals.shuffle(totals, range(4 * n, 4 * n + columns))
                entries.store(entries.load(columns) + row)
