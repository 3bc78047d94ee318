"""What is done to any estimator's state as it is saved, and as it is loaded."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from ._nested import settings


def new_parameters(estimator: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults of the parameters that were added since a state was saved."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(estimator).parameters.items()
        if name not in state and parameter.default is not parameter.empty
    }


def _boolean_keyed(estimator: Any) -> list[dict[Any, Any]]:
    """Find such dicts among the parameters, as they are and as ``fit`` saw them."""
    roots = [estimator, vars(estimator).get("_fit_params")]
    return [
        value
        for _, value, is_held in settings(roots)
        if type(value) is dict
        and not is_held
        and any(isinstance(key, bool | np.bool_) for key in value)
    ]


def boolean_keys(estimator: Any) -> list[list[Any]]:
    """Write out the dicts with boolean keys, in which skops turns False into True."""
    return [list(map(list, found.items())) for found in _boolean_keyed(estimator)]


def mend_boolean_keys(estimator: Any, written: list[list[Any]]) -> None:
    """Put back what :func:`boolean_keys` wrote out."""
    for found, items in zip(
        _boolean_keyed(estimator) if written else [], written, strict=True
    ):
        found.clear()
        found.update(items)


def off_disk(value: Any) -> Any:
    """Copy memory maps, since the next save may overwrite their file."""
    if isinstance(value, np.memmap):
        return np.array(value)
    if type(value) is dict:
        return {key: off_disk(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(off_disk, value))
    return value
