"""A stock pipeline for serving, checked to hold no training row."""

from __future__ import annotations

import copy
import io
import math
import pickle
import types
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._compat import set_remainder
from ..base import BaseUnlearner
from ._steps import describe, handling
from ._tree import is_placeholder, is_plain_chain, leaves_with_input, map_leaves, walk

# Where scikit-learn's estimators keep training rows, or note which ones they keep.
_ROW_ATTRIBUTES = frozenset(
    {"_fit_X", "X_fit_", "X_train_", "component_indices_", "support_vectors_"}
)


def as_stock(pipeline: Any) -> Pipeline:
    """Return a plain container for the same steps, in which nested ones are plain."""
    steps = [
        (name, as_stock(step) if is_plain_chain(step) else step)
        for name, step in pipeline.steps
    ]
    return Pipeline(steps, transform_input=pipeline.transform_input)


def export(pipeline: Any, X: Any) -> Pipeline:
    """Copy a pipeline for serving. ``X`` is its retained rows, if it keeps any."""
    stock = as_stock(pipeline)
    exported = copy.deepcopy(map_leaves(stock, _for_serving))
    for _, step in walk(exported):
        if type(step) is ColumnTransformer:  # its unfitted parts may hold a seed
            fitted = step.named_transformers_
            step.transformers = [
                (name, part if is_placeholder(part) else clone(fitted[name]), columns)
                for name, part, columns in step.transformers
            ]
            if not is_placeholder(step.remainder) and "remainder" in fitted:
                set_remainder(step, clone(fitted["remainder"]))
    inputs = (
        leaves_with_input(exported, X)
        if X is not None
        else ((*s, None) for s in walk(exported))
    )
    for name, step, given in inputs:
        if handling(step).kind == "refit" and _holds_rows(step, given):
            raise ValueError(
                f"The step {describe(name, step)} needs training rows to work, so "
                "this pipeline cannot be exported without them."
            )
    return exported


def _for_serving(step: Any) -> Any:
    if is_plain_chain(step):
        return map_leaves(as_stock(step), _for_serving)
    if isinstance(step, BaseUnlearner):
        return step.export()
    if "best_estimator_" in vars(step):
        return _for_serving(step.best_estimator_)
    return step


class _Contents(pickle.Pickler):
    """Collects the tables and the estimators that a save would reach."""

    def __init__(self, step: Any) -> None:
        super().__init__(io.BytesIO())
        self.tables: list[Any] = []
        self.estimators: list[Any] = []
        self.dump(step)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FrozenEstimator):  # its rows are other people's
            return "skipped"
        if isinstance(value, types.FunctionType | type):
            return "skipped"
        if isinstance(value, BaseEstimator):
            self.estimators.append(value)
        elif isinstance(value, list) or hasattr(value, "shape"):
            self.tables.append(value)
        is_numeric = isinstance(value, np.ndarray) and value.dtype != object
        return "skipped" if is_numeric else None


def _as_table(values: Any) -> Any:
    """Return an array or a sparse matrix. A ragged list gives an empty one."""
    if sparse.issparse(values):
        return values
    try:
        return np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    except (TypeError, ValueError):
        return np.empty(0)


def _row_keys(table: Any, shape: tuple[int, ...]) -> set[Any]:
    """Reduce each row of this shape to a value that is the same in any float type."""
    if not shape:
        texts = [] if sparse.issparse(table) else table.ravel().tolist()
        return {text for text in texts if isinstance(text, str)}
    if table.shape[1:] != shape:
        return set()
    width = math.prod(shape)
    table = table.reshape(table.shape[0], width)
    try:
        numbers = sparse.csr_matrix(table.astype(np.float32))
    except (TypeError, ValueError):
        return set(map(repr, table.tolist()))
    numbers.sum_duplicates()
    numbers.data = np.nan_to_num(numbers.data)
    return set((numbers @ np.random.default_rng(0).random(width)).tolist()) - {0.0}


def _keeps_rows(estimator: Any) -> bool:
    if isinstance(estimator, BaseUnlearner) and "history_" in vars(estimator):
        return estimator._keeps_rows()
    return not _ROW_ATTRIBUTES.isdisjoint(vars(estimator))


def _holds_rows(step: Any, X: Any) -> bool:
    """Look for an estimator that is known to keep rows, and for copies of ``X``."""
    contents = _Contents(step)
    if any(map(_keeps_rows, contents.estimators)):
        return True
    if X is None:
        return False
    X = _as_table(X)
    rows = _row_keys(X, X.shape[1:])
    for table in contents.tables:
        held = _row_keys(_as_table(table), X.shape[1:])
        # One match can be chance: a mean, or a cluster of one.
        if len(shared := held & rows) > 1 and 2 * len(shared) >= len(held):
            return True
    return False
