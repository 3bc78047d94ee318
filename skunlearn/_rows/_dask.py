"""Dask arrays and frames, as lists of parts. Only this module imports Dask."""

from __future__ import annotations

import functools
import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._compat import _num_samples
from ._arguments import is_instance, is_pandas, out_of_order
from ._index_hash import IndexHash

_FAN_IN = 8


class Part(NamedTuple):
    """Some rows. The graph is a plain dict, so finding them does not search it all."""

    graph: dict[Any, Any]
    key: Any


def is_dask(values: Any) -> bool:
    """Test for a Dask array, frame or series, without importing Dask."""
    return hasattr(type(values), "to_delayed") and hasattr(values, "npartitions")


def _is_array(values: Any) -> bool:
    return is_instance(values, "dask.array", "Array")


def _is_frame(values: Any) -> bool:
    return is_dask(values) and not _is_array(values)


def _are_entangled(parts: list[Any]) -> bool:
    """Tell whether the first and last parts share a task, as after a shuffle."""
    from dask.optimization import cull

    graph = dict(parts[0].__dask_graph__())
    first, last = (cull(graph, [parts[end].key])[0] for end in (0, -1))
    return not first.keys().isdisjoint(last)


def _parts(values: Any) -> list[Any]:
    """Return a lazy value for each run of whole rows."""
    if not _is_array(values):
        # Simplified, X and y would each get their own shuffle, and so their own order.
        if _are_entangled(parts := values.to_delayed(optimize_graph=False)):
            return parts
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


def _hash_of_part(part: Any) -> IndexHash:
    return IndexHash.of(getattr(part, "index", part))  # a Dask index has none


def _index_hashes(X: Any, per_row: dict[str, Any]) -> dict[str, list[Any]]:
    """Hash the indexes of a frame and of what goes with it, lazily and by parts."""
    import dask

    labelled = {k: v for k, v in per_row.items() if is_pandas(v) or _is_frame(v)}
    if not _is_frame(X) or not labelled:
        return {}
    return {
        name: list(map(dask.delayed(_hash_of_part), _parts(values)))
        if is_dask(values)
        else [_hash_of_part(values)]
        for name, values in {"X": X, **labelled}.items()
    }


def check_indexes(hashes: dict[str, list[IndexHash]]) -> None:
    """Refuse labels in another order than X's, which ``from_pandas`` has sorted."""
    whole = {name: IndexHash.joined(parts) for name, parts in hashes.items()}
    for name, index in whole.items():
        if index.is_reordering_of(whole["X"]):
            raise out_of_order(name)


def _check_order(X: Any, **per_row: Any) -> None:
    import dask

    if hashes := _index_hashes(X, per_row):
        check_indexes(*dask.compute(hashes))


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


def _located(values: Any) -> list[Part]:
    parts = _parts(values)
    graph = dict(parts[0].__dask_graph__())
    return [Part(graph, part.key) for part in parts]


def paired_parts(X: Any, **per_row: Any) -> list[tuple[Any, ...]]:
    """Cut per-row data as X is cut, and return a tuple for each part of X."""
    apart = {
        name: values
        for name, values in per_row.items()
        if values is not None and not _pairs_with(X, values)
    }
    # The workers compare the labels of whatever is divided as X is.
    cuts = getattr(X, "divisions", None)
    unlike = {k: v for k, v in per_row.items() if _is_frame(v) and v.divisions != cuts}
    _check_order(X, **apart | unlike)
    if apart:
        lengths = _lengths(X)
        per_row |= {name: _recut(name, v, lengths) for name, v in apart.items()}
    first = _located(X)
    rest = ([None] * len(first) if v is None else _located(v) for v in per_row.values())
    return list(zip(first, *rest, strict=True))


def paired_ids(X: Any, sample_ids: Any) -> Any:
    """Return the ids if they are to be read with X. If not, check their order now."""
    if is_dask(sample_ids):
        return sample_ids
    _check_order(X, sample_ids=sample_ids)
    return None


def row_shape(values: Any) -> tuple[int, ...]:
    """Return the shape of one row of any table or column, without computing it."""
    return values._meta.shape[1:] if _is_frame(values) else np.shape(values)[1:]


def blank_like(X: Any) -> Any:
    """Return a table with the columns of X, and none of its rows."""
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, got {X.ndim}. Reshape your data.")
    if not _is_array(X):
        return X._meta
    if math.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns: compute_chunk_sizes().")
    return np.empty((0, X.shape[1]))


def run(
    tasks: Sequence[tuple[Callable[..., Any], tuple[Part | None, ...]]],
    merge: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Call each function on its parts, on the workers, and list or merge the results.

    They merge in a fixed tree, so the rounding does not depend on who finishes first.
    """
    import dask.base
    import dask.optimization
    import dask.threaded

    graph: dict[Any, Any] = {}
    for column in zip(*(parts for _, parts in tasks), strict=True):
        if column[0] is not None:
            wanted = [part.key for part in column]
            graph |= dask.optimization.cull(column[0].graph, wanted)[0]

    def add(name: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        name = f"{name}-{uuid.uuid4().hex}"
        graph.update({(name, place): call for place, call in enumerate(calls)})
        return [(name, place) for place in range(len(calls))]

    keys = add("read", [(f, *(p and p.key for p in parts)) for f, parts in tasks])
    while merge is not None and len(keys) > 1:
        groups = (keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN))
        keys = add("merge", [(partial(functools.reduce, merge), g) for g in groups])
    results = (dask.base.get_scheduler() or dask.threaded.get)(graph, keys)
    return results if merge is None else results[0]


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


def gather(X: Any, **columns: Any) -> list[Any]:
    """Bring data on the rows of X to the client, in one pass that checks its order."""
    import dask

    lazy = {name: _parts(values) for name, values in columns.items() if is_dask(values)}
    parts, hashes = dask.compute(lazy, _index_hashes(X, columns))
    check_indexes(hashes)
    return [np.concatenate(parts[k]) if k in lazy else v for k, v in columns.items()]
