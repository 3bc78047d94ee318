"""Dask arrays and frames, as lists of parts. Only this module imports Dask."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._compat import _num_samples
from ._request import is_instance

_FAN_IN = 8


def is_dask(values: Any) -> bool:
    """Test for a Dask array, frame or series, without importing Dask."""
    return hasattr(type(values), "to_delayed") and hasattr(values, "npartitions")


def _is_array(values: Any) -> bool:
    return is_instance(values, "dask.array", "Array")


def _parts(values: Any) -> list[Any]:
    """Return a lazy value for each run of whole rows."""
    if not _is_array(values):
        # Dask's full optimiser merges the partitions of a narrow selection, such as
        # y, which would then no longer pair with those of X.
        return values.simplify().to_delayed(optimize_graph=False)
    if math.prod(values.numblocks[1:]) > 1:
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return list(values.to_delayed(optimize_graph=False).ravel())


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    if _is_array(values) and not math.isnan(values.shape[0]):
        return values.chunks[0]
    return None


def _lengths(values: Any) -> tuple[int, ...]:
    import dask

    lazy = (dask.delayed(_num_samples)(part) for part in _parts(values))
    return _known_lengths(values) or dask.compute(*lazy)


def _pairs_with(X: Any, values: Any) -> bool:
    """Tell whether the parts may pair as they are. The workers check that they do."""
    if not is_dask(values):
        return False
    ours, theirs = _known_lengths(X), _known_lengths(values)
    if ours or theirs:
        return ours == theirs
    return len(_parts(X)) == len(_parts(values))


def _recut(name: str, values: Any, lengths: tuple[int, ...]) -> Any:
    import dask
    import dask.array as da

    if not is_dask(values):
        values = np.asarray(values)
        values = np.full(sum(lengths), values) if values.ndim == 0 else values
    elif _known_lengths(values) is None:
        width = values.shape[1:] if _is_array(values) else values._meta.shape[1:]
        arrays = map(dask.delayed(np.asarray), _parts(values))
        pieces = zip(arrays, _lengths(values), strict=True)
        # The type is left open, since a frame's metadata may be wrong about it.
        values = da.concatenate(
            [da.from_delayed(p, (n, *width), object) for p, n in pieces]
        )
    if len(values) != sum(lengths):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {sum(lengths)}, and {name} "
            f"has {len(values)}."
        )
    chunks = (lengths, *values.shape[1:])
    return values.rechunk(chunks) if is_dask(values) else da.from_array(values, chunks)


def paired_parts(X: Any, **per_row: Any) -> list[tuple[Any, ...]]:
    """Cut per-row data as X is cut, and return a tuple for each part of X."""
    columns, lengths = [_parts(X)], None
    for name, values in per_row.items():
        if values is None:
            columns.append([None] * len(columns[0]))
            continue
        if not _pairs_with(X, values):
            lengths = lengths or _lengths(X)
            values = _recut(name, values, lengths)
        columns.append(_parts(values))
    return list(zip(*columns, strict=True))


def blank_like(X: Any) -> Any:
    """Return a table with the columns of X, and none of its rows."""
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, got {X.ndim}. Reshape your data.")
    if not _is_array(X):
        return X._meta
    if math.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns: compute_chunk_sizes().")
    return np.empty((0, X.shape[1]))


def _merge_all(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(merge, results)


def run(
    tasks: Sequence[tuple[Callable[..., Any], tuple[Any, ...]]],
    merge: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Call each function on its part, on the workers, and list or merge the results.

    They merge in a fixed tree, so the rounding does not depend on who finishes first.
    """
    import dask

    # Naming each task spares Dask a search of the function for lazy values.
    lazy = [dask.delayed(call, "read", traverse=False)(*part) for call, part in tasks]
    if merge is None:
        return dask.compute(*lazy)
    merge_all = dask.delayed(partial(_merge_all, merge), "merge", traverse=False)
    while len(lazy) > 1:
        lazy = [merge_all(*lazy[i : i + _FAN_IN]) for i in range(0, len(lazy), _FAN_IN)]
    return lazy[0].compute()


def _apply(method: Callable[[Any], np.ndarray], blank: np.ndarray, X: Any) -> Any:
    return method(X) if X.shape[0] else blank


def map_rows(method: Callable[[Any], np.ndarray], X: Any, blank: np.ndarray) -> Any:
    """Apply a method to each part of X, lazily. ``blank`` is its result for no rows."""
    import dask
    import dask.array as da

    apply = dask.delayed(partial(_apply, method, blank), traverse=False)
    parts = _parts(X)
    lengths = _known_lengths(X) or [math.nan] * len(parts)
    pieces = [
        da.from_delayed(apply(part), (length, *blank.shape[1:]), meta=blank)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(pieces)


def gather(*columns: Any) -> list[Any]:
    """Bring any Dask data to the client, in one pass over what it shares."""
    import dask

    lazy = {i: _parts(values) for i, values in enumerate(columns) if is_dask(values)}
    (parts,) = dask.compute(lazy)
    return [np.concatenate(parts[i]) if i in lazy else c for i, c in enumerate(columns)]
