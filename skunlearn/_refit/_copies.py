"""Training rows inside fit parameters, as in ``eval_set=[(X, y), (X_val, y_val)]``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from .._compat import _num_samples
from .._rows._frames import is_frame
from .._rows._memory import own
from ._tables import RowIndex, as_table

# A longer list is taken for a table, and not for a list of tables.
_MAX_TABLES = 16

#: For each array that holds training rows: its ``path`` among the parameters, and the
#: ``positions`` of its rows in X, with -1 for the others.
Copies = list[dict[str, Any]]


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def _arrays(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict):
        members: Any = value.items()
    elif (
        isinstance(value, list | tuple)
        and len(value) <= _MAX_TABLES
        and any(map(_is_array, value))
    ):
        members = enumerate(value)
    else:
        yield from [(path, value)] * _is_array(value)
        return
    for key, member in members:
        yield from _arrays(member, (*path, key))


def map_members(change: Callable[[Any], Any], value: Any) -> Any:
    """Rebuild a parameter's dicts, lists and tuples, and change all that they hold."""
    if type(value) is dict:
        return {key: map_members(change, member) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_members(change, member) for member in value)
    return change(value)


def own_copy(value: Any) -> Any:
    """Copy a parameter. A frame cut from another loses that one's labels."""

    def copied(member: Any) -> Any:
        if is_frame(member):
            return own(member).take(np.arange(len(member)))
        return deepcopy(member)

    return map_members(copied, value)


def find_copies(params: dict[str, Any], X: Any, y: Any) -> tuple[Copies, list[str]]:
    """Find the copies, and name the parameters in which they cannot be told apart."""
    arrays = dict(_arrays(params, ()))
    if not arrays:
        return [], []
    index, n_rows = RowIndex(X), _num_samples(X)
    found, unclear = {}, []
    for path, array in arrays.items():
        if (positions := index.positions_of(array)) is not None:
            found[path] = positions
            is_whole = np.array_equal(positions, np.arange(n_rows))
            if not is_whole and index.has_twins(positions[positions >= 0]):
                unclear.append(path[0])
    for path, array in arrays.items():
        # Beside the training targets stand the training rows, however transformed.
        is_y = y is not None and np.array_equal(as_table(array), as_table(y))
        if is_y and not any(len(positions) == n_rows for positions in found.values()):
            found[path] = np.arange(n_rows)

    # The arrays that go with a table have its length, and its place in their own list.
    copies = []
    for path, array in arrays.items():
        length = _num_samples(array)
        n_tables = sum(
            _num_samples(other) == length and as_table(other).ndim > 1
            for other in arrays.values()
        )
        for source, positions in found.items():
            if len(positions) == length and (n_tables < 2 or source[1:2] == path[1:2]):
                copies.append({"path": list(path), "positions": positions})
                break
        else:
            # Where chance explains so many equal rows, it would hide any copies too.
            unclear += [path[0]] * index.is_mostly_in_X(array)
    return copies, list(dict.fromkeys(unclear))


def keep_copies_of(
    kept: np.ndarray, params: dict[str, Any], copies: Copies
) -> tuple[dict[str, Any], Copies]:
    """Leave out the copies of all training rows but those at some positions."""
    left = []
    for copy in copies:
        positions = copy["positions"]
        places = np.flatnonzero((positions < 0) | np.isin(positions, kept))
        params = _with_rows(params, copy["path"], places)
        left.append({"path": copy["path"], "positions": positions[places]})
    return params, left


def _with_rows(value: Any, path: list[Any], places: np.ndarray) -> Any:
    if not path:
        # Through a store, which keeps no category or width of the other rows.
        return own(value).take(places)
    members = dict(value) if isinstance(value, dict) else list(value)
    members[path[0]] = _with_rows(value[path[0]], path[1:], places)
    return tuple(members) if isinstance(value, tuple) else members
