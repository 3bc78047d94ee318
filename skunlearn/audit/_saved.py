"""Walk through exactly what pickle would save of an object."""

from __future__ import annotations

import copyreg
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

import numpy as np
from scipy import sparse

from .._nested import is_unlearner

_OPAQUE = (type(None), bool, type, FunctionType, BuiltinFunctionType, ModuleType)
_LEAVES = (str, bytes, bytearray, int, float, np.generic, np.ndarray)
_RANDOM = (np.random.Generator, np.random.RandomState, np.random.SeedSequence)


def saved_values(value: Any, path: str = "model") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each string, number, array, matrix and generator.

    A frame, and a list of numbers or strings, come as one array.
    """
    # Holding each visited object keeps its id from being given to another.
    visited: dict[int, Any] = {}
    stack = [(path, value)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, _OPAQUE) or id(value) in visited:
            continue
        if not np.isscalar(value):
            visited[id(value)] = value
        if isinstance(value, (*_LEAVES, *_RANDOM)) or sparse.issparse(value):
            yield path, value
        stack += reversed(list(_children(path, value)))


def _children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray):
        for name in value.dtype.names or ():
            yield f"{path}[{name!r}]", value[name]
        if value.dtype == object:
            for index, item in np.ndenumerate(value):
                if not isinstance(item, str | int | float):
                    yield f"{path}{list(index)}", item
    elif isinstance(value, (*_LEAVES, *_RANDOM)):
        return
    elif isinstance(value, UUID):
        yield path, str(value)
    elif isinstance(value, dict):
        yield f"{path}.keys()", list(value)
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(value)
        if items and all(isinstance(item, str | int | float) for item in items):
            yield path, np.array(items, dtype=object)
        else:
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(items))
    else:
        if hasattr(value, "to_numpy"):
            yield path, np.asarray(value)
        yield from _state(path, value)


def recipe_of(value: Any) -> tuple[Any, Any, Any, list[Any], dict[Any, Any]]:
    """Return an object as pickle sees it: maker, arguments, state, items and pairs."""
    reducer = copyreg.dispatch_table.get(type(value))  # type: ignore[attr-defined]
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a global
        reduced = reduced, ()
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if is_unlearner(value) and isinstance(state, dict):
        state = _by_attribute(state)
    return maker, arguments, state, list(items or ()), dict(pairs or ())


def _by_attribute(sections: dict[str, Any]) -> dict[str, Any]:
    """Open the sections in which ours are saved, so that a path names an attribute."""
    rest = dict(sections)
    attributes = rest.pop("params", {}) | rest.pop("state", {})
    return attributes | {f"<{name}>": part for name, part in rest.items()}


def _state(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    _, arguments, state, items, pairs = recipe_of(value)
    yield f"{path}.<arguments>", arguments
    if isinstance(state, dict):
        yield from ((f"{path}.{name}", item) for name, item in state.items())
    else:
        yield f"{path}.<state>", state
    yield path, items
    yield path, pairs
