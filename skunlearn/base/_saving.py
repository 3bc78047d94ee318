"""What is saved of an estimator, and the one step through which it is loaded."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import numpy as np

from .._compat import SETTINGS
from .._nested import library_of, settings
from .._rows import Request, restore
from .._version import __version__
from ..certificate import from_record
from ._history import History
from ._transaction import has_record, is_step, snapshot, tags_of

FORMAT = 2

# What the transaction keeps on an estimator, by its name in a saved record.
_RECORD = {
    "seed": "_seed",
    "n_releases": "_n_releases",
    "params": "_fit_params",
    "is_step": "_is_step",
}
_NEVER_STATE = {*_RECORD.values(), "_rows", "_history", "_cache", "_parts"}


@cache
def _parameters(kind: Any) -> dict[str, Any]:
    return {k: p.default for k, p in inspect.signature(kind).parameters.items()}


def _defaults(estimator: Any) -> dict[str, Any]:
    return _parameters(estimator.__class__)


def state_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's attributes, but for its parameters, record and caches.

    A private attribute of our own classes must be listed in ``_saved``.
    """
    kind = type(estimator)
    listed = {name for base in kind.__mro__ for name in vars(base).get("_saved", ())}
    is_ours = library_of(estimator) == "skunlearn"
    return {
        name: value
        for name, value in sorted(vars(estimator).items())
        if name not in _NEVER_STATE
        and name not in _defaults(estimator)
        and not (is_ours and name[0] == "_" and name not in listed | SETTINGS)
    }


def saved(estimator: Any) -> dict[str, Any]:
    """Return plain data, apart from the parameters and others' estimators."""
    own, record = vars(estimator), None
    if has_record(estimator):
        rows = estimator._rows.staged(Request())
        if is_step(estimator) and tags_of(estimator).follows != "nothing":
            # Features from an old scaler reveal its mean. They can be made again.
            rows.drop("X")
        record = {key: getattr(estimator, name) for key, name in _RECORD.items()}
        record["rows"] = rows.saved()
        record["history"] = [entry.__getstate__() for entry in estimator.history_]
    return {
        "_format": FORMAT,
        "params": {name: own[name] for name in _defaults(estimator) if name in own},
        "state": state_of(estimator),
        "record": record,
        "boolean_keys": [
            list(map(list, found.items())) for found in _boolean_keyed(estimator)
        ],
    }


def load(estimator: Any, data: dict[str, Any]) -> None:
    """Fill a blank estimator from what :func:`saved` gave, in any format so far."""
    if (saved_format := data["_format"]) > FORMAT:
        raise ValueError(
            f"This {type(estimator).__name__} was saved in format {saved_format}, "
            f"which is newer than skunlearn {__version__} reads ({FORMAT}). "
            "Upgrade skunlearn."
        )
    data = _off_disk(data if saved_format > 1 else _in_sections(data))
    own = vars(estimator)
    own.update(data["params"], **data["state"])
    added = {
        name: default
        for name, default in _defaults(estimator).items()
        if name not in own and default is not inspect.Parameter.empty
    }
    own.update(added)
    if (record := data["record"]) is not None:
        own.update({name: record[key] for key, name in _RECORD.items()})
        estimator._rows, estimator._cache = restore(record["rows"]), None
        estimator._history = History.of(list(map(from_record, record["history"])))
        if estimator._fit_params:
            estimator._fit_params |= snapshot(added)
    if written := data["boolean_keys"]:  # skops loads the key False as True
        for found, items in zip(_boolean_keyed(estimator), written, strict=True):
            found.clear()
            found.update(items)
    if record is not None and saved_format < FORMAT:
        estimator._migrate(estimator._rows, saved_format)


def _in_sections(attributes: dict[str, Any]) -> dict[str, Any]:
    """Sort the attributes that format 1 saved as they were."""
    state, record = dict(attributes), None
    if "history_" in state:
        record = {
            "seed": state.pop("_seed"),
            "n_releases": state.pop("_release"),
            "params": state.pop("_fit_params"),
            "is_step": state.pop("_is_step", False),
            "rows": state.pop("_rows"),
            "history": state.pop("history_"),
        }
    for name in ("_format", "_cache", "_row_order", "_drafts", "_leaving", "_has_seed"):
        state.pop(name, None)
    return {"params": {}, "state": state, "record": record, "boolean_keys": []}


def _boolean_keyed(estimator: Any) -> list[dict[Any, Any]]:
    """Find the dicts with such keys among the parameters, now and as fit saw them."""
    roots = [estimator, vars(estimator).get("_fit_params")]
    return [
        value
        for _, value, is_held in settings(roots)
        if type(value) is dict
        and not is_held
        and any(isinstance(key, bool | np.bool_) for key in value)
    ]


def _off_disk(value: Any) -> Any:
    """Copy memory maps, since the next save may overwrite their file."""
    if isinstance(value, np.memmap):
        return np.array(value)
    if type(value) is dict:
        return {key: _off_disk(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_off_disk, value))
    return value
