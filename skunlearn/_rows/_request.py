"""Reading what a caller passes: positions, masks, and lists in all their forms."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._compat import _num_samples


class Request(NamedTuple):
    """A request that has been checked, and is not empty."""

    positions: np.ndarray | None
    """Sorted rows to delete. None if a model that keeps no ids was given some."""

    by_id: bool


def is_instance(value: Any, library: str, *names: str) -> bool:
    """Test for a type of an optional library, without importing it."""
    module = sys.modules.get(library)
    return module is not None and isinstance(
        value, tuple(getattr(module, name) for name in names)
    )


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
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        array = np.empty(1, dtype=object)
        array[0] = values
    else:
        # As objects, since NumPy would round a large integer that stands by a float.
        array = np.array(list(values), dtype=object)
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
            else "strings or integers, all of one type."
        )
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


def parse_positions(idx: Any, n_total: int) -> np.ndarray:
    """Return the sorted, distinct positions that ``idx`` names."""
    if (type(idx) is int or type(idx) is np.int64) and 0 <= idx < n_total:
        return np.array([idx], dtype=np.int64)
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
        return np.empty(0, dtype=np.int64)
    check_present(values, "idx")
    if values.dtype.kind == "b" or all(isinstance(v, bool | np.bool_) for v in values):
        if len(values) != n_total:
            raise ValueError(
                f"A boolean mask must have the length of the data given to fit, "
                f"{n_total}, even after deletions. Got length {len(values)}."
            )
        return np.flatnonzero(values)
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
    return positions


def has_row_order(values: Any) -> bool | None:
    """Tell whether a pandas index is 0, 1, 2, ... in order, or those shuffled.

    None for any other index, or any other object.
    """
    if not is_instance(values, "pandas", "DataFrame", "Series"):
        return None
    labels, positions = values.index.to_numpy(), np.arange(len(values))
    if labels.dtype.kind not in "iu" or not np.array_equal(np.sort(labels), positions):
        return None
    return bool(np.array_equal(labels, positions))


def check_mask_order(idx: Any, fitted_order: bool | None, n_total: int) -> None:
    """Refuse a pandas mask that is plainly in another order than the fitted frame."""
    if fitted_order is None or not is_instance(idx, "pandas", "DataFrame", "Series"):
        return
    if len(idx) == n_total and has_row_order(idx) is (not fitted_order):
        raise ValueError(
            "idx has the same index labels as the X given to fit in another order, and "
            "a mask is matched by position. Pass idx.loc[X.index], or idx.to_numpy() "
            "if the order is right."
        )


def is_per_row(value: Any, X: Any) -> bool:
    """Tell whether a fit parameter has an entry for each row, as scikit-learn does."""
    if isinstance(value, str | Mapping):
        return False
    try:
        return bool(_num_samples(value) == _num_samples(X))
    except TypeError:
        return False


def check_aligned(X: Any, **per_row: Any) -> None:
    """Refuse a pandas object that has X's index labels in another order."""
    if not is_instance(X, "pandas", "DataFrame", "Series"):
        return
    for name, values in per_row.items():
        if (
            is_instance(values, "pandas", "DataFrame", "Series")
            and len(values) == len(X)
            and not values.index.equals(X.index)
            and values.index.isin(X.index).all()
            and X.index.isin(values.index).all()
        ):
            raise ValueError(
                f"{name} has the same index labels as X in another order, and rows "
                f"are matched by position. Pass {name}.loc[X.index], or "
                f"{name}.to_numpy() if the order is right."
            )
