"""A layer applied to one sample, with vectors that run across its features.

Each sum is taken in the order that a tile takes it, so the bits are the same.
"""

from collections.abc import Callable

from metarl.nets.tuned.codegen import Address, Code, Value
from metarl.nets.tuned.tiles import Matrix

VECTORS = 8  # enough independent sums to hide the latency of each


def multiply(
    code: Code,
    out: Address,
    x: Address,
    weight: Matrix,
    bias: Address,
    shape: tuple[int, int],
    finish: Callable[[Value], Value],
) -> None:
    """Set out[j] = finish(bias[j] + sum over i of x[i] W[i, j]), for W of this shape."""
    lanes = code.target.lanes
    for left, columns in code.blocks(shape[1], VECTORS * lanes):
        parts = [(left + j, min(lanes, columns - j)) for j in range(0, columns, lanes)]
        sums = [(bias + j).load(count) for j, count in parts]
        with code.loop(0, shape[0], carried=sums) as i:
            row = weight.start + i * weight.row_stride
            for k, (j, count) in enumerate(parts):
                sums[k] += (x + i).broadcast(count) * (row + j).load(count)
        for (j, _), total in zip(parts, sums, strict=True):
            (out + j).store(finish(total))
