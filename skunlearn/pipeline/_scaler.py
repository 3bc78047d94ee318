"""A StandardScaler that follows the retained rows through its sums."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._rows import RowStore
from .._rows._reader import slices
from .._solvers.grid import ROUNDOFF, Unsure, column_sums, snap
from .._solvers.linear.coordinates import Rescaling
from .._solvers.statistics import HARMLESS_LOSS, Moves, Running
from ..base import Change
from ._followers import Untrackable
from ._trackers import as_floats, changed

_EPS = np.finfo(np.float64).eps


def _sums(X: Any, origin: np.ndarray) -> np.ndarray:
    """Return each column's count, sum and sum of squares, leaving out NaN."""
    if sparse.issparse(X):  # its origin is 0
        absent = np.isnan(X.data)
        values = np.where(absent, 0, X.data)
        sums = [X.shape[0] - np.bincount(X.indices, absent, X.shape[1])]
        for term in (values, values**2):
            if X.shape[0] == 1:
                sums.append(np.bincount(X.indices, term, X.shape[1]))
            else:
                sums.append(column_sums(type(X)((term, X.indices, X.indptr), X.shape)))
        return np.array(sums)
    values = X - origin
    absent = np.isnan(values)
    values[absent] = 0
    if len(X) == 1:  # as in most requests
        return np.concatenate([~absent, values, values * values])
    count = (
        len(X) - absent.sum(axis=0) if absent.any() else np.full(len(origin), len(X))
    )
    return np.array([count, column_sums(values), column_sums(values * values)])


def _affine(scaler: Any) -> tuple[np.ndarray, np.ndarray]:
    width = scaler.n_features_in_
    mean = scaler.mean_ if scaler.with_mean else np.zeros(width)
    return mean, scaler.scale_ if scaler.with_std else np.ones(width)


def _origin(sample: Any) -> np.ndarray:
    """Pick a value of each column itself, so that a constant one sums to exactly 0."""
    if sparse.issparse(sample):
        return np.zeros(sample.shape[1])
    sample = np.sort(sample, axis=0)
    middle = (~np.isnan(sample)).sum(axis=0) // 2
    return np.nan_to_num(np.take_along_axis(sample, middle[None], 0)[0])


def _is_of_sane_size(X: Any) -> bool:
    return not (np.abs(X.data if sparse.issparse(X) else X) > 1e100).any()


def _spread_out(n_rows: int) -> slice:
    return slice(None, None, max(n_rows // 256, 1))


def _summed(runs: Any, origin: np.ndarray) -> Running[np.ndarray]:
    return Running(column_sums(np.array([_sums(run, origin) for run in runs])))


class Scaled(NamedTuple):
    """The sums behind a scaler, and the scaler that made the last step's features."""

    column: str
    made_with: tuple[np.ndarray, np.ndarray]
    origin: np.ndarray
    sums: Running[np.ndarray]

    @classmethod
    def of(cls, column: str, scaler: Any, X: Any) -> tuple[Scaled, Any]:
        X = as_floats(X)
        if X.dtype != np.float64:
            raise Untrackable("it rounds its output to float32; give it float64")
        if sparse.issparse(X):
            X.sum_duplicates()
        origin = _origin(X[_spread_out(X.shape[0])])
        sums = _summed((run for _, run in slices(X)), origin)
        return cls(column, _affine(scaler), origin, sums), X

    def of_added(self, scaler: Any, X: Any) -> Any:
        return as_floats(X)

    def update(self, scaler: Any, rows: RowStore, change: Change) -> Any:
        new = self
        if len(change.added) or len(change.removed):
            taken = Moves.of(partial(rows.take, self.column), change)
            if taken.added is not None and not _is_of_sane_size(taken.added):
                return None
            terms = taken.map(lambda X: _sums(X, self.origin))
            new = Scaled(*self[:3], self.sums.changed(terms))
        try:
            return new._applied(scaler, rows.n_retained)
        except Unsure:
            positions = rows.positions()
            origin = _origin(
                rows.take(self.column, positions[_spread_out(len(positions))])
            )
            sums = _summed(rows.runs(self.column, positions), origin)
            return Scaled(*self[:2], origin, sums)._applied(scaler, rows.n_retained)

    def _applied(self, scaler: Any, n_rows: int) -> Any:
        """Update, or raise ``Unsure`` if other rows could decide a digit."""
        sums = self.sums
        (count, total, squares), gross = sums.now, sums.gross[2]
        is_constant = gross == 0
        if not count.all():
            return None
        offset = total / count
        mean, variance = self.origin + offset, squares / count - offset * offset
        # Below the second limit, scikit-learn would take a column for a constant.
        floor = gross / (HARMLESS_LOSS * count) + np.square(16 * _EPS * count * mean)
        if not (is_constant | (variance > floor)).all():
            return None

        errors = None
        deviation = np.sqrt(variance)
        if sums.n_changes:
            worn = 3 * gross + sums.wear(lambda terms: terms[2])
            worn *= ROUNDOFF / count
            errors = worn / (2 * deviation + is_constant)
        mean = snap(offset, deviation / 2, errors, n_rows, self.origin)
        if sums.n_changes:
            errors = worn + 2 * np.abs(offset) * errors
        variance = snap(variance, variance, errors, n_rows)

        seen = count.astype(scaler.n_samples_seen_.dtype)
        state = {"n_samples_seen_": seen[0] if (seen == seen[0]).all() else seen}
        if scaler.mean_ is not None:
            state["mean_"] = mean
        if scaler.with_std:
            state["var_"] = variance
            state["scale_"] = np.sqrt(variance) + is_constant  # 0 becomes 1
        scaler = changed(scaler, **state)
        (old_mean, old_scale), (mean, scale) = self.made_with, _affine(scaler)
        return self, scaler, Rescaling(old_scale / scale, (old_mean - mean) / scale)


class Summed(NamedTuple):
    """Follows a scaler of the raw rows, through the sums that their store keeps.

    The last step's features are then the raw rows, and the scaler is all rescaling.
    """

    column: str = "X"

    def of_added(self, scaler: Any, X: Any) -> Any:
        return X

    def update(self, scaler: Any, rows: RowStore, change: Change) -> Any:
        if (kept := rows.scatter()) is None:
            return None
        matrix, origin, _ = kept.of_first(scaler.n_features_in_)
        counts = np.full(len(origin), matrix[0, 0])
        sums = Running(np.array([counts, matrix[0, 1:], matrix.diagonal()[1:]]))
        scaled = Scaled(self.column, _affine(unscaled(scaler)), origin, sums)
        applied = scaled._applied(scaler, rows.n_retained)
        return applied and (self, *applied[1:])


def unscaled(scaler: Any) -> Any:
    """Return a scaler that leaves its input as it is."""
    width = scaler.n_features_in_
    return changed(scaler, mean_=np.zeros(width), scale_=np.ones(width))
