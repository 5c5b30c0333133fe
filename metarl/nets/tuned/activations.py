"""Activations on vectors, with their derivatives in terms of the output h."""

import math

from metarl.nets.tuned.codegen import Value


def activate(name: str, z: Value) -> Value:
    return z.at_least(0) if name == "relu" else tanh(z)


def times_slope(name: str, h: Value, value: Value) -> Value:
    """Return value * dh/dz."""
    if name == "relu":
        return value.unless(h.compare("<=", 0), 0)
    return value * (h.like(1) - h * h)


def sigmoid(z: Value) -> Value:
    return tanh(z * 0.5) * 0.5 + 0.5


def tanh(z: Value) -> Value:
    """Return m / (m + 2) with m = exp(2z) - 1, to a few units in the last place.

    With 2z = n ln 2 + 2r and |r| <= ln 2 / 4, m = 2^n (exp(2r) - 1) + (2^n - 1), which keeps
    its relative accuracy near zero. exp(2r) - 1 is a Taylor polynomial.
    """
    z = z.at_most(10).at_least(-10)
    # Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127 in the lowest bits.
    rounder = 1.5 * 2**23 + 127
    biased = z * (2 / math.log(2)) + rounder
    power = biased.shift_bits(23)
    r = z - (biased - rounder) * (math.log(2) / 2)
    series = r.like(2**7 / math.factorial(7))
    for order in range(6, 0, -1):
        series = series * r + 2**order / math.factorial(order)
    m = (power * r) * series + (power - 1)
    return m / (m + 2)
