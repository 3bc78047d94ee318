"""Search what a model saves for rows and ids that should be gone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from .._rows._ids import parse_ids
from ._runs import row_keys
from ._saved import saved_values

# Among unrelated bytes, a value that is this precise, long or large is no accident.
_TELLING_DIGITS = 12
_TELLING_LENGTH = 4
_TELLING_INTEGER = 10**6


@dataclass(frozen=True)
class Residue:
    """One place where :func:`find_residue` found a row or an id.

    Attributes
    ----------
    path : str
        Where in the saved state, as in ``model.steps[0][1].data_max_``.
    kind : {"row", "scaled row", "value", "text", "id"}
        What was found: all of a row's numbers, a multiple of them (as in a gradient),
        one telling number, one of its texts, or an id.
    index : int
        Which of the given rows or ids it belongs to.

    Examples
    --------
    >>> from skunlearn.audit import find_residue
    >>> find_residue({"log": ["erased c-17"]}, ids=["c-1", "c-17"])
    [Residue(path="model['log']", kind='id', index=1)]
    """

    path: str
    kind: str
    index: int


def find_residue(
    model: Any, rows: Any = None, *, ids: Any = None, retained: Any = None
) -> list[Residue]:
    """List the places in a model's saved state that still hold given rows or ids.

    It reads what ``pickle`` would save, compiled objects such as trees included. It
    finds copies. It does not find what could be computed from sums or weights, so an
    empty list proves little: :func:`empirical_epsilon` tests the weights.

    Parameters
    ----------
    model : object
        Anything that can be pickled. Or ``bytes``, such as an uncompressed file's.
    rows : array-like, sparse matrix, frame or list of texts, default=None
        The deleted rows, as the part of the model in question received them.
    ids : str, int or sequence of them, default=None
        The deleted ids. A small integer also matches any count or position.
    retained : same type as ``rows``, default=None
        The rows that remain. What they share with ``rows`` is then not reported, and
        the search extends to single numbers, such as a scaler's maximum.

    Returns
    -------
    residue : list of Residue
        Each place's path, and what is there. Empty if nothing was found.

    Examples
    --------
    >>> from sklearn.neighbors import NearestNeighbors
    >>> from skunlearn.audit import find_residue
    >>> X = [[1.5, 2.0], [0.5, 7.0], [3.0, 1.0]]
    >>> find_residue(NearestNeighbors(algorithm="brute").fit(X), X[1:2])
    [Residue(path='model._fit_X', kind='row', index=0)]
    """
    if rows is None and ids is None:
        raise ValueError("Give the rows or the ids to look for.")
    searches: list[_Numbers | _Words] = []
    if rows is not None:
        searches += _row_searches(rows, retained)
    if ids is not None:
        searches.append(_Words("id", list(enumerate(parse_ids(ids, "ids").tolist()))))

    values = list(saved_values(model))
    found = _search(values, searches)
    whole = {residue.index for residue in found if residue.kind == "row"}
    return found + [
        residue
        for residue in _search(_side_by_side(values), searches)
        if residue.kind == "row" and residue.index not in whole
    ]


def _search(values: Iterable[tuple[str, Any]], searches: list[Any]) -> list[Residue]:
    found = (
        Residue(path, kind, int(index))
        for path, value in values
        for search in searches
        for kind, index in search.find(value)
    )
    return list(dict.fromkeys(found))


def _side_by_side(values: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Join vectors of one length and like paths, as a table kept column by column."""
    groups = defaultdict(list)
    for path, value in values:
        if (
            isinstance(value, np.ndarray)
            and value.ndim == 1
            and value.dtype.kind in "biuf"
        ):
            pattern = re.sub(r"\[\d+\]|\['[^']*'\]$", "[*]", path)
            groups[pattern, len(value)].append(value)
    for (pattern, _), columns in groups.items():
        if len(columns) > 1 and len(columns[0]) > 1:
            yield pattern, np.column_stack(columns)


def _row_searches(rows: Any, retained: Any) -> list[_Numbers | _Words]:
    numbers, texts = _split(rows)
    words = [(i, text) for i, row in enumerate(texts) for text in row if text]
    kept = None
    if retained is not None:
        kept, kept_texts = _split(retained)
        if kept.shape[1] != numbers.shape[1]:
            raise ValueError("rows and retained must have the same columns.")
        shared = "\0".join({text for row in kept_texts for text in row})
        words = [(i, text) for i, text in words if not _occurs(text, shared)]
    return [_Numbers(numbers, kept), _Words("text", words)]


