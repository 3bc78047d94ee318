"""What a clone and a refit do not renew, and so what a certificate must say of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from .._compat import has_callbacks
from .._nested import (
    Setting,
    describe,
    is_estimator,
    is_fitted,
    is_placeholder,
    is_search,
    is_unlearner,
    library_of,
    settings,
)
from .._rows._arguments import is_pandas
from ._call import FitCall
from ._leftovers import has_copies
from ._splits import is_fixed_split
from ._tables import RowIndex

_SHARED_SEED = "As refits share a seed, requests do not depend on the model."
_CALLBACKS = "The callbacks, which see the rows, keep nothing of them."
_SEEDS = (Integral, np.random.RandomState, np.random.Generator)


class Survivors(NamedTuple):
    """Sentences for a certificate: what it assumes, and what it does not cover."""

    assumptions: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Any, name: str = "", *, with_seeds: bool = True) -> Survivors:
        """Look through an estimator's set-up, to any depth."""
        found = list(settings(model, name))
        is_seeded = with_seeds and any(map(_is_seed, found))
        assumptions = [_SHARED_SEED] * is_seeded + [*filter(None, map(_trusted, found))]
        not_covered = [f"The cache on disk of {cache!r}." for cache in caches(found)]
        return cls(tuple(assumptions), tuple(not_covered)).plus(cls())

    @classmethod
    def of_fit(cls, model: Any, name: str, call: FitCall, X: Any) -> Survivors:
        """Look at what only the first fit shows, while all of its rows are there."""
        assumptions = [
            f"The fit parameter {key!r} holds nothing of the deleted rows"
            + ", but for the copies that were erased with them"
            * any(copy["path"][0] == key for copy in call.copies)
            + "."
            for key, value in call.constants.items()
            if not _is_option(value)
        ]
        if getattr(X, "attrs", None):
            assumptions.append("The frame's attrs hold nothing of the deleted rows.")
        index = RowIndex(X)
        found = list(settings(model, name))
        holders = call.unclear + [s.name for s in found if _holds_rows(s, index, X)]
        not_covered = [f"Any copies of training rows in {key!r}." for key in holders]
        not_covered += [
            f"The index labels in {setting.name!r}. Give its folds as NumPy arrays."
            for setting in found
            if setting.key == "cv" and _has_labels(setting.value)
        ]
        if _is_wholly_frozen(model):
            not_covered.append(
                "The frozen model, which no request changes. If it was trained on "
                "these rows, pass it without FrozenEstimator, to have it refitted."
            )
        return cls(tuple(assumptions), tuple(not_covered))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Survivors:
        return cls(tuple(saved["assumptions"]), tuple(saved["not_covered"]))

    def plus(self, other: Survivors) -> Survivors:
        joined = (dict.fromkeys([*a, *b]) for a, b in zip(self, other, strict=True))
        return Survivors(*map(tuple, joined))


def caches(found: Iterable[Setting]) -> Iterator[str]:
    """Name the settings through which a fit writes to disk."""
    for setting in found:
        value = setting.value
        if library_of(value) == "joblib" and hasattr(value, "store_backend"):
            is_cache = value.store_backend is not None
        else:
            is_path = isinstance(value, str) or hasattr(value, "__fspath__")
            is_cache = setting.key == "memory" and (is_path or hasattr(value, "cache"))
        if is_cache:
            yield setting.name


def _holds_rows(setting: Setting, index: RowIndex, X: Any) -> bool:
    """Tell whether training rows are in a table, or in a fit that a clone keeps."""
    _, value, is_held = setting
    if isinstance(value, FrozenEstimator) or (is_held and is_fitted(value)):
        with suppress(Exception):  # what pickle refuses, in any way, is in no save
            return has_copies(value, X)
    return getattr(value, "ndim", 0) == 2 and index.positions_of(value) is not None


def _has_labels(value: Any) -> bool:
    return is_pandas(value) and type(value.index).__name__ != "RangeIndex"


def _is_seed(setting: Setting) -> bool:
    is_named_so = setting.key in ("random_state", "random_seed", "seed")
    return is_named_so and isinstance(setting.value, _SEEDS)


def _trusted(setting: Setting) -> str | None:
    """Return what is taken on trust about one setting, if anything."""
    name, value, is_held = setting
    if isinstance(value, FrozenEstimator):
        return f"The frozen {name!r} never saw the deleted rows, and is row-wise."
    if is_held and is_fitted(value):
        return f"The fitted estimator in {name!r} never saw the deleted rows."
    if is_estimator(value):
        cloner = getattr(type(value), "__sklearn_clone__", None)
        if cloner not in (None, BaseEstimator.__sklearn_clone__):
            return f"A clone of {describe(name, value)} keeps nothing of the rows."
        # Ours tell a callback only how far they are.
        shows_rows = isinstance(value, Pipeline) or not is_unlearner(value)
        return _CALLBACKS if has_callbacks(value) and shows_rows else None
    if is_held:
        return None
    if setting.key in ("callback", "callbacks") and not _is_option(value):
        return _CALLBACKS
    if setting.key == "module" and callable(value):
        return f"Any pretrained weights in {name!r} never saw the deleted rows."
    if is_fixed_split(name, value):
        return f"The fixed split {name!r} was not chosen by the deleted rows' values."
    return None


def _is_option(value: Any) -> bool:
    """Tell whether a value is a switch, a count or a name, and so holds no data."""
    if isinstance(value, list | tuple):
        return all(isinstance(item, str) for item in value)
    is_path = isinstance(value, str) and any(mark in value for mark in "./\\")
    return isinstance(value, Integral | np.bool_ | str | None) and not is_path


def _is_wholly_frozen(model: Any) -> bool:
    """Tell whether the part that gives the model's output is frozen."""
    if isinstance(model, Pipeline):
        acting = [step for _, step in model.steps if not is_placeholder(step)]
        return bool(acting) and _is_wholly_frozen(acting[-1])
    if is_search(model) or isinstance(model, FixedThresholdClassifier):
        return _is_wholly_frozen(model.estimator)
    return isinstance(model, FrozenEstimator)
