"""Random streams addressed by name, so that no generator state needs saving or sharing."""

import zlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Seed:
    """One node in a tree of independent streams.

    `Seed(0).child("sampling", 7, 3)` is the same stream in every process, whatever was drawn
    before it. That is what makes resuming exact and keeps evaluation out of training's way.
    """

    root: int
    path: tuple[int, ...] = ()

    def child(self, *keys: int | str) -> "Seed":
        """Return the stream below this one at `keys`."""
        numbers = (zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys)
        return Seed(self.root, (*self.path, *numbers))

    def split(self, count: int) -> list["Seed"]:
        """Return the children 0 to `count - 1`: one for each task."""
        return [self.child(index) for index in range(count)]

    def rng(self) -> np.random.Generator:
        """Return a generator at the start of this stream."""
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=self.path))
