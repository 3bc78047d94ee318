"""Eight bytes that stand for a row, in a model that does not hold the row itself.

A fingerprint depends on the row's values alone: not on their type, their layout, or
whether they are sparse. It catches accidents, not forgery. Saved models hold
fingerprints, so this function can never change.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

FINGERPRINT = "fingerprint"

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_CACHED_VALUES = 2**15


def _mix(bits: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Scramble words in place, one to one. Zero stays zero, as sparse rows need."""
    bits ^= np.right_shift(bits, _HALF, out=scratch)
    bits *= _ODD
    bits ^= np.right_shift(bits, _HALF, out=scratch)
    return bits


def _words(values: np.ndarray) -> np.ndarray:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
    return _mix(bits, np.empty_like(bits))


def _keys(first: int, count: int) -> np.ndarray:
    """Return an odd number for each column, so that any one change shows."""
    return _words(_words(np.arange(first, first + count)) >> _HALF) | np.uint64(1)


def _of_numbers(values: Any, first_key: int) -> np.ndarray:
    n_rows, n_columns = values.shape
    keys = _keys(first_key, n_columns)
    if sparse.issparse(values):
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        running = np.zeros(len(values.data) + 1, np.uint64)
        np.cumsum(_words(values.data) * keys[values.indices], out=running[1:])
        return np.diff(running[values.indptr])
    sums = np.empty(n_rows, np.uint64)
    size = max(_CACHED_VALUES // n_columns, 1)
    order: Any = "F" if values.flags.f_contiguous else "C"
    copy = np.empty((min(size, n_rows), n_columns), order=order)
    scratch = np.empty_like(copy, dtype=np.uint64)
    for start in range(0, n_rows, size):
        run = values[start : start + size]
        bits = np.add(run, 0.0, out=copy[: len(run)]).view(np.uint64)
        _mix(bits, scratch[: len(run)])
        np.einsum("ij,j->i", bits, keys, out=sums[start : start + size])
    return sums


def _as_numbers(labels: np.ndarray) -> np.ndarray:
    texts, codes = np.unique(labels.astype(str), return_inverse=True)
    hashes = (hashlib.sha256(text.encode(errors="surrogatepass")) for text in texts)
    return np.array([int(h.hexdigest()[:13], 16) for h in hashes], np.float64)[codes]


def fingerprints(X: Any, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return a fingerprint of each row, with its target or label and its weight."""
    y = y if y.dtype.kind in "biuf" else _as_numbers(y)
    rest = np.column_stack([np.ones(len(y)) if weight is None else weight, y])
    return _of_numbers(rest, 1) + _of_numbers(X, 1 + rest.shape[1])
