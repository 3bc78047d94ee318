"""What a worker does with one part of the user's data: read it, and check it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets

from ._arguments import as_vector, check_aligned, is_pandas
from ._fingerprints import fingerprints
from ._index_hash import IndexHash
from ._reader import Chunk, slices


class Table(NamedTuple):
    """A part, as arrays. Rows that were deleted may hold anything."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None


def _numbers(values: Any, name: str, **checks: Any) -> Any:
    return check_array(
        values,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name=name,
        **checks,
    )


def read(has_labels: bool, X: Any, y: Any, weight: Any) -> Table:
    check_aligned(X, y=y, sample_weight=weight)
    X = _numbers(X, "X", accept_sparse="csr")
    if has_labels:
        y = np.asarray(y)
        y = y[:, 0] if y.shape[1:] == (1,) else y
    else:
        y = _numbers(y, "y", ensure_2d=False).astype(np.float64, copy=False)
    if weight is not None:
        weight = _numbers(weight, "sample_weight", ensure_2d=False).astype(np.float64)
    for name, values in (("y", y), ("sample_weight", weight)):
        if values is not None and len(values) != X.shape[0]:
            raise ValueError(
                f"A part of X has {X.shape[0]} rows, and that of {name} has "
                f"{len(values)}. Take both from the same Dask collection. If you have "
                "deleted rows since fit, pass the new data to attach(X, y)."
            )
    return Table(X, y, weight)


def index_hashes(**part: Any) -> dict[str, IndexHash]:
    """Hash the index of X and of whatever else has one."""
    indexes = {name: data.index for name, data in part.items() if is_pandas(data)}
    if "X" not in indexes:
        return {}
    ours = IndexHash.of(indexes["X"])
    return {
        name: ours if index.equals(indexes["X"]) else IndexHash.of(index)
        for name, index in indexes.items()
    }


def survey(has_labels: bool, X: Any, y: Any, weight: Any, ids: Any) -> tuple[Any, ...]:
    """Check a part for ``fit``.

    Return its fingerprints, its labels (or no y), its ids and its index hashes.
    """
    hashes = index_hashes(X=X, y=y, sample_weight=weight, sample_ids=ids)
    check_aligned(X, sample_ids=ids)
    X, y, weight = read(has_labels, X, y, weight)
    assert_all_finite(X, input_name="X")
    assert_all_finite(y, input_name="y")
    if weight is not None and not (
        weight.ndim == 1 and np.isfinite(weight).all() and (weight >= 0).all()
    ):
        raise ValueError("sample_weight must be one finite, non-negative number a row.")
    if y.ndim > (1 if has_labels else 2):
        raise ValueError(f"y has too many dimensions: a part has shape {y.shape}.")
    if has_labels and len(y):
        check_classification_targets(y)
    ids = None if ids is None else as_vector(ids, "sample_ids")
    if ids is not None and len(ids) != len(y):
        raise ValueError(
            f"A part of X has {len(y)} rows, and that of sample_ids has {len(ids)}. "
            "Take both from the same Dask collection."
        )
    labels = np.unique(y, return_counts=True) if has_labels else None
    return fingerprints(X, y, weight), labels, ids, hashes


def fingerprint(has_labels: bool, *part: Any) -> np.ndarray:
    return fingerprints(*read(has_labels, *part))


def digest(marks: np.ndarray) -> bytes:
    return hashlib.sha256(marks.data).digest()


class Stale(NamedTuple):
    """Stands for a result, where parts did not hold what was expected of them."""

    parts: tuple[int, ...]


def merge_unless_stale(
    merge: Callable[[Any, Any], Any], first: Any, second: Any
) -> Any:
    stale = [result.parts for result in (first, second) if isinstance(result, Stale)]
    return Stale(sum(stale, ())) if stale else merge(first, second)


class Expectation(NamedTuple):
    """What one part must hold. Its size does not grow with the rows in the part."""

    part: int
    start: int
    stop: int
    #: Deleted positions, counted from ``start``, and those of them thought to be gone.
    deleted: np.ndarray
    absent: np.ndarray
    #: Of the fingerprints of the other positions.
    digest: bytes
    labels: np.ndarray | None

    def find(self, table: Table) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the living positions and their places in the table, if all is well."""
        alive = np.ones(self.stop - self.start, dtype=bool)
        alive[self.deleted] = False
        positions = np.flatnonzero(alive) + self.start
        if len(table.y) == len(positions):
            places = np.arange(len(positions))
        elif len(table.y) == len(alive) - len(self.absent):
            places = np.flatnonzero(np.delete(alive, self.absent))
        else:
            return None
        is_right = digest(fingerprints(*table)[places]) == self.digest
        return (positions, places) if is_right else None

    def chunk(self, table: Table, positions: np.ndarray, places: Any) -> Chunk:
        y = table.y[places]
        if self.labels is None:
            y = y.reshape(len(y), -1)
        else:
            y = np.searchsorted(self.labels, y)
        weight = np.ones(len(y)) if table.weight is None else table.weight[places]
        return Chunk(table.X[places], y, weight, positions)

    def chunks(self, table: Table, positions: Any, places: Any) -> Iterator[Chunk]:
        """Yield the living rows in runs that fit the processor's cache."""
        for run, _ in slices(table.X):
            first, last = np.searchsorted(places, [run.start, run.stop])
            if last > first:
                is_whole = last - first == run.stop - run.start
                rows = run if is_whole else places[first:last]
                yield self.chunk(table, positions[first:last], rows)


def measure_part(expected: Expectation, measure: Any, merge: Any, *part: Any) -> Any:
    table = read(expected.labels is not None, *part)
    if (found := expected.find(table)) is None:
        return Stale((expected.part,))
    return functools.reduce(merge, map(measure, expected.chunks(table, *found)))


def take_from_part(expected: Expectation, wanted: np.ndarray, *part: Any) -> Any:
    table = read(expected.labels is not None, *part)
    if (found := expected.find(table)) is None:
        return Stale((expected.part,))
    positions, places = found
    return expected.chunk(table, wanted, places[np.searchsorted(positions, wanted)])


def join(first: Chunk, second: Chunk) -> Chunk:
    stack = sparse.vstack if sparse.issparse(first.X) else np.vstack
    rest = map(np.concatenate, zip(first[1:], second[1:], strict=True))
    return Chunk(stack([first.X, second.X]), *rest)