def _split(rows: Any) -> tuple[Any, list[list[str]]]:
    """Return the numeric columns, and each row's texts."""
    if sparse.issparse(rows):
        return sparse.csr_array(rows, dtype=np.float64), []
    table = np.asarray(rows)
    if table.dtype.kind in "biuf":
        return np.atleast_2d(table).astype(np.float64), []
    table = np.atleast_1d(np.asarray(rows, dtype=object))
    table = table.reshape(len(table), -1)
    texts = [[cell for cell in row if isinstance(cell, str)] for row in table]
    return _numeric_columns(table), texts


def _numeric_columns(table: np.ndarray) -> np.ndarray:
    is_number = [not any(isinstance(cell, str) for cell in c) for c in table.T]
    return _as_floats(table[:, is_number])


def _as_floats(cells: np.ndarray) -> np.ndarray:
    floats = [cell if isinstance(cell, Real) else np.nan for cell in cells.flat]
    return np.array(floats, dtype=np.float64).reshape(cells.shape)


def _occurs(word: str, text: str) -> bool:
    """Match whole words only, so that "c-1" is not found in "c-17"."""
    return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


class _Words:
    """Finds ids or texts: in strings, in integer arrays, and in packed buffers."""

    def __init__(self, kind: str, words: list[tuple[int, Any]]) -> None:
        self.kind = kind
        self.texts = [(i, str(word)) for i, word in words if isinstance(word, str)]
        self.integers = [(i, word) for i, word in words if isinstance(word, int)]
        self.texts += [
            (i, str(number))
            for i, number in self.integers
            if number >= _TELLING_INTEGER
        ]

    def find(self, value: Any) -> Iterator[tuple[str, int]]:
        if isinstance(value, np.ndarray) and value.dtype == np.uint8:
            value = value.tobytes()
        if isinstance(value, bytes | bytearray):
            hits = self._in_buffer(value)
        else:
            hits = self._in_array(np.asarray(value))
        return ((self.kind, index) for index in hits)

    def _in_buffer(self, buffer: bytes | bytearray) -> Iterator[int]:
        decoded = buffer.decode(errors="replace")
        for index, text in self.texts:
            wide = text.encode("utf-32-le", "replace")  # as NumPy stores it
            if len(text) >= _TELLING_LENGTH and (
                _occurs(text, decoded) or wide in buffer
            ):
                yield index
        for index, number in self.integers:
            telling = _TELLING_INTEGER <= abs(number) < 2**63
            if telling and np.int64(number).tobytes() in buffer:
                yield index

    def _in_array(self, array: np.ndarray) -> Iterator[int]:
        kind = array.dtype.kind
        if kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        if kind in "OSUT":
            cells = array.ravel().tolist()
            joined = "\0".join(cell for cell in cells if isinstance(cell, str))
            yield from (index for index, text in self.texts if _occurs(text, joined))
        if kind in "Oiuf" and self.integers:
            numbers = {
                cell for cell in array.ravel().tolist() if isinstance(cell, Real)
            }
            yield from (index for index, number in self.integers if number in numbers)


