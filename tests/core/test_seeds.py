"""Random streams addressed by name."""

import zlib

import numpy as np

from metarl.core.seeds import Seed


def test_a_stream_depends_only_on_its_root_and_path():
    sequence = np.random.SeedSequence(3, spawn_key=(zlib.crc32(b"tasks"), 7))
    expected = np.random.default_rng(sequence).random()
    assert Seed(3).child("tasks", 7).rng().random() == expected
    assert Seed(3).child("tasks").split(20)[7].rng().random() == expected


def test_different_addresses_give_different_streams():
    root = Seed(0)
    named = [root.child("tasks"), root.child("update"), root.child(0, 1), root.child(1, 0)]
    seeds = [root, Seed(1), root.child(0, 0), *root.split(3), *named]
    assert len({seed.rng().random() for seed in seeds}) == len(seeds)
