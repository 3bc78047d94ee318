"""The number of units that a private fit may treat as public.

It is the number that the fit was given, unless those are a secret share of a larger
set. A search then names their expected number, for every step of a candidate at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class ExpectedSize:
    """What stands in for a secret number of units, and how many fits have taken it."""

    n_units: int
    n_taken: int = 0


_EXPECTED: ContextVar[ExpectedSize | None] = ContextVar("expected size", default=None)


def public_size(n_units: int) -> int:
    """Return the number for a fit's rates, divisors and warnings. Ask once a fit."""
    if (expected := _EXPECTED.get()) is None:
        return n_units
    expected.n_taken += 1
    return expected.n_units


@contextmanager
def expecting(n_units: int) -> Iterator[ExpectedSize]:
    """Give this number to the private fits that run inside, in this thread."""
    token = _EXPECTED.set(expected := ExpectedSize(n_units))
    try:
        yield expected
    finally:
        _EXPECTED.reset(token)
