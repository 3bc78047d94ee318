"""What follows one step through a change, as an estimator's ``update`` does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from .._rows import RowStore
from .._solvers.linear.coordinates import Rescaling
from .._solvers.statistics import Moves, Running
from ..base import Change


class Untrackable(Exception):
    """A step's input rules out its fast path. The message says why."""


class Follower(Protocol):
    """Made from a fitted step and its input, with the values to keep of each row."""

    @property
    def column(self) -> str:
        """The name under which the store keeps those values."""

    def of_added(self, step: Any, X: Any) -> Any:
        """Return the values to keep of new rows, or None if they call for a refit."""

    def update(
        self, step: Any, rows: RowStore, change: Change
    ) -> tuple[Follower, Any, Rescaling | None] | None:
        """Return the next follower, the next step, and how its output has moved.

        None calls for a refit. Neither this follower nor the step is changed.
        """


#: From a column's name, a step and its input, to a follower and the values to keep.
Follow = Callable[[str, Any, Any], tuple[Any, Any]]


class Counted(NamedTuple):
    """Follows a step whose state a ``StepTracker`` can tell from counts."""

    column: str
    tracker: Any
    counts: Running[np.ndarray]

    @classmethod
    def by(cls, tracker: type) -> Follow:
        return partial(cls._of, tracker)

    @classmethod
    def _of(cls, kind: type, column: str, step: Any, X: Any) -> tuple[Counted, Any]:
        tracker = kind()
        indicators = sparse.csr_matrix(tracker.indicators(step, X))
        if indicators.dtype.kind not in "biu":
            raise TypeError(f"{kind.__name__}.indicators must be integers.")
        counts = np.bincount(indicators.indices, indicators.data, indicators.shape[1])
        return cls(column, tracker, Running(counts.astype(np.int64))), indicators

    def of_added(self, step: Any, X: Any) -> Any:
        return self.tracker.added(step, X)

    def update(self, step: Any, rows: RowStore, change: Change) -> Any:
        counts = self.counts.changed(Moves.of(partial(rows.total, self.column), change))
        updated = self.tracker.update(step, counts.now, rows.n_retained)
        return (
            None
            if updated is None
            else (Counted(self.column, self.tracker, counts), updated, None)
        )
