"""Control over the random generators that a user's environment may draw from."""

import random
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_OWN_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_gymnasium_generator = seeding.np_random


class BorrowedGlobals:
    """A context in which the global generators can be seeded without disturbing their owner.

    Inside it, a generator that Gymnasium would seed from the operating system, such as an unset
    `np_random`, takes its seed from `random` instead. That reaches into constructors too.
    """

    def __init__(self) -> None:
        self._bits = np.random.MT19937(0)

    def __enter__(self) -> None:
        # Swapping NumPy's bit generator is a hundred times cheaper than saving its state.
        self._saved = get_bit_generator(), random.getstate(), seeding.np_random
        set_bit_generator(self._bits)
        seeding.np_random = _seeded_generator

    def __exit__(self, *_: object) -> None:
        bits, state, seeding.np_random = self._saved
        set_bit_generator(bits)
        random.setstate(state)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed that every kind of generator accepts."""
    return int(rng.integers(2**32))


def seed_globals(seed: int) -> None:
    """Seed NumPy's global generator and `random`. Call it inside `BorrowedGlobals`."""
    np.random.seed(seed)
    random.seed(seed)


def seed_everything(layers: Iterable[object], seed: int) -> None:
    """Seed the globals, and the generators and spaces that are attributes of `layers`.

    What follows depends on `seed` alone, not on what was drawn or created before.
    """
    seed_globals(seed)
    for depth, layer in enumerate(layers):
        attributes = vars(layer)
        for name, value in attributes.items():
            if isinstance(value, spaces.Space):
                _unset(value)
            elif name == "_np_random" and isinstance(value, np.random.Generator):
                attributes[name] = None
            elif isinstance(value, _OWN_GENERATORS):
                _reseed(value, zlib.crc32(f"{depth} {name}".encode(), seed))


def _seeded_generator(seed: int | None = None) -> tuple[np.random.Generator, int]:
    return _gymnasium_generator(random.getrandbits(63) if seed is None else seed)


def _unset(space: spaces.Space[Any]) -> None:
    """Have a space make a new generator if it is ever sampled, which is cheaper than seeding."""
    vars(space)["_np_random"] = None
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for child in space.values() if isinstance(space, spaces.Dict) else space:
            _unset(child)


def _reseed(rng: np.random.Generator | np.random.RandomState | random.Random, seed: int) -> None:
    if isinstance(rng, np.random.Generator):
        rng.bit_generator.state = type(rng.bit_generator)(seed).state
    else:
        rng.seed(seed)
