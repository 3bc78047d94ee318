"""A stock pipeline for serving, checked to hold no training row."""

from __future__ import annotations

import copy
import io
import pickle
import types
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from ..base import BaseUnlearner
from ._steps import describe, handling
from ._tree import is_placeholder, leaves_with_input, map_leaves, walk


def as_stock(pipeline: Any) -> Pipeline:
    """Return a plain container for the same steps, in which nested ones are plain."""
    steps = [
        (name, as_stock(step) if isinstance(step, Pipeline) else step)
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
    # A private pipeline has no rows to compare with, so any table is suspect.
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
    return step.export() if isinstance(step, BaseUnlearner) else step


class _Tables(pickle.Pickler):
    """Collects every array, frame and list that a save would reach."""

    def __init__(self, step: Any) -> None:
        super().__init__(io.BytesIO())
        self.found: list[Any] = []
        self.dump(step)

    def persistent_id(self, value: Any) -> Any:
        is_table = hasattr(value, "shape") and not isinstance(value, type | np.generic)
        if is_table or isinstance(value, list):
            self.found.append(value)
        is_numeric = isinstance(value, np.ndarray) and value.dtype != object
        is_local = (
            isinstance(value, types.FunctionType | type) and "<" in value.__qualname__
        )
        return "skipped" if is_numeric or is_local else None


def _row_keys(table: Any, width: int | None) -> set[Any]:
    """Reduce each row to a value that is equal for equal rows, in any float type."""
    if not sparse.issparse(table):
        table = np.asarray(table, dtype=None if hasattr(table, "shape") else object)
    if width is None:
        return {text for text in table.ravel().tolist() if isinstance(text, str)}
    if table.ndim != 2 or table.shape[1] != width:
        return set()
    try:
        numbers = sparse.csr_matrix(table.astype(np.float32))
    except (TypeError, ValueError):
        return set(map(repr, table.tolist()))
    numbers.sum_duplicates()
    numbers.data = np.nan_to_num(numbers.data)
    return set((numbers @ np.random.default_rng(0).random(width)).tolist()) - {0.0}


def _holds_rows(step: Any, X: Any) -> bool:
    if X is None:
        return any(
            hasattr(step, name) for name in ("_fit_X", "X_fit_", "component_indices_")
        )
    is_text = isinstance(X, list) and isinstance(X[0], str) or len(np.shape(X)) == 1
    width = None if is_text else np.shape(X)[1]
    rows = _row_keys(X, width)
    for table in _Tables(step).found:
        if sparse.issparse(table) and width is None:
            continue
        held = _row_keys(table, width)
        # One match can be chance: a mean, or a cluster of one.
        if len(shared := held & rows) > 1 and 2 * len(shared) >= len(held):
            return True
    return False
