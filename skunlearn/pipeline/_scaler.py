"""A StandardScaler that follows the retained rows by downdating its sums."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from .._rows._packed import packed_slices
from .._solvers.grid import ROUNDOFF, column_sums, snap
from .._solvers.linear.algebra import HARMLESS_LOSS
from .._solvers.linear.frame import Rescaling
from .._state import shallow_copy
from ._trackers import changed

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


class ScalerSums:
    """The sums behind a scaler, and the scaler that made the last step's features."""

    def __init__(self, scaler: Any, X: Any) -> None:
        self.made_with = self._affine(scaler)
        self._build(X, np.arange(X.shape[0]))

    def _build(self, X: Any, positions: np.ndarray) -> None:
        self.origin = np.zeros(X.shape[1])
        if not sparse.issparse(X):
            # A value of the column itself, so that a constant one sums to exactly 0.
            sample = np.sort(X[positions[:: max(len(positions) // 256, 1)]], axis=0)
            middle = (~np.isnan(sample)).sum(axis=0) // 2
            self.origin = np.nan_to_num(np.take_along_axis(sample, middle[None], 0)[0])
        parts = [_sums(part, self.origin) for _, part in packed_slices(X, positions)]
        self.built = column_sums(np.array(parts))
        self.removed, self.n_requests = np.zeros_like(self.built), 0
        self.is_constant = self.built[2] == 0
        self.cancelled_below = self.built[2] / HARMLESS_LOSS

    @staticmethod
    def _affine(scaler: Any) -> tuple[np.ndarray, np.ndarray]:
        width = scaler.n_features_in_
        mean = scaler.mean_ if scaler.with_mean else np.zeros(width)
        return mean, scaler.scale_ if scaler.with_std else np.ones(width)

    def without(self, X: Any) -> ScalerSums:
        """Take out some rows."""
        new = shallow_copy(self)
        new.removed = self.removed + _sums(X, self.origin)
        new.n_requests += 1
        return new

    def rebuilt(self, X: Any, positions: np.ndarray) -> ScalerSums:
        """Sum the retained rows afresh."""
        new = shallow_copy(self)
        new._build(X, positions)
        return new

    def applied(self, scaler: Any, n_rows: int) -> tuple[Any, Rescaling] | None:
        """Return the scaler of these sums and its move, or None if it needs a refit.

        Raise ``Unsure`` if the rows that left could decide how it is rounded.
        """
        count, total, squares = self.built - self.removed
        if not count.all():
            return None
        offset = total / count
        mean, variance = self.origin + offset, squares / count - offset * offset
        # Below the second limit, scikit-learn would take a column for a constant.
        floor = self.cancelled_below / count + np.square(16 * _EPS * count * mean)
        if not (self.is_constant | (variance > floor)).all():
            return None

        errors = None
        deviation = np.sqrt(variance)
        if self.n_requests:
            worn = 3 * self.built[2] + math.sqrt(self.n_requests) * self.removed[2]
            worn *= ROUNDOFF / count
            errors = worn / (2 * deviation + self.is_constant)
        mean = snap(offset, deviation / 2, errors, n_rows, self.origin)
        if self.n_requests:
            errors = worn + 2 * np.abs(offset) * errors
        variance = snap(variance, variance, errors, n_rows)

        seen = count.astype(scaler.n_samples_seen_.dtype)
        state = {"n_samples_seen_": seen[0] if (seen == seen[0]).all() else seen}
        if scaler.mean_ is not None:
            state["mean_"] = mean
        if scaler.with_std:
            state["var_"] = variance
            state["scale_"] = np.sqrt(variance) + self.is_constant  # 0 becomes 1
        scaler = changed(scaler, **state)
        (old_mean, old_scale), (mean, scale) = self.made_with, self._affine(scaler)
        return scaler, Rescaling(old_scale / scale, (old_mean - mean) / scale)
