"""Two hashes of a pandas index, which show whether another has the same order.

Labels are often ids, so these stand in for them. They are the same in every process,
and do not depend on how the labels are stored. They catch accidents, not forgery.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_BASE = 0x9E3779B97F4A7C15
_WORD = 2**64
_FIRST_BYTES = np.array([256**n - 1 for n in range(9)], dtype=np.uint64)


class IndexHash(NamedTuple):
    """A polynomial in the labels' hashes, and their sum. Both add up over parts."""

    n_rows: int
    in_order: int
    in_any_order: int

    @classmethod
    def of(cls, index: Any) -> IndexHash:
        """Hash a ``pandas.Index`` or a ``range``."""
        hashes = label_hashes(index)
        powers = np.full(len(hashes), _BASE, dtype=np.uint64).cumprod()
        return cls(len(hashes), int(hashes @ powers), int(hashes.sum()))

    @classmethod
    def joined(cls, parts: Iterable[IndexHash]) -> IndexHash:
        """Return the hash of some indexes, laid end to end."""
        n_rows = in_order = in_any_order = 0
        for part in parts:
            in_order += part.in_order * pow(_BASE, n_rows, _WORD)
            in_any_order += part.in_any_order
            n_rows += part.n_rows
        return cls(n_rows, in_order % _WORD, in_any_order % _WORD)

    def is_reordering_of(self, other: IndexHash) -> bool:
        """Tell whether these are the same labels in another order."""
        return self != other and self._replace(in_order=other.in_order) == other


def label_hashes(index: Any) -> np.ndarray:
    """Return 64 bits for each label."""
    import pandas as pd

    if not len(index):
        return np.empty(0, dtype=np.uint64)
    if isinstance(index, range):
        index = pd.RangeIndex(index)
    if isinstance(index, pd.MultiIndex):
        hashes = np.zeros(len(index), dtype=np.uint64)
        for level, codes in zip(index.levels, index.codes, strict=True):
            hashes = pd.util.hash_array(hashes) + _of_codes(level, codes)
        return pd.util.hash_array(hashes)
    if isinstance(index, pd.CategoricalIndex):
        return _of_codes(index.categories, index.codes)
    if index.hasnans:  # None, NaN and NA are one label
        is_there = index.notna()
        return _of_codes(index[is_there], np.where(is_there, is_there.cumsum() - 1, -1))
    if isinstance(index, pd.PeriodIndex):
        index = index.asi8
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    elif getattr(index.dtype, "storage", "").startswith("pyarrow") and (
        index.dtype.type is str
    ):
        return _of_texts(*_arrow_texts(index.array))
    values = np.asarray(index)
    if values.dtype == object:
        if pd.api.types.infer_dtype(values) == "string":
            return _of_texts(*_python_texts(values.tolist()))
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    if values.dtype.kind in "biufmM":
        return pd.util.hash_array(_as_words(values) + np.uint64(_BASE))
    return _of_texts(*_python_texts(list(map(str, values))))


def _python_texts(texts: list[str]) -> tuple[bytes, np.ndarray]:
    """Return the texts in UTF-8, end to end, and where each begins and ends."""
    data = "".join(texts).encode("utf-8", "surrogatepass")
    bounds = np.r_[0, np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()]
    if len(data) > bounds[-1]:  # some characters take several bytes
        begins_one = np.frombuffer(data + bytes(1), np.uint8) >> 6 != 0b10
        bounds = np.flatnonzero(begins_one)[bounds]
    return data, bounds


def _arrow_texts(array: Any) -> tuple[bytes, np.ndarray]:
    """Read Arrow's own buffers, since making Python strings takes longer than a fit."""
    import pyarrow as pa

    column = pa.table({"label": array})[0].cast(pa.large_string()).combine_chunks()
    bounds = np.frombuffer(column.buffers()[1], np.int64)
    bounds = bounds[column.offset : column.offset + len(column) + 1]
    return column.buffers()[2][bounds[0] : bounds[-1]].to_pybytes(), bounds - bounds[0]


def _of_texts(data: bytes, bounds: np.ndarray) -> np.ndarray:
    """Hash texts that lie end to end, eight bytes of each at a time."""
    import pandas as pd

    words = np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=(1,))
    places, left = bounds[:-1], np.diff(bounds)
    hashes = left.astype(np.uint64) * np.uint64(_BASE)
    rows = np.arange(len(left))
    while len(rows):
        word = words[places] & _FIRST_BYTES.take(left, mode="clip")
        hashes[rows] = pd.util.hash_array(hashes[rows] + word)
        goes_on = left > 8
        rows, places, left = rows[goes_on], places[goes_on] + 8, left[goes_on] - 8
    return hashes


def _of_codes(labels: Any, codes: np.ndarray) -> np.ndarray:
    return np.append(label_hashes(labels), np.uint64(0))[codes]  # -1 is missing


def _as_words(values: np.ndarray) -> np.ndarray:
    """Give equal numbers and times equal bits, whatever their type or unit."""
    if values.dtype.kind in "mM":
        tick = np.int64(1).astype(values.dtype.str.replace("M", "m", 1))
        return values.view(np.uint64) * np.uint64(tick // np.timedelta64(1, "ns"))
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    values = values.astype(np.float64)
    is_whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
    values.view(np.int64)[is_whole] = values[is_whole].astype(np.int64)
    return values.view(np.uint64)
