"""Sums and transposes across the lanes of vectors."""

from metarl.nets.tuned.codegen import Value


def transpose(vectors: list[Value]) -> list[Value]:
    """Transpose a square of values, by interleaving its halves once for each bit of an index."""
    half = len(vectors) // 2
    low = [n + side for n in range(half) for side in (0, len(vectors))]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle(b, [n + top for n in low]) for a, b in pairs for top in (0, half)]
    return vectors


def fold_lanes(vectors: list[Value]) -> Value:
    """Merge four vectors: lane 4q + j is the sum of the q-th four lanes of vector j."""
    lanes = vectors[0].lanes

    def fold(a: Value, b: Value) -> Value:
        even = [q + n for q in range(0, lanes, 4) for n in (0, 2, lanes, lanes + 2)]
        return a.shuffle(b, even) + a.shuffle(b, [n + 1 for n in even])

    return fold(fold(*vectors[:2]), fold(*vectors[2:]))


def fold_quads(vectors: list[Value]) -> Value:
    """Merge lanes / 4 vectors: lane 4i + j is the sum over q of lane 4q + j of vector i."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    a, b = fold_quads(vectors[:half]), fold_quads(vectors[half:])
    even = [q + n for q in range(0, 2 * a.lanes, 8) for n in range(4)]
    return a.shuffle(b, even) + a.shuffle(b, [n + 4 for n in even])
