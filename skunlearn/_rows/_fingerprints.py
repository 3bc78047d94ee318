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

from ._ids import Ids
from ._request import first_few
from ._store import Rows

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


def fingerprinted(rows: Rows) -> Rows:
    """Return a store that has only the fingerprints and the ids of a new one."""
    marks = rows.storage(FINGERPRINT)
    if marks is None:
        marks = fingerprints(*map(rows.storage, ("X", "y", "sample_weight")))
    return Rows({FINGERPRINT: marks})._but(_ids=rows._ids, _origin=rows._origin)


def appended(rows: Rows, arriving: Rows) -> Rows:
    """Return a store of fingerprints with more rows, which take the next positions."""
    ids, new = rows._ids, arriving._ids
    if (ids is None) != (new is None):
        raise ValueError("Give sample_ids with every batch of rows, or with none.")
    if ids is not None and new is not None:
        if new.are_strings != ids.are_strings:
            kind = "strings" if ids.are_strings else "integers"
            raise ValueError(
                f"sample_ids are of the wrong type: the earlier ones are {kind}, but "
                f"got {first_few(new.values)}."
            )
        ids = Ids(np.concatenate([ids.values, new.values]), ids.are_strings)
    joined = np.concatenate([rows.storage(FINGERPRINT), arriving.storage(FINGERPRINT)])
    return rows.with_column(FINGERPRINT, joined)._but(
        n_total=len(joined),
        n_retained=rows.n_retained + arriving.n_total,
        _alive=np.concatenate([rows.mask(), arriving.mask()]),
        _ids=ids,
        # No one table had all these rows, so there is no order to check a mask by.
        _origin=rows._origin.scrubbed(),
    )


def match(
    rows: Rows, positions: np.ndarray, given: np.ndarray, skip_others: bool
) -> np.ndarray:
    """Find, for each position, the place of its row among some given in any order."""
    wanted = rows.storage(FINGERPRINT)[positions]
    order = np.argsort(given)
    places = order.take(np.searchsorted(given, wanted, sorter=order), mode="clip")
    if (is_missing := given[places] != wanted).any():
        raise ValueError(
            "No row given matches the fingerprint of the rows at positions "
            f"{first_few(positions[is_missing])}. Pass X, y and sample_weight with "
            "exactly the values that were fitted. The model is unchanged."
        )
    if not skip_others and (is_other := ~np.isin(given, wanted)).any():
        raise ValueError(
            f"Rows {first_few(np.flatnonzero(is_other))} of X match the fingerprint of "
            "no row that the request names, so they would not be deleted. Pass "
            "errors='ignore' to skip them."
        )
    return places
