"""Reading what a caller passes: positions, masks, and lists in all their forms."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from .._compat import _num_samples
from ..exceptions import warn_caller
from ._index_hash import IndexHash

# Python iterates over these as small integers, so b"12" could pass for 49 and 50.
_BUFFERS = (bytearray, memoryview, mmap.mmap)


def is_instance(value: Any, library: str, *names: str) -> bool:
    """Test for a type of an optional library, without importing it."""
    module = sys.modules.get(library)
    return module is not None and isinstance(
        value, tuple(getattr(module, name) for name in names)
    )


def is_pandas(values: Any) -> bool:
    """Test for a pandas frame or series."""
    return is_instance(values, "pandas", "DataFrame", "Series")


def is_dask_frame(values: Any) -> bool:
    """Test for a Dask frame or series, but not an index."""
    return is_instance(
        values, "dask.dataframe", "DataFrame", "Series"
    ) and not is_instance(values, "dask.dataframe", "Index")


def column_name(values: Any) -> str | None:
    """Return the name of a series or of a table's only column, if it is text."""
    # A Dask array's name is a hash of its values.
    if not hasattr(values, "__array__") or is_instance(values, "dask.array", "Array"):
        return None
    # On the type, since a frame has an attribute for each of its columns.
    table = [
        name for name in ("column_names", "columns") if hasattr(type(values), name)
    ]
    if table and getattr(values, "ndim", 2) == 2:
        name = next(iter(getattr(values, table[0])), None)
    else:
        name = getattr(values, "name", None)
    return str(name) if isinstance(name, str) else None


def first_few(values: Iterable[Any]) -> str:
    """List some values for an error message."""
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    shown = ", ".join(f"{value!r:.60}" for value in values[:5])
    return shown if len(values) <= 5 else f"{shown} and {len(values) - 5} more"


def as_vector(values: Any, name: str) -> np.ndarray:
    """Make a vector of a scalar, sequence, series or one-column frame, losslessly."""
    if isinstance(values, Mapping):
        raise ValueError(f"{name} must be a value or a sequence, not a mapping.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has missing (masked) values.")
    if hasattr(values, "__array__"):
        array = np.asarray(values)
    elif isinstance(values, (str, bytes, *_BUFFERS)) or not isinstance(
        values, Iterable
    ):
        array = np.empty(1, dtype=object)
        array[0] = values
    else:
        items = list(values)
        if any(issubclass(kind, _BUFFERS) for kind in set(map(type, items))):
            items = [bytes(v) if isinstance(v, _BUFFERS) else v for v in items]
        # As objects, since NumPy would round a large integer that stands by a float.
        array = np.array(items, dtype=object)
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1 and array.size):
        raise ValueError(f"{name} must be a single column, got shape {array.shape}.")
    return array.reshape(-1)


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def check_present(values: np.ndarray, name: str) -> None:
    """Refuse missing values and blank strings."""
    if values.dtype.kind in "biu":
        return
    if values.dtype.kind == "f":
        absent = np.flatnonzero(np.isnan(values)).tolist()
    else:
        absent = [
            place
            for place, value in enumerate(values.tolist())
            if (not value.strip() if isinstance(value, str) else _is_missing(value))
        ]
    if absent:
        raise ValueError(
            f"{name} has missing or blank values, at entries {first_few(absent)}."
        )


def as_integers(values: np.ndarray, name: str) -> np.ndarray:
    """Convert to int64, or to Python integers where that overflows. Never round."""
    if values.dtype.kind == "i":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        exact_below = 2.0 ** (min(np.finfo(values.dtype).nmant, 52) + 1)
        if np.all((values == np.floor(values)) & (np.abs(values) < exact_below)):
            return values.astype(np.int64)
    integers = [v if type(v) is int else _as_integer(v, name) for v in values]
    try:
        return np.array(integers, dtype=np.int64)
    except OverflowError:
        return np.array(integers, dtype=object)


