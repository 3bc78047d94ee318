"""Reading a raw table, so that what one row holds never changes how another is read.

A column is numeric or categorical by its declared type, and never by its values.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from .._nested import library_of
from .._rows._arguments import first_few, is_instance

_MICROSECONDS_A_DAY = 86_400e6


def as_table(X: Any) -> Any:
    """Return a frame as it is, and anything else as a two-dimensional array."""
    if not any(is_instance(X, name, "DataFrame") for name in ("pandas", "polars")):
        # NumPy would choose the type of a list from its values.
        dtype = object if isinstance(X, list | tuple) else None
        return check_array(X, dtype=dtype, ensure_all_finite=False)
    if 0 in X.shape:
        raise ValueError(f"X needs a row and a column, but has the shape {X.shape}.")
    return X


def columns_of(table: Any) -> list[Any]:
    if isinstance(table, np.ndarray):
        return list(table.T)
    if is_instance(table, "polars", "DataFrame"):
        return table.get_columns()
    return [column for _, column in table.items()]


def is_categorical(column: Any) -> bool:
    """Tell by its type whether a column holds anything but numbers, dates or times."""
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "bSU"
    if library_of(column) == "polars":
        return not (column.dtype.is_numeric() or column.dtype.is_temporal())
    return column.dtype.kind not in "iufcmM"


def named_columns(chosen: Any, names: np.ndarray) -> np.ndarray:
    """Turn a list of names or positions, or a mask, into a mask."""
    chosen = [] if chosen is None else list(chosen)
    is_flag = [isinstance(entry, bool | np.bool_) for entry in chosen]
    if len(chosen) == len(names) and all(is_flag):
        return np.array(chosen)
    places = {key: i for i, name in enumerate(names) for key in (i, name)}
    pairs = zip(chosen, is_flag, strict=True)
    if unknown := [entry for entry, flag in pairs if flag or entry not in places]:
        raise ValueError(
            "categorical_features must hold names or positions of X's columns, or a "
            f"boolean for each. X has no column {first_few(unknown)}."
        )
    return np.isin(np.arange(len(names)), [places[entry] for entry in chosen])


def read(column: Any, name: str, as_categories: bool) -> np.ndarray:
    """Return a column as objects if it is categorical, or else as floats."""
    with np.errstate(all="ignore"):  # a warning about one row would tell of that row
        return _categories(column) if as_categories else _numbers(column, name)


def _numbers(column: Any, name: str) -> np.ndarray:
    """Return floats, with NaN for what is missing, and dates as days since 1970."""
    try:
        if library_of(column) == "polars":
            return _polars_numbers(column)
        if column.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if column.dtype.kind in "mM":
            return _days(column)
        values = np.asarray(column)
        if values.dtype == object:
            values = np.array([np.nan if _is_missing(v) else v for v in values], object)
        return values.astype(np.float64)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"The column {name!r} is read as numbers, but holds something else "
            f"({error!s:.100}). If it holds categories, list it in "
            "categorical_features, and fit again."
        ) from None


def _polars_numbers(column: Any) -> np.ndarray:
    import polars as pl

    if column.dtype == pl.Time:
        column = column.cast(pl.Duration("us"))
    if column.dtype.is_temporal():
        return _days(column.to_numpy())
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy()
    return np.array(column.to_list(), dtype=np.float64)


def _days(column: Any) -> np.ndarray:
    kind = np.dtype(f"{column.dtype.kind}8[us]")
    if isinstance(column, np.ndarray):
        times = column.astype(kind)
    else:
        # pandas cannot convert Arrow's dates together with their gaps.
        times, is_present = np.full(len(column), "NaT", kind), column.notna().to_numpy()
        times[is_present] = column[is_present].to_numpy(kind)
    return np.where(np.isnat(times), np.nan, times.view(np.int64) / _MICROSECONDS_A_DAY)


def _categories(column: Any) -> np.ndarray:
    """Spell each value as a string, or as None if it is missing."""
    values = column.to_list() if hasattr(column, "to_list") else column.tolist()
    # Each is spelt alone. Merging equal values first would keep one row's spelling.
    return np.array([v if type(v) is str else _spelt(v) for v in values], dtype=object)


def _spelt(value: Any) -> str | None:
    if _is_missing(value):
        return None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    # One missing value makes pandas store a column of integer codes as floats.
    is_whole = isinstance(value, Integral) or (
        isinstance(value, Real) and float(value).is_integer()
    )
    return str(int(value) if is_whole else value)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")
