"""Independent random streams, each named by a path below the run's seed."""

import zlib

import numpy as np


def stream(seed: int, *path: int | str) -> np.random.Generator:
    key = tuple(zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in path)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
