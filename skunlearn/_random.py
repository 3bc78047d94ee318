"""Fresh noise for each release, with no generator kept on an estimator."""

from __future__ import annotations

import zlib
from numbers import Integral

import numpy as np

RandomStateLike = int | np.random.Generator | np.random.RandomState | None

# scikit-learn's own constraint rejects a Generator.
RANDOM_STATE_CONSTRAINT = ["random_state", np.random.Generator]


def seed_from(random_state: RandomStateLike) -> int | None:
    """Reduce a ``random_state`` to an integer, or to None for the OS's entropy."""
    if random_state is None:
        return None
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(16), "little")
    if isinstance(random_state, Integral):
        return int(random_state)
    raise ValueError(f"{random_state!r} cannot seed a random generator.")


def generator(seed: int | None, purpose: str, release: int) -> np.random.Generator:
    """Return a stream that no other purpose or release of this seed shares."""
    if seed is None:
        return np.random.default_rng()
    key = (zlib.crc32(purpose.encode()), release)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
