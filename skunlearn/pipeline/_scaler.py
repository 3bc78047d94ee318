"""A StandardScaler that follows the retained rows by downdating its sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from .._rows._sums import slices
from .._solvers.linear.algebra import HARMLESS_LOSS
from .._state import shallow_copy
from ..linear_model._base import Rescaling
from ._trackers import changed

_EPS = np.finfo(np.float64).eps


def _sums(X: Any, origin: np.ndarray) -> np.ndarray:
    """Return each column's count, sum and sum of squares, leaving out NaN."""
    if sparse.issparse(X):  # its origin is 0
        absent = np.isnan(X.data)
        values = np.where(absent, 0, X.data)
        terms = (absent, values, values**2)
        sums = np.array([np.bincount(X.indices, term, X.shape[1]) for term in terms])
        sums[0] = X.shape[0] - sums[0]
        return sums
    values = X - origin
    absent = np.isnan(values)
    values[absent] = 0
    if len(X) == 1:  # as in most requests
        return np.concatenate([~absent, values, values * values])
    squares = np.einsum("ij,ij->j", values, values)
    return np.array([len(X) - absent.sum(axis=0), values.sum(axis=0), squares])


class ScalerSums:
    """The sums behind a scaler, and the scaler that made the last step's features."""

    def __init__(self, scaler: Any, X: Any) -> None:
        self.made_with = self._affine(scaler)
        self.origin = np.zeros(X.shape[1])
        if not sparse.issparse(X):
            # A value of the column itself, so that a constant one sums to exactly 0.
            sample = np.sort(X[:: max(len(X) // 256, 1)], axis=0)
            middle = (~np.isnan(sample)).sum(axis=0) // 2
            self.origin = np.nan_to_num(np.take_along_axis(sample, middle[None], 0)[0])
        self.built = np.sum([_sums(part, self.origin) for _, part in slices(X)], axis=0)
        self.removed = np.zeros_like(self.built)
        self.is_constant = self.built[2] == 0
        self.cancelled_below = self.built[2] / HARMLESS_LOSS

    @staticmethod
    def _affine(scaler: Any) -> tuple[np.ndarray, np.ndarray]:
        width = scaler.n_features_in_
        mean = scaler.mean_ if scaler.with_mean else np.zeros(width)
        return mean, scaler.scale_ if scaler.with_std else np.ones(width)

    def without(self, scaler: Any, X: Any) -> tuple[ScalerSums, Any, Rescaling] | None:
        """Take out some rows. Return None if the scaler must be refitted."""
        new = shallow_copy(self)
        new.removed = self.removed + _sums(X, self.origin)
        count, total, squares = self.built - new.removed
        if not count.all():
            return None
        offset = total / count
        mean, variance = self.origin + offset, squares / count - offset * offset
        # Below the second limit, scikit-learn would take a column for a constant.
        floor = self.cancelled_below / count + np.square(16 * _EPS * count * mean)
        if not (self.is_constant | (variance > floor)).all():
            return None

        seen = count.astype(scaler.n_samples_seen_.dtype)
        state = {"n_samples_seen_": seen[0] if (seen == seen[0]).all() else seen}
        if scaler.mean_ is not None:
            state["mean_"] = mean
        if scaler.with_std:
            state["var_"] = variance
            state["scale_"] = np.sqrt(variance) + self.is_constant  # 0 becomes 1
        scaler = changed(scaler, **state)
        (old_mean, old_scale), (mean, scale) = self.made_with, self._affine(scaler)
        return new, scaler, Rescaling(old_scale / scale, (old_mean - mean) / scale)
