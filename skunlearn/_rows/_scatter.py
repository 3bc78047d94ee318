"""Sums of products over some rows, which merge without cancelling."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

# A column is far from 0 if that is so many of its standard deviations away.
_FAR = 5
_SAMPLE_SIZE = 32


def far_offsets(sample: Any) -> np.ndarray:
    """Return a typical value for each column that lies far from 0, and else 0."""
    sample = sample.toarray() if sparse.issparse(sample) else sample
    sample = np.asarray(sample, dtype=np.float64)
    middle = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(over="ignore", invalid="ignore"):  # the sums will report it
        return np.where(np.abs(middle) > _FAR * sample.std(axis=0), middle, 0.0)


def shift_terms(first_row: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return what a new origin adds to sums of ``z zᵀ``, where z begins with 1."""
    shift = np.r_[0.0, shift]
    change = np.outer(shift, first_row[0] / 2 * shift - first_row)
    return change + change.T


class Scatter(NamedTuple):
    """Weighted sums of ``z zᵀ``, where z is 1 and then a row less the origin."""

    matrix: np.ndarray
    origin: np.ndarray
    #: No row of positive weight is farther from the origin, in any column.
    extent: np.ndarray

    @classmethod
    def of(cls, columns: list[np.ndarray], weights: np.ndarray | None) -> Scatter:
        """Sum some rows, whose columns come in one or more tables."""
        if weights is not None:
            columns, weights = [it[weights > 0] for it in columns], weights[weights > 0]
        if not (n_rows := len(columns[0])):
            return cls._about(np.zeros(np.hstack(columns).shape[1]), columns, weights)
        some = slice(None, None, max(n_rows // _SAMPLE_SIZE, 1))
        origin = far_offsets(np.hstack([table[some] for table in columns]))
        sums = cls._about(origin, columns, weights)
        # If the sample has misled us, moving these sums would cancel their digits.
        total, squares = sums.matrix[0, 0], sums.matrix.diagonal()[1:]
        mean = sums.matrix[0, 1:] / total
        if (is_far := (1 + _FAR**2) * total * mean**2 > _FAR**2 * squares).any():
            return cls._about(origin + mean * is_far, columns, weights)
        return sums

    @classmethod
    def _about(cls, origin: np.ndarray, columns: list[Any], weights: Any) -> Scatter:
        rows = np.hstack([np.ones((len(columns[0]), 1)), *columns])
        if origin.any():
            rows[:, 1:] -= origin
        extent = np.maximum(rows.max(axis=0, initial=0), -rows.min(axis=0, initial=0))
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        return cls(rows.T @ rows, origin, extent[1:] + 0.0)

    @classmethod
    def merged(cls, parts: list[Scatter]) -> Scatter:
        """Add up the sums of separate rows, about an origin that suits them all."""
        parts = [part for part in parts if part.matrix[0, 0]] or parts[:1]
        origins = np.array([part.origin for part in parts])
        origin = origins[0]
        if (differs := (origins != origin).any(axis=0)).any():
            firsts = np.array([part.matrix[0] for part in parts])
            weights, totals = firsts[:, :1], firsts[:, 1:]
            mean = (weights * origins + totals).sum(axis=0) / weights.sum()
            gaps = origins - mean
            squares = np.array([part.matrix.diagonal()[1:] for part in parts])
            spread = (squares + gaps * (2 * totals + weights * gaps)).sum(axis=0)
            is_far = mean**2 * weights.sum() > _FAR**2 * spread
            origin = np.where(differs, np.where(is_far, mean, 0.0), origin)
            parts = [part.about(origin) for part in parts]
        extent = np.max([part.extent for part in parts], axis=0)
        return cls(sum(part.matrix for part in parts), origin, extent)  # type: ignore[arg-type]

    def about(self, origin: np.ndarray) -> Scatter:
        if not (shift := origin - self.origin).any():
            return self
        matrix = self.matrix + shift_terms(self.matrix[0], shift)
        return Scatter(matrix, origin, self.extent + np.abs(shift))

    def of_first(self, n_columns: int) -> Scatter:
        matrix = self.matrix[: n_columns + 1, : n_columns + 1]
        return Scatter(matrix, self.origin[:n_columns], self.extent[:n_columns])