def _as_integer(value: Any, name: str) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if not isinstance(value, float | np.floating | Decimal):
        advice = (
            "positions or a boolean mask. Pass ids as ids=..."
            if name == "idx"
            else "strings, UUIDs or integers, all of one type."
        )
        if isinstance(value, (bytes, *_BUFFERS)):
            advice += " Decode bytes first."
        raise ValueError(
            f"{name} holds {value!r:.60}, of type {type(value).__name__}, but must "
            f"hold {advice}"
        )
    if not np.isfinite(float(value)) or value != int(value):
        raise ValueError(
            f"{name} holds {value}, which is fractional or infinite, not an integer."
        )
    if not isinstance(value, Decimal):
        bits = np.finfo(type(value)).nmant + 1
        if abs(float(value)) >= 2.0**bits:
            raise ValueError(
                f"{name} holds the float {value:.0f}. From 2**{bits} on, such a float "
                "may have been rounded from another number. Read the column as "
                "integers (dtype='Int64' in pandas) or as strings."
            )
    return int(value)


def parse_selection(idx: Any, n_total: int) -> tuple[np.ndarray, bool]:
    """Return the sorted, distinct positions in ``idx``, and whether it is a mask."""
    if is_instance(idx, "pandas", "Index") or is_instance(
        idx, "dask.dataframe", "Index"
    ):
        raise ValueError(
            "idx is a pandas.Index, whose labels need not be positions: after a "
            "shuffled split they would erase other people. For positions, pass "
            "X.index.get_indexer(labels). For labels, call "
            "fit(X, y, sample_ids=X.index) and then unlearn(ids=labels)."
        )
    values = as_vector(idx, "idx")
    if not len(values):
        return np.empty(0, dtype=np.int64), False
    check_present(values, "idx")
    if values.dtype.kind == "b" or all(isinstance(v, bool | np.bool_) for v in values):
        if len(values) != n_total:
            raise ValueError(
                f"A boolean mask must have the length of the data given to fit plus "
                f"any rows added since, {n_total}, even after deletions. Got length "
                f"{len(values)}."
            )
        return np.flatnonzero(values), True
    positions = as_integers(values, "idx")
    if len(positions) == n_total > 2 and set(positions.tolist()) <= {0, 1}:
        raise ValueError(
            "idx has a 0 or a 1 for every row, which as positions would delete the "
            "first two rows. If it is a mask, pass idx.astype(bool)."
        )
    positions = np.unique(positions)
    if positions[0] < 0:
        negative = first_few(positions[positions < 0])
        raise ValueError(f"Positions cannot be negative, got {negative}.")
    if positions[-1] >= n_total:
        raise ValueError(
            f"Positions out of range: {first_few(positions[positions >= n_total])}. "
            f"fit was given {n_total} rows. Pass ids as ids=..."
        )
    return positions, False


def is_per_row(value: Any, X: Any) -> bool:
    """Tell whether a fit parameter has an entry for each row, as scikit-learn does."""
    if isinstance(value, str | Mapping):
        return False
    try:
        return bool(_num_samples(value) == _num_samples(X))
    except TypeError:
        return False


def check_aligned(X: Any, y: Any = None, /, **per_row: Any) -> None:
    """Refuse a pandas or Dask series that has X's index labels in another order.

    If X has no index, that of y stands for it.
    """
    X = X if is_pandas(X) or is_dask_frame(X) else y
    if not is_pandas(X):
        return
    for name, values in per_row.items():
        if is_pandas(values) or is_dask_frame(values):
            index = values.index if is_pandas(values) else values.index.compute()
            if _is_reordering(index, X.index):
                raise out_of_order(name)
        elif name.endswith("sample_ids") and is_instance(values, "pandas", "Index"):
            # After reset_index, the old labels are rightly in another order.
            was_reset = is_instance(X.index, "pandas", "RangeIndex")
            if not was_reset and _is_reordering(values, X.index):
                warn_of_reordered_ids()


def _is_reordering(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.equals(other):
        return False
    return IndexHash.of(index).is_reordering_of(IndexHash.of(other))


def warn_of_reordered_ids() -> None:
    """Say that ``sample_ids`` is X's own index, in another order."""
    warn_caller(
        "sample_ids holds the index labels of X in another order. Ids are matched to "
        "rows by position, so a request would erase other people. Pass X.index, or "
        "sample_ids.to_numpy() if the order is right."
    )


def out_of_order(name: str) -> ValueError:
    """Return the error for per-row data that has X's labels in another order."""
    return ValueError(
        f"{name} has the same index labels as X (or y) in another order, and rows are "
        f"matched by position. Pass {name}.loc[X.index], or {name}.to_numpy() if the "
        "order is right."
    )
