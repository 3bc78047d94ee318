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
from ._ids import Ids, parse_ids
from ._request import (
    Request,
    check_aligned,
    check_mask_order,
    first_few,
    has_row_order,
    parse_positions,
)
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

    _row_order: bool | None = None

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

    def _but(self, **changes: Any) -> Rows:
        view = object.__new__(type(self))
        view.__dict__ = vars(self) | changes
        return view

    def note_index(self, X: Any) -> None:
        """Remember the order of the fitted frame, to check masks against."""
        self._row_order = has_row_order(X)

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
            check_mask_order(idx, self._row_order, self.n_total)
            positions = parse_positions(idx, self.n_total)
            positions = _living(positions, self._alive[positions], skip_unknown)
        elif self._ids is None:
            raise ValueError(
                "This model was fitted without sample_ids, so it cannot look up ids. "
                "Pass positions, or fit with sample_ids=..."
            )
        else:
            positions = self._ids.find(ids, self._alive, skip_unknown)
        return _request(positions, ids is not None, self.n_retained)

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
        return self._but(_columns=columns, _ids=self._ids and self._ids.scrubbed())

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
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Rows:
        rows = object.__new__(cls)
        rows.n_total = saved["n_total"]
        rows.n_retained = rows.n_total - len(saved["deleted"])
        rows._alive = np.ones(rows.n_total, dtype=bool)
        rows._alive[saved["deleted"]] = False
        rows._leaving = _NO_ROWS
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

    def __init__(
        self, n_total: int, deleted: np.ndarray = _NO_ROWS, is_counted: bool = True
    ) -> None:
        self.n_total = int(n_total)
        self.n_retained = self.n_total - len(deleted) if is_counted else None
        self._deleted = deleted

    def note_index(self, X: Any) -> None:
        """Keep nothing: whether an index has a gap tells that someone is absent."""

    def resolve(self, idx: Any, ids: Any, skip_unknown: bool) -> Request | None:
        if ids is not None:
            return Request(None, by_id=True) if len(parse_ids(ids, "ids")) else None
        positions = parse_positions(idx, self.n_total)
        alive = ~np.isin(positions, self._deleted)
        n_left = self.n_total - len(self._deleted)
        return _request(_living(positions, alive, skip_unknown), False, n_left)

    def without(self, request: Request) -> Tally:
        if request.positions is None:
            return Tally(self.n_total, self._deleted, is_counted=False)
        deleted = np.union1d(self._deleted, request.positions)
        return Tally(self.n_total, deleted, self.n_retained is not None)

    def erase(self) -> None:
        """There is nothing to overwrite."""

    def scrubbed(self) -> Tally:
        return self

    def saved(self) -> dict[str, Any]:
        return {
            "type": "tally",
            "n_total": self.n_total,
            "deleted": self._deleted,
            "is_counted": self.n_retained is not None,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Tally:
        return cls(saved["n_total"], np.array(saved["deleted"]), saved["is_counted"])


def restore(saved: dict[str, Any]) -> Any:
    """Rebuild a store from the result of its ``saved`` method."""
    from ._remote import RemoteRows  # it builds on this module

    stores: dict[str, Any] = {"rows": Rows, "tally": Tally, "remote": RemoteRows}
    return stores[saved["type"]].restore(saved)
