"""Sums over rows that follow arrivals and departures, for any method."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# "Loss" is a sum's size over what is left after cancelling: the factor on its rounding.
HARMLESS_LOSS = 1e4


class Moves(NamedTuple):
    """Something of the rows that arrive and of those that leave, or else None."""

    added: Any
    removed: Any

    @classmethod
    def of(cls, measure: Callable[[np.ndarray], Any], change: Any) -> Moves:
        """Measure the positions on each side of a change."""
        added, removed = change.added, change.removed
        return cls(
            measure(added) if len(added) else None,
            measure(removed) if len(removed) else None,
        )

    def map(self, measure: Callable[[Any], Any]) -> Moves:
        added, removed = self
        return Moves(
            None if added is None else measure(added),
            None if removed is None else measure(removed),
        )


def _each(operation: Any, first: Any, second: Any) -> Any:
    """Add or subtract arrays, or named tuples of them. None stands for zero."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return type(first)(*map(operation, first, second))
    return operation(first, second)


class Running(Generic[T]):
    """A sum as it was built, and apart from it the terms that have come and gone.

    Kept apart, their rounding does not build up with the number of changes. Rounding
    is relative to ``gross``, which has every row that was ever in the sum.
    """

    __slots__ = ("added", "built", "gross", "n_changes", "now", "removed")

    def __init__(self, built: T) -> None:
        self.built = self.gross = self.now = built
        self.added: Any = None
        self.removed: Any = None
        self.n_changes = 0

    def changed(self, terms: Moves) -> Running[T]:
        new = Running(self.built)
        new.added = _each(operator.add, self.added, terms.added)
        new.removed = _each(operator.add, self.removed, terms.removed)
        new.gross = self.gross
        if terms.added is not None:
            new.gross = _each(operator.add, self.built, new.added)
        new.now = _each(operator.sub, new.gross, new.removed)
        new.n_changes = self.n_changes + 1
        return new

    def wear(self, size: Callable[[T], Any]) -> Any:
        """Estimate how many roundings of 1 the changes have cost a part of the sum."""
        moved = sum(
            size(terms) for terms in (self.added, self.removed) if terms is not None
        )
        return math.sqrt(self.n_changes) * moved


def has_cancelled(sizes: np.ndarray, peaks: np.ndarray, pivots: np.ndarray) -> bool:
    """Tell from its pivots, and the most they have been, if a matrix needs summing."""
    has_shrunk = peaks > 16 * pivots
    return bool(has_shrunk.any() and (sizes > HARMLESS_LOSS * pivots)[has_shrunk].any())
