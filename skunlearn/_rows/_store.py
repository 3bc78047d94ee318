"""Which rows remain, and their data.

A request takes two steps. ``without`` gives a view that leaves its rows out and
changes nothing, so work on it can fail safely. ``erase`` then makes it permanent.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .._compat import _num_samples
from ._columns import ArrayColumn, Column, SparseColumn
from ._frames import FrameColumn, is_frame
from ._ids import Ids, Lookup, parse_ids
from ._index_hash import label_hashes
from ._origin import Origin
from ._request import Request, check_aligned, first_few
from ._sums import LocalSums

_NO_ROWS = np.empty(0, dtype=np.int64)
_COLUMN_TYPES: dict[str, Any] = {
    "array": ArrayColumn,
    "list": ArrayColumn,
    "csr_array": SparseColumn,
    "csr_matrix": SparseColumn,
    "pandas": FrameColumn,
    "polars": FrameColumn,
}


def own(values: Any) -> Column:
    """Copy per-row data of any kind into a column."""
    if sparse.issparse(values):
        return SparseColumn.of(values)
    return FrameColumn.of(values) if is_frame(values) else ArrayColumn.of(values)


def own_spread(values: Any, alive: np.ndarray) -> Any:
    """Copy data that has only the living rows into a column that has every position."""
    if alive.sum() != _num_samples(values):
        raise ValueError("A step changed the number of rows, so positions are lost.")
    if type(values) is np.ndarray:  # spare the copies
        return ArrayColumn.restore({"type": "array", "values": values}, alive)
    saved = own(values).saved(np.arange(alive.sum()))
    return _COLUMN_TYPES[saved["type"]].restore(saved, alive)


def _request(positions: np.ndarray, by_id: bool, n_left: int | None) -> Request | None:
    if len(positions) == n_left:
        raise ValueError(
            "This request would leave no rows, and no model can be fitted on none. "
            "Delete the model itself."
        )
    return Request(positions, by_id) if len(positions) else None


def _living(positions: np.ndarray, alive: np.ndarray, skip: bool) -> np.ndarray:
    if not skip and not alive.all():
        raise ValueError(
            f"Rows already deleted: {first_few(positions[~alive])}. Positions refer to "
            "the data given to fit, and are never renumbered. Pass errors='ignore' "
            "to skip them."
        )
    return positions[alive]


class Rows:
    """Named columns of per-row data, which are copied, and optionally ids."""

    def __init__(self, columns: Mapping[str, Any], sample_ids: Any = None) -> None:
        given = {name: data for name, data in columns.items() if data is not None}
        lengths = {name: _num_samples(data) for name, data in given.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"Found inconsistent numbers of samples: {lengths}.")
        self.n_total = self.n_retained = int(max(lengths.values()))
        if not self.n_total:
            raise ValueError("Found 0 sample(s), while at least 1 is required.")
        check_aligned(given.get("X"), sample_ids=sample_ids)
        self._ids = None if sample_ids is None else Ids.of(sample_ids, self.n_total)
        self._columns = {name: own(data) for name, data in given.items()}
        self._alive = np.ones(self.n_total, dtype=bool)
        self._leaving = _NO_ROWS
        self._origin = Origin.of(sample_ids)

    def _but(self, **changes: Any) -> Rows:
        view = object.__new__(type(self))
        view.__dict__ = vars(self) | changes
        return view

    def note_index(self, X: Any, /, *args: Any, **kwargs: Any) -> None:
        """Remember the order of the arguments of ``fit``, to check masks against."""
        self._origin = self._origin.noting(self.n_total, X, *args, *kwargs.values())

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def mask(self) -> np.ndarray:
        """Return True for each retained row, in a new array."""
        mask = self._alive.copy()
        mask[self._leaving] = False
        return mask

    def positions(self) -> np.ndarray:
        """Return the positions of the retained rows."""
        return np.flatnonzero(self.mask())

    def is_retained(self, positions: np.ndarray) -> np.ndarray:
        """Test some positions, in time that does not grow with the number of rows."""
        alive = self._alive[positions]
        if len(self._leaving):
            place = np.searchsorted(self._leaving, positions)
            alive &= self._leaving.take(place, mode="clip") != positions
        return alive

    def take(self, name: str, positions: np.ndarray) -> Any:
        """Copy some rows of a column, or return None if there is no such column.

        The rows of a request can be read until it commits.
        """
        return self._columns[name].take(positions) if name in self else None

    def retained(self, name: str) -> Any:
        """Copy the retained rows of a column."""
        return self.take(name, self.positions())

    def storage(self, name: str) -> Any:
        """Return a column's own array or CSR matrix, deleted slots and all."""
        return self._columns[name].values if name in self else None  # type: ignore[attr-defined]

    def sums(self) -> LocalSums:
        """Return the reader through which the linear solvers see these rows."""
        return LocalSums(self)

    def ids(self, positions: np.ndarray) -> np.ndarray | None:
        """Return the ids of some rows, or None if ``fit`` was given none."""
        return None if self._ids is None else self._ids.values[positions]

    def with_column(self, name: str, values: Any) -> Rows:
        """Add or replace a column, given a value for every position."""
        return self._but(_columns=self._columns | {name: own(values)})

    def with_codes_closed(self, name: str, in_use: np.ndarray) -> Rows:
        """Renumber a column of codes, since a gap would show that a value had left."""
        codes = self.storage(name)
        closed = (in_use.cumsum(dtype=codes.dtype) - 1)[codes]
        return self.with_column(name, closed * self.mask())

    def with_retained(self, name: str, values: Any) -> Rows:
        """Add or replace a column, given a value for each retained row."""
        return self._but(
            _columns=self._columns | {name: own_spread(values, self.mask())}
        )

    def dropping(self, name: str) -> Rows:
        """Leave out a column."""
        return self._but(_columns={k: v for k, v in self._columns.items() if k != name})

    def resolve(self, idx: Any, ids: Any, skip_unknown: bool) -> Request | None:
        """Check a request, and return None if it leaves nothing to do."""
        if ids is None:
            positions = self._origin.positions(idx, self)
            positions = _living(positions, self._alive[positions], skip_unknown)
        else:
            positions = self._given_ids().find(ids, self._alive, skip_unknown)
        return _request(positions, ids is not None, self.n_retained)

    def look_up(self, ids: Any) -> Lookup:
        """Tell which ids are held, and which have near misses. Nothing changes."""
        return self._given_ids().look_up(ids, self._alive)

    def _given_ids(self) -> Ids:
        if self._ids is None:
            raise ValueError(
                "This model was fitted without sample_ids, so it cannot look up ids. "
                "Pass positions, or fit with sample_ids=..."
            )
        return self._ids

    @property
    def takes_ids(self) -> bool:
        return self._ids is not None

    def are_own_ids(self, positions: np.ndarray) -> bool:
        """Tell whether some numbers name the same rows as positions and as ids."""
        if self._ids is None or self._ids.are_strings:
            return False
        living = positions[self._alive[positions]]
        return np.array_equal(self.look_up(positions).positions, living)

    def holds_index(self, index: Any) -> bool:
        """Tell whether X is kept as a frame, whose retained rows have these labels."""
        X = self._columns.get("X")
        if not isinstance(X, FrameColumn) or X.library != "pandas":
            return False
        positions = self.positions()
        held = label_hashes(X.take(positions).index)
        return np.array_equal(held, label_hashes(index[positions]))

    def without(self, request: Request) -> Rows:
        """Return a view that leaves out a request's rows."""
        assert request.positions is not None
        n_retained = self.n_retained - len(request.positions)
        return self._but(_leaving=request.positions, n_retained=n_retained)

    def erase(self) -> None:
        """Overwrite the rows that this view leaves out. Safe to run again."""
        self._alive[self._leaving] = False
        for column in self._columns.values():
            column.erase(self._leaving)
        if self._ids is not None:
            self._ids.erase(self._leaving)
        self._leaving = _NO_ROWS

    def scrubbed(self) -> Rows:
        """Drop what erasing in place leaves: a sparse row's length, an id's bucket."""
        columns = {
            name: SparseColumn.restore(column.saved(self.positions()), self._alive)
            if isinstance(column, SparseColumn)
            else column
            for name, column in self._columns.items()
        }
        ids = self._ids and self._ids.scrubbed()
        return self._but(_columns=columns, _ids=ids, _origin=self._origin.scrubbed())

    def saved(self) -> dict[str, Any]:
        """Copy the retained rows, in their original order, into plain data."""
        alive, positions = self.mask(), self.positions()
        return {
            "type": "rows",
            "n_total": self.n_total,
            "deleted": np.flatnonzero(~alive),
            "columns": {
                k: column.saved(positions) for k, column in self._columns.items()
            },
            "ids": self._ids and self._ids.saved(alive),
            "origin": self._origin.saved(),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Rows:
        rows = object.__new__(cls)
        rows.n_total = saved["n_total"]
        rows.n_retained = rows.n_total - len(saved["deleted"])
        rows._alive = np.ones(rows.n_total, dtype=bool)
        rows._alive[saved["deleted"]] = False
        rows._leaving = _NO_ROWS
        rows._origin = Origin(**saved.get("origin", {}))
        rows._ids = saved["ids"] and Ids.restore(saved["ids"], rows._alive)
        rows._columns = {
            name: _COLUMN_TYPES[column["type"]].restore(column, rows._alive)
            for name, column in saved["columns"].items()
        }
        return rows


class Tally:
    """Stands in for :class:`Rows` in a private model, which keeps no rows or ids.

    It knows only the row count and the deleted positions, which are public. It
    accepts any id, since "unknown id" would reveal who was in the data, and from
    then on cannot count the rows that are left.
    """

    takes_ids = True

    def __init__(
        self,
        n_total: int,
        deleted: np.ndarray = _NO_ROWS,
        is_counted: bool = True,
        origin: Origin | None = None,
    ) -> None:
        self.n_total = int(n_total)
        self.n_retained = self.n_total - len(deleted) if is_counted else None
        self._deleted = deleted
        self._origin = origin or Origin.of(None)

    def note_index(self, X: Any, /, *args: Any, **kwargs: Any) -> None:
        """Remember the order of the arguments of ``fit``, in memory only."""
        origin = Origin.of(kwargs.get("sample_ids"))
        self._origin = origin.noting(self.n_total, X, *args, *kwargs.values())

    def are_own_ids(self, positions: np.ndarray) -> bool:
        return False

    def holds_index(self, index: Any) -> bool:
        return False

    def resolve(self, idx: Any, ids: Any, skip_unknown: bool) -> Request | None:
        if ids is not None:
            return Request(None, by_id=True) if len(parse_ids(ids, "ids")) else None
        positions = self._origin.positions(idx, self)
        alive = ~np.isin(positions, self._deleted)
        n_left = self.n_total - len(self._deleted)
        return _request(_living(positions, alive, skip_unknown), False, n_left)

    def without(self, request: Request) -> Tally:
        if request.positions is None:
            return Tally(self.n_total, self._deleted, False, self._origin)
        deleted = np.union1d(self._deleted, request.positions)
        return Tally(self.n_total, deleted, self.n_retained is not None, self._origin)

    def erase(self) -> None:
        """There is nothing to overwrite."""

    def scrubbed(self) -> Tally:
        return self.restore(self.saved())

    def saved(self) -> dict[str, Any]:
        return {
            "type": "tally",
            "n_total": self.n_total,
            "deleted": self._deleted,
            "is_counted": self.n_retained is not None,
            "origin": self._origin.saved(),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Tally:
        deleted, origin = np.array(saved["deleted"]), Origin(**saved.get("origin", {}))
        return cls(saved["n_total"], deleted, saved["is_counted"], origin)


def restore(saved: dict[str, Any]) -> Any:
    """Rebuild a store from the result of its ``saved`` method."""
    from ._remote import RemoteRows  # it builds on this module

    stores: dict[str, Any] = {"rows": Rows, "tally": Tally, "remote": RemoteRows}
    return stores[saved["type"]].restore(saved)
