"""An MLP's layers on a tile of samples.

Layer l maps h[l] to h[l + 1] = act(h[l] W[l] + b[l]); h[0] is the input, and the last layer has
no activation. g[l] is a gradient in what h[l] is the activation of.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from metarl.nets.tuned.activations import activate, times_slope
from metarl.nets.tuned.codegen import Address, Target, Value
from metarl.nets.tuned.job import TILE
from metarl.nets.tuned.tiles import STRIP_VECTORS, Buffer, Cell, Matrix, Tile

# Networks with a layer wider than this take their weights' gradients by `add_wide_outer`.
NARROW = 128


class Layers:
    """Emits the operations of one shape of network. A `row` is the address of its parameters."""

    def __init__(self, sizes: tuple[int, ...], activation: str, target: Target) -> None:
        self.sizes, self.activation, self.depth = sizes, activation, len(sizes) - 1
        self.offsets = [0, *accumulate((i + 1) * o for i, o in pairwise(sizes))]
        self.size = self.offsets[-1]
        self.strip_floats = TILE * STRIP_VECTORS * target.lanes if max(sizes) > NARROW else 0

    def weight(self, row: Address, layer: int) -> Matrix:
        return Matrix(row + self.offsets[layer], self.sizes[layer + 1])

    def bias(self, row: Address, layer: int) -> Address:
        return row + (self.offsets[layer + 1] - self.sizes[layer + 1])

    def activate(self, level: int, z: Value) -> Value:
        return z if level == self.depth else activate(self.activation, z)

    def times_slope(self, h: Sequence[Buffer], level: int, cell: Cell, value: Value) -> Value:
        if level in (0, self.depth):
            return value
        return times_slope(self.activation, cell.load(h[level]), value)

    def apply(self, tile: Tile, row: Address, h: Sequence[Buffer], layer: int) -> None:
        """h[l + 1] = act(h[l] W[l] + b[l])."""

        def finish(cell: Cell, z: Value) -> Value:
            return self.activate(layer + 1, z)

        terms = [(h[layer], self.weight(row, layer))]
        tile.multiply(h[layer + 1], terms, finish, self.bias(row, layer))

    def pull(
        self, tile: Tile, row: Address, h: Sequence[Buffer], g: Sequence[Buffer], layer: int
    ) -> None:
        """g[l] = act' * (g[l + 1] W[l]^T)."""
        terms = [(g[layer + 1], self.weight(row, layer).T)]
        tile.multiply(g[layer], terms, partial(self.times_slope, h, layer))

    def add_gradient(
        self,
        tile: Tile,
        gradient: Address,
        layer: int,
        terms: Sequence[tuple[Buffer, Buffer]],
        strips: Address,
    ) -> None:
        """Add x^T y of each term to the weights' gradient, and the first y to the bias's.

        `strips` has room for `strip_floats` for each term.
        """
        out = self.weight(gradient, layer).start
        if self.strip_floats and self.sizes[layer + 1] >= tile.width:
            tile.add_wide_outer(out, terms, [strips, strips + self.strip_floats])
        else:
            tile.add_outer(out, terms)
        tile.add_sum(self.bias(gradient, layer), terms[0][1])
