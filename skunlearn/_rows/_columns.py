"""Owned copies of per-row data, in which one row can be overwritten in place.

A row never moves: its position is its place in every column. Saving leaves the
deleted rows out, and loading spreads the rest into new, writable arrays.
"""

from __future__ import annotations

import copy
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ._labels import narrow


class Column(Protocol):
    """What :class:`Rows` asks of each kind of data."""

    def take(self, positions: np.ndarray) -> Any:
        """Copy some rows, into the kind of container in which they came."""

    def erase(self, positions: np.ndarray) -> None:
        """Overwrite some rows. Doing so twice is harmless."""

    def saved(self, positions: np.ndarray) -> dict[str, Any]:
        """Copy some rows into plain data that tells nothing of the others."""


_IMMUTABLE = {str, int, float, bool, type(None)}


def _copy_objects(values: Any) -> np.ndarray:
    """Copy values, and hold equal strings as one new object.

    A pickle shows which objects are shared. Otherwise an encoder's category would be
    its first holder's own string, and show when that row had been deleted.
    """
    seen: dict[str, str] = {}

    def owned(value: Any) -> Any:
        if type(value) is not str:
            return copy.deepcopy(value)
        return seen.get(value) or seen.setdefault(value, (value + " ")[:-1])

    return np.fromiter(map(owned, values), dtype=object, count=len(values))


class ArrayColumn:
    """A NumPy array of any type and shape, or a list."""

    def __init__(self, values: np.ndarray, is_list: bool = False) -> None:
        self.values = values
        self.is_list = is_list

    @classmethod
    def of(cls, values: Any) -> ArrayColumn:
        if isinstance(values, list | tuple):
            return cls(_copy_objects(values), is_list=True)
        array = np.asarray(values)
        if array.dtype == object:
            return cls(_copy_objects(array.ravel()).reshape(array.shape))
        return cls(np.array(array, order="C"))

    def take(self, positions: np.ndarray) -> Any:
        rows = narrow(self.values[positions])
        if rows.dtype == object and not _IMMUTABLE.issuperset(map(type, rows.flat)):
            # A step may write into a dict or a list that it is given.
            copies = np.fromiter(map(copy.deepcopy, rows.flat), object, rows.size)
            rows = copies.reshape(rows.shape)
        return rows.tolist() if self.is_list else rows

    def erase(self, positions: np.ndarray) -> None:
        self.values[positions] = np.zeros((), self.values.dtype)

    def saved(self, positions: np.ndarray) -> dict[str, Any]:
        kind = "list" if self.is_list else "array"
        return {"type": kind, "values": narrow(self.values[positions])}

    @classmethod
    def restore(cls, saved: dict[str, Any], alive: np.ndarray) -> ArrayColumn:
        retained = saved["values"]
        values = np.zeros((len(alive), *retained.shape[1:]), retained.dtype)
        values[alive] = retained
        return cls(values, is_list=saved["type"] == "list")


class SparseColumn:
    """A sparse matrix, as CSR."""

    def __init__(self, values: Any) -> None:
        # Also marks it canonical, so that SciPy never rearranges erased entries.
        values.sum_duplicates()
        self.values = values

    @classmethod
    def of(cls, values: Any) -> SparseColumn:
        return cls(values.tocsr(copy=True))

    def take(self, positions: np.ndarray) -> Any:
        return self.values[positions]

    def erase(self, positions: np.ndarray) -> None:
        matrix = self.values
        ends = matrix.indptr[positions + 1]
        for start, end in zip(matrix.indptr[positions], ends, strict=True):
            matrix.data[start:end] = 0
            matrix.indices[start:end] = 0

    def saved(self, positions: np.ndarray) -> dict[str, Any]:
        rows = self.take(positions)
        is_matrix = isinstance(rows, sparse.csr_matrix)
        index_type = np.int32 if rows.shape[1] < 2**31 else np.int64
        return {
            "type": "csr_matrix" if is_matrix else "csr_array",
            "data": rows.data,
            "indices": rows.indices.astype(index_type, copy=False),
            "lengths": np.diff(rows.indptr).astype(index_type, copy=False),
            "n_features": int(rows.shape[1]),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], alive: np.ndarray) -> SparseColumn:
        data, indices = np.array(saved["data"]), np.array(saved["indices"])
        indptr = np.zeros(len(alive) + 1, np.int32 if len(data) < 2**31 else np.int64)
        indptr[1:][alive] = saved["lengths"]
        np.cumsum(indptr, out=indptr)
        container = getattr(sparse, saved["type"])
        shape = (len(alive), saved["n_features"])
        return cls(container((data, indices, indptr), shape=shape))
