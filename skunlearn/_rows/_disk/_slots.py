"""Numbers on disk: each row has a slot in one file, and a deletion writes zeros."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._folder import Edits, Folder
from .._columns import ArrayColumn
from .._protocol import NO_ROWS


class Slots:
    """Reads like an array: the rows of a file, and then those that are arriving."""

    def __init__(self, folder: Folder, name: str, arriving: np.ndarray) -> None:
        self.folder, self.name, self.arriving = folder, name, arriving
        self.dtype = arriving.dtype
        self.row_bytes = self.dtype.itemsize * math.prod(arriving.shape[1:])
        self.n_stored = folder.size(name) // self.row_bytes
        self.shape = (self.n_stored + len(arriving), *arriving.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            if stop <= self.n_stored:
                return self._stored(start, stop - start)[rows]
            rows = np.arange(start, stop)
        is_stored = rows < self.n_stored
        if is_stored.all():
            return self._stored(rows, 1)[rows]
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        values[is_stored] = self[rows[is_stored]]
        values[~is_stored] = self.arriving[rows[~is_stored] - self.n_stored]
        return values

    def take(self, positions: np.ndarray, axis: int = 0) -> np.ndarray:
        return self[positions]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def _stored(self, starts: Any, n_rows: int) -> np.ndarray:
        size = self.row_bytes
        whole = self.folder.mapped(self.name, starts * size, n_rows * size)
        return whole.view(self.dtype).reshape(-1, *self.shape[1:])


class SlotColumn(ArrayColumn):
    """An array column whose values are ``Slots``."""

    def __init__(self, values: Any) -> None:
        super().__init__(values)
        self.values: Any
        self.erased = NO_ROWS

    @classmethod
    def open(cls, folder: Folder, name: str, dtype: str, shape: list[int]) -> Any:
        return cls(Slots(folder, name, np.empty((0, *shape), dtype)))

    def in_memory(self) -> ArrayColumn:
        return ArrayColumn.of(self.values[:])

    def extended(self, values: Any, alive: np.ndarray) -> ArrayColumn:
        old = self.values
        arriving = ArrayColumn(old.arriving[:0]).extended(values, alive[:0]).values
        if arriving.dtype != old.dtype:
            return self.in_memory().extended(values, alive)
        return SlotColumn(Slots(old.folder, old.name, arriving))

    def erase(self, positions: np.ndarray) -> None:
        self.erased = positions

    def patch(self, edits: Edits) -> None:
        slots = self.values
        size, zeros = slots.row_bytes, bytes(slots.row_bytes)
        pieces = [(position * size, zeros) for position in self.erased.tolist()]
        if len(slots.arriving):
            pieces.append((slots.n_stored * size, slots.arriving.tobytes()))
        edits.patch(slots.name, len(slots) * size, pieces)
        edits.afterwards.append(self._settle)

    def _settle(self) -> None:
        old, self.erased = self.values, NO_ROWS
        self.values = Slots(old.folder, old.name, old.arriving[:0].copy())


def has_slots(column: Any) -> bool:
    if not isinstance(column, ArrayColumn):
        return False
    values = column.values
    return values.dtype.kind in "biufcmM" and math.prod(values.shape) > 0


def write_slots(column: ArrayColumn, edits: Edits, name: str) -> list[Any]:
    """Return the arguments with which the column opens again."""
    values = column.values
    if isinstance(column, SlotColumn) and column.values.folder is edits.folder:
        column.patch(edits)
    else:
        edits.put(name, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
    return [name, values.dtype.str, list(values.shape[1:])]
