"""The fast path: each step that learns has a *follower*, which spares it a refit.

A follower keeps what it needs of each row in a cache column of the store, so a deletion
runs no transformer. None of this is saved: it is rebuilt from the retained rows.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from .._nested import (
    as_chain,
    is_placeholder,
    library_of,
    map_leaves,
    outermost,
    transform_through,
    walk,
)
from .._rows import NO_ROWS, RowStore
from .._solvers.linear.coordinates import Rescaling
from .._state import same_state
from ..base import Change
from ._followers import Counted, Follower, Untrackable
from ._steps import handling
from ._trackers import DensityTracker, NullTracker


class Blocked(Exception):
    """A step always needs a refit. The arguments are its name and the reason."""


class _MustRefit(Exception):
    """A row that arrives changes what a step has learned."""


class Followed(NamedTuple):
    """The steps after a change, and what it does to the last step's features."""

    path: FastPath
    head: Pipeline
    rescaling: Rescaling | None
    #: Those of the rows that arrive, before that rescaling.
    features: Any = None


class FastPath(NamedTuple):
    """The followers of all the steps before the last, by the steps' names."""

    followers: dict[str, Follower]
    #: The steps as they were when they made the last step's stored features.
    maker: Pipeline
    places: dict[str, tuple[int, float]]
    n_features: int
    #: The store's columns. A batch that brings the first weights adds one.
    columns: list[str]

    @classmethod
    def build(
        cls, head: Pipeline, rows: RowStore, positions: np.ndarray
    ) -> tuple[FastPath, Any]:
        """Return the path of steps fitted on some rows, and their features."""
        X, followers, widths = rows.take("X", positions), {}, {}  # type: ignore[var-annotated]
        raw = [X]  # for as long as no step can have changed it in place

        def visit(name: str, step: Any, given: Any) -> None:
            if (follow := _way_to_follow(name, step, given)) is not None:
                try:
                    follower, kept = follow(f"step {name}", step, given)
                except Untrackable as reason:
                    raise Blocked(name, str(reason)) from None
                if any(kept is each for each in raw):
                    follower = follower._replace(column="X")
                else:
                    rows.put(follower.column, positions, kept, "cache")
                followers[name] = follower
            if not getattr(step, "copy", True):
                raw.clear()

        rows.drop()
        visit("", head, X)
        features = transform_through("", head, X, visit, widths)
        maker = as_chain(
            [(k, s if is_placeholder(s) else same_state(s)) for k, s in head.steps]
        )
        width = (*getattr(features, "shape", ()), 0, 0)[1]  # texts have none
        places = outermost("", head, widths)
        return cls(followers, maker, places, width, rows.names()), features

    def update(self, head: Pipeline, rows: RowStore, change: Change) -> Followed | None:
        """Fold a change over the steps. Return None if one of them must be refitted."""
        features = None
        if len(change.added):
            try:
                features = self._take_in(rows, change.added)
            except (_MustRefit, ValueError):  # such as an encoder's, of a new category
                return None
        steps = {"": head, **dict(walk(head))}
        followers, changed, moves = {}, {}, []
        for name, follower in self.followers.items():
            if (result := follower.update(steps[name], rows, change)) is None:
                return None
            followers[name], changed[id(steps[name])], move = result
            moves += [] if move is None else [(*self.places[name], move)]
        head = map_leaves(head, lambda step: changed.get(id(step), step))
        return Followed(
            self._replace(followers=followers), head, self._whole(moves), features
        )

    def rounded(self, head: Pipeline, rows: RowStore) -> Pipeline | None:
        """Return the steps with their scalers as a change would release them.

        The path must be new. None if they stay as scikit-learn fitted them.
        """
        followed = self.update(head, rows, Change(NO_ROWS, NO_ROWS))
        return followed.head if followed and followed.rescaling else None

    def _take_in(self, rows: RowStore, added: np.ndarray) -> Any:
        """Give each follower its values for the new rows, and return their features."""

        def visit(name: str, step: Any, given: Any) -> None:
            if (follower := self.followers.get(name)) and follower.column != "X":
                if (kept := follower.of_added(step, given)) is None:
                    raise _MustRefit
                rows.put_added(follower.column, kept)

        if rows.was_retyped("X") or rows.names() != self.columns:
            raise _MustRefit
        X = rows.take("X", added)
        visit("", self.maker, X)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Found unknown categories")
            return transform_through("", self.maker, X, visit, {})

    def _whole(self, moves: list[tuple[int, float, Rescaling]]) -> Rescaling | None:
        """Put each scaler's move in its place among the features."""
        if not moves:
            return None
        whole = Rescaling(np.ones(self.n_features), np.zeros(self.n_features))
        for first, weight, (scale, shift) in moves:
            columns = slice(first, first + len(scale))
            whole.scale[columns], whole.shift[columns] = scale, weight * shift
        return whole


def _way_to_follow(name: str, step: Any, given: Any) -> Any:
    """Return what makes a step's follower, or None if it needs none."""
    if not name:  # the raw rows
        is_polars = library_of(given) == "polars" and len(given.shape) == 2
        has_nulls = is_polars and any(given.null_count().row(0))
        return Counted.by(NullTracker) if has_nulls else None
    if type(step) is ColumnTransformer:
        return Counted.by(DensityTracker) if any(map(sparse.issparse, given)) else None
    return handling(step).follow
