"""Products of row-major matrices, with vectors that run across the features.

They suit a few samples, where a tile would be mostly padding. Each sum is taken in the order that
a tile takes it, so the bits are the same.
"""

from collections.abc import Callable, Iterable, Sequence

from metarl.nets.tuned.codegen import Code, Index, Value
from metarl.nets.tuned.tiles import Matrix

Term = tuple[Matrix, Matrix, Index]
"""x, W, and how many rows W has."""


def multiply(
    code: Code,
    out: Matrix,
    terms: Sequence[Term],
    blocks: Callable[[], Iterable[tuple[Value, int]]],
    columns: int,
    height: int,
    start: Matrix | None = None,
    finish: Callable[[Value], Value] = lambda total: total,
) -> None:
    """Set out[n, j] = finish(start[n, j] + sum over terms and i of x[n, i] W[i, j]).

    `blocks` covers the rows n, as `Code.blocks` does, by at most `height` at a time.
    """
    lanes = code.target.lanes
    vectors = min(8, code.target.registers * 3 // 4 // height)  # the other registers hold W and x
    for left, width in code.blocks(columns, vectors * lanes):
        parts = [(left + j, min(lanes, width - j)) for j in range(0, width, lanes)]
        for top, rows in blocks():
            cells = [(top + n, j, count) for n in range(rows) for j, count in parts]
            sums = [
                start.at(n, j).load(count) if start else code.vector(0, count)
                for n, j, count in cells
            ]
            for x, weight, depth in terms:
                with code.loop(0, depth, carried=sums) as i:
                    weights = [weight.at(i, j).load(count) for j, count in parts]
                    for n in range(rows):
                        factor = x.at(top + n, i)
                        for k, w in enumerate(weights, n * len(parts)):
                            sums[k] += factor.broadcast(w.lanes) * w
            for (row, j, _), total in zip(cells, sums, strict=True):
                out.at(row, j).store(finish(total))
