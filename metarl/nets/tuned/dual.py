"""Dual numbers in the generated code: arithmetic that carries a tangent along, if there is one."""

from collections.abc import Sequence

from metarl.nets.tuned.codegen import Index, Value
from metarl.nets.tuned.tiles import Matrix


class Dual:
    """A value, or a value and its tangent. In memory, each has a matrix of its own."""

    def __init__(self, *parts: Value) -> None:
        self.parts = parts

    @staticmethod
    def load(planes: Sequence[Matrix], row: Index, column: Index, lanes: int) -> "Dual":
        return Dual(*(plane.at(row, column).load(lanes) for plane in planes))

    def store(self, planes: Sequence[Matrix], row: Index, column: Index) -> None:
        for plane, part in zip(planes, self.parts, strict=True):
            plane.at(row, column).store(part)

    def __sub__(self, other: "Dual") -> "Dual":
        return Dual(*(a - b for a, b in zip(self.parts, other.parts, strict=True)))

    def __rsub__(self, constant: float) -> "Dual":
        return Dual(*(a.like(c) - a for a, c in zip(self.parts, (constant, 0), strict=False)))

    def __mul__(self, other: "Dual") -> "Dual":
        (a, *da), (b, *db) = self.parts, other.parts
        return Dual(a * b, *(a * y + x * b for x, y in zip(da, db, strict=True)))
