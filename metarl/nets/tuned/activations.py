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
    """Return m / (m + 2) with m = exp(2z) - 1, to a few units in the last place."""
    power, rest = _exp_twice(z.at_most(10).at_least(-10))
    m = rest + (power - 1)  # which keeps its relative accuracy near zero
    return m / (m + 2)


def exp(x: Value) -> Value:
    power, rest = _exp_twice((x * 0.5).at_most(43).at_least(-43))
    return rest + power


def log_two_cosh(u: Value) -> Value:
    """Return |u| + log(1 + y) for y = exp(-2 |u|), by the series of 2 atanh(y / (2 + y))."""
    y = exp(abs(u).at_most(15) * -2)
    s = y / (y + 2)
    series = s.like(2 / 15)
    for order in range(13, 0, -2):
        series = series * (s * s) + 2 / order
    return series * s + abs(u)


def _exp_twice(z: Value) -> tuple[Value, Value]:
    """Return exp(2z) as the sum of 2^n and 2^n (exp(2r) - 1), where 2z = n ln 2 + 2r.

    |r| <= ln 2 / 4, and exp(2r) - 1 is a Taylor polynomial.
    """
    # Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127 in the lowest bits.
    rounder = 1.5 * 2**23 + 127
    biased = z * (2 / math.log(2)) + rounder
    power = biased.shift_bits(23)
    r = z - (biased - rounder) * (math.log(2) / 2)
    series = r.like(2**7 / math.factorial(7))
    for order in range(6, 0, -1):
        series = series * r + 2**order / math.factorial(order)
    return power, (power * r) * series