class _Numbers:
    """Finds the numbers of rows: as a matrix's rows or columns, in a run, or alone."""

    def __init__(self, rows: Any, retained: Any) -> None:
        self.width = rows.shape[1]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        self.rows = {i: row for i, row in enumerate(rows) if np.nan_to_num(row).any()}
        self.values: dict[float, int] = {}
        if retained is None or not self.rows:
            return
        ours, theirs = (row_keys(sparse.csr_array(X)) for X in (rows, retained))
        twins = np.isin(ours, theirs)
        self.rows = {i: row for i, row in self.rows.items() if not twins[i]}
        shared = retained.data if sparse.issparse(retained) else retained
        telling = np.isfinite(rows) & (rows != 0) & ~np.isin(rows, shared)
        for index, value in zip(np.nonzero(telling)[0], rows[telling], strict=True):
            if float(f"{value:.{_TELLING_DIGITS - 1}g}") != value:
                self.values[value] = int(index)

    def find(self, value: Any) -> Iterator[tuple[str, int]]:
        if not self.rows:
            return
        if isinstance(value, np.ndarray) and value.dtype == object:
            value = _numeric_columns(value) if value.ndim == 2 else _as_floats(value)
        elif isinstance(value, np.ndarray) and value.dtype == np.uint8:
            yield from self._in_buffer(value.tobytes())
        elif isinstance(value, bytes | bytearray):
            yield from self._in_buffer(value)
        array = value if sparse.issparse(value) else np.asarray(value)
        if array.dtype.kind not in "biuf" or not array.size:
            return

        tables = self._tables(array)
        whole = {i for i, row in self.rows.items() if _has_row(array, tables, row)}
        yield from (("row", index) for index in sorted(whole))
        for index, row in self.rows.items():
            if index not in whole and any(_has_multiple(t, row) for t in tables):
                yield "scaled row", index
        if self.values and not sparse.issparse(array) and array.dtype == np.float64:
            hits = np.unique(array[np.isin(array, list(self.values))])
            indices = {self.values[hit] for hit in hits}
            yield from (("value", index) for index in sorted(indices - whole))

    def _tables(self, array: Any) -> list[Any]:
        """Return the readings of an array as rows, less any intercept or target."""
        if array.ndim == 0:
            return []
        table = array if array.ndim == 2 else array.reshape(-1, array.shape[-1])
        tables = []
        for side in (table, table.T):
            extra = side.shape[1] - self.width
            if extra == 0 or (0 < extra <= 2 and self.width > 2):
                side = sparse.csc_array(side) if sparse.issparse(side) else side
                tables += [side[:, i : i + self.width] for i in range(extra + 1)]
        return tables

    def _in_buffer(self, buffer: bytes | bytearray) -> Iterator[tuple[str, int]]:
        for index, row in self.rows.items():
            with np.errstate(over="ignore"):
                forms = [row.tobytes(), row.astype(np.float32).tobytes()]
            if _is_telling(row) and any(form in buffer for form in forms):
                yield "row", index
        for value, index in self.values.items():
            if np.float64(value).tobytes() in buffer:
                yield "value", index


def _is_telling(row: np.ndarray) -> bool:
    """Tell whether a match could not be chance, as it could for a row of 0s and 1s."""
    values = np.unique(np.abs(row[np.isfinite(row) & (row != 0)]))
    return values.size >= 5 or (values.size >= 3 and bool((values % 1).any()))


def _candidates(table: Any, column: int, value: Any = None) -> np.ndarray:
    """Return, dense, the rows whose entry in a column is ``value``, or is not 0."""
    is_sparse = sparse.issparse(table)
    entries = table[:, [column]].toarray().ravel() if is_sparse else table[:, column]
    chosen = np.flatnonzero(entries != 0 if value is None else entries == value)
    return table[chosen, :].toarray() if is_sparse else table[chosen]


def _has_row(array: Any, tables: list[Any], row: np.ndarray) -> bool:
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            row = row.astype(array.dtype)
    pivot = int(np.nanargmax(np.abs(row)))
    for table in tables:
        matches = (_candidates(table, pivot, row[pivot]) == row) | np.isnan(row)
        if matches.all(axis=1).any():
            return True
    if sparse.issparse(array) or not _is_telling(row):
        return False
    # Flat storage holds the row as a run, and sparse storage its non-zeros.
    return any(_has_run(array.ravel(), run) for run in (row, row[row != 0]))


def _has_run(flat: np.ndarray, run: np.ndarray) -> bool:
    starts = np.flatnonzero(flat[: max(flat.size - run.size + 1, 0)] == run[0])
    for offset, value in enumerate(run):
        if not starts.size:
            break
        starts = starts[flat[starts + offset] == value]
    return bool(starts.size)


def _has_multiple(table: Any, row: np.ndarray) -> bool:
    if table.dtype.kind != "f" or not _is_telling(row) or not np.isfinite(row).all():
        return False
    pivot = int(np.abs(row).argmax())
    candidates = _candidates(table, pivot)
    with np.errstate(all="ignore"):
        error = candidates * (row[pivot] / candidates[:, [pivot]]) - row
    # Relative to each entry, or one huge column would make all rows look alike.
    tolerance = 1e-6 * np.abs(row) + 1e-12 * abs(row[pivot])
    return bool((np.abs(error) <= tolerance).all(axis=1).any())
