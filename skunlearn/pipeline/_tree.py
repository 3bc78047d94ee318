"""One view of scikit-learn's three containers: their parts, and each part's input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from .._compat import _safe_indexing, input_columns
from .._state import shallow_copy
from ..base import BaseUnlearner

# By exact class, since a subclass may learn something of its own.
_PARTS = {
    Pipeline: "steps",
    FeatureUnion: "transformer_list",
    ColumnTransformer: "transformers_",
}


def is_container(step: Any) -> bool:
    return type(step) in _PARTS


def is_placeholder(step: Any) -> bool:
    """Tell whether this is "drop", "passthrough" or None."""
    return step is None or isinstance(step, str)


def parts(container: Any) -> list[tuple[str, Any]]:
    """List a fitted container's parts by name. One that does nothing is a string."""
    entries = [entry[:2] for entry in getattr(container, _PARTS[type(container)])]
    if type(container) is not ColumnTransformer:
        return entries
    return [
        (name, part if input_columns(container, name) else "drop")
        for name, part in entries
    ]


def with_parts(container: Any, steps: list[Any]) -> Any:
    """Return a container with other parts. The given one is left as it is."""
    if all(new is old for new, (_, old) in zip(steps, parts(container), strict=True)):
        return container
    attribute, changed = _PARTS[type(container)], shallow_copy(container)
    entries = [
        (name, old if is_placeholder(new) else new, *rest)
        for (name, old, *rest), new in zip(
            getattr(container, attribute), steps, strict=True
        )
    ]
    setattr(changed, attribute, entries)
    return changed


def part_input(container: Any, place: int, X: Any) -> Any:
    """Return what a union or a column transformer gives to one of its parts."""
    if type(container) is FeatureUnion:
        return X
    name, _, selection = container.transformers_[place]
    columns = input_columns(container, name)
    if isinstance(X, list):
        X = np.asarray(X, dtype=object)
    is_scalar = isinstance(selection, str | Integral)
    return _safe_indexing(X, columns[0] if is_scalar else columns, axis=1)


def is_plain_chain(step: Any) -> bool:
    """Tell whether this is scikit-learn's pipeline or ours, and no other subclass."""
    return isinstance(step, Pipeline) and (
        type(step) is Pipeline or isinstance(step, BaseUnlearner)
    )


def named_chain(pipeline: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a pipeline's steps by their parameter names, with nested ones opened."""
    for name, step in pipeline.steps:
        if is_plain_chain(step):
            yield from named_chain(step, f"{prefix}{name}__")
        else:
            yield prefix + name, step


def links(pipeline: Any) -> list[Any]:
    """List the steps of :func:`named_chain`, without their names."""
    return [step for _, step in named_chain(pipeline)]


def last_name(pipeline: Any) -> str:
    return list(named_chain(pipeline))[-1][0]


def as_chain(named_steps: list[tuple[str, Any]]) -> Pipeline:
    """Hold fitted steps in a container, to walk it. It is never fitted."""
    return Pipeline(named_steps)


def walk(container: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every part that does something, by its parameter name, containers first."""
    for name, part in parts(container):
        if not is_placeholder(part):
            yield prefix + name, part
            if is_container(part):
                yield from walk(part, f"{prefix}{name}__")


def map_leaves(step: Any, change: Callable[[Any], Any]) -> Any:
    """Return a step in which each transformer has been through ``change``."""
    if not is_container(step):
        return step if is_placeholder(step) else change(step)
    return with_parts(step, [map_leaves(part, change) for _, part in parts(step)])


def leaves_with_input(
    container: Any, X: Any, prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each innermost step by name, with the rows as it receives them."""
    named = parts(container)
    for place, (name, part) in enumerate(named):
        if is_placeholder(part):
            continue
        is_chain = type(container) is Pipeline
        given = X if is_chain else part_input(container, place, X)
        if is_container(part):
            yield from leaves_with_input(part, given, f"{prefix}{name}__")
        else:
            yield prefix + name, part, given
        if is_chain and place + 1 < len(named):
            X = part.transform(X)
