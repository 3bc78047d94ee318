"""Giving a model a categorical column with the categories that it was fitted with.

A fit sees only the categories that its rows hold, since the list would outlive their
holders. So a part that reads a column's codes must be given that same list to predict.

Exports hold the two classes here, so their names and their place must not change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._kinds import library_of

#: For each column, its name and then its categories in order.
Categories = list[list[Any]]

_READS_ROWS = ("apply", "decision_", "predict", "score", "staged_", "transform")
# With more groups of new values than this, first see whether their codes matter.
_MAX_GROUPS = 32


def is_categorical(column: Any) -> bool:
    """Tell whether a pandas or polars column has a list of categories."""
    return type(column.dtype).__name__ in ("CategoricalDtype", "Enum")


def _pandas_forms(column: Any, values: Any) -> list[Any]:
    """Recode a column: with other values as missing, and with them after the rest."""
    import pandas as pd

    known = pd.Index(values, tupleize_cols=False)
    held = column.cat.remove_unused_categories().cat.categories
    others = held[~held.isin(known)]
    lists = [known, known.append(others)] if len(others) else [known]
    return [column.cat.set_categories(categories) for categories in lists]


def _polars_forms(column: Any, values: Any) -> list[Any]:
    import polars as pl

    texts = column.cast(pl.String)
    others = sorted(set(texts.drop_nulls().unique()) - set(values))
    lists = [values, [*values, *others]] if others else [values]
    return [texts.cast(pl.Enum(categories), strict=False) for categories in lists]


def _with_column(X: Any, name: Any, column: Any) -> Any:
    if len(X.shape) == 1:
        return column
    if library_of(X) == "polars":
        return X.with_columns(column)
    X = X.copy(deep=False)
    X[name] = column
    return X


def _column(X: Any, name: Any) -> Any:
    return X if len(X.shape) == 1 else X[name]


def _recode(X: Any, categories: Any) -> tuple[Any, dict[Any, Any]]:
    """Return X with other values as missing, and each column in a form with them."""
    forms = _polars_forms if library_of(X) == "polars" else _pandas_forms
    longer = {}
    for name, values in categories:
        if (len(X.shape) == 1 or name in X.columns) and is_categorical(
            column := _column(X, name)
        ):
            known, *others = forms(column, values)
            X = _with_column(X, name, known)
            if others:
                longer[name] = others[0]
    return X, longer


def with_categories(X: Any, categories: Categories) -> Any:
    """Give a frame's columns these categories. Any other value becomes missing."""
    return _recode(X, categories)[0]


def call_recoded(method: Callable[[Any], Any], X: Any, categories: Any) -> Any:
    """Call a method of a model on X, with the categories that the model knows.

    Any other value is passed on with the next code, unless the model cannot take a
    longer list, as ``get_dummies`` and XGBoost cannot. It then counts as missing.
    """
    if not categories or not (hasattr(X, "iloc") or library_of(X) == "polars"):
        return method(X)
    X, longer = _recode(X, categories)
    if not longer:
        return method(X)
    result, X, passed = _with_others(method, X, longer)
    return _apart(method, X, [c for c in categories if c[0] in passed], result)


def _with_others(
    method: Callable[[Any], Any], X: Any, longer: dict[Any, Any]
) -> tuple[Any, Any, list[Any]]:
    """Try each longer list, since only running a user's code shows if it suits.

    Return the result, the frame that gave it, and the columns whose list did suit.
    """
    try:
        result = method(X)
    except Exception:  # it takes no missing value, so there is no choice
        for name, column in longer.items():
            X = _with_column(X, name, column)
        return method(X), X, list(longer)
    passed = []
    for name, column in longer.items():
        with suppress(Exception):
            other = method(trial := _with_column(X, name, column))
            if np.shape(other) == np.shape(result):
                X, result = trial, other
                passed.append(name)
    return result, X, passed


def _codes(column: Any) -> np.ndarray:
    if library_of(column) == "polars":
        return column.to_physical().cast(int).fill_null(-1).to_numpy()
    return column.cat.codes.to_numpy().astype(int)


def _apart(method: Callable[[Any], Any], X: Any, categories: Any, result: Any) -> Any:
    """Work a result out again in groups of rows, so that none depends on its batch.

    Two new values cannot both have the next code in one frame.
    """
    beyond = [_codes(_column(X, name)) - len(values) for name, values in categories]
    has_rows = getattr(result, "shape", ())[:1] == (len(X),)
    if not (has_rows and np.max(beyond, initial=0)):
        return result
    # A known value can go with any other, so it joins those that have the next code.
    groups = np.unique(np.clip(beyond, 0, None), axis=1, return_inverse=True)[1].ravel()
    order = np.argsort(groups, kind="stable")

    def on(rows: np.ndarray) -> Any:
        part, longer = _recode(_rows_of(X, rows), categories)
        for name, column in longer.items():
            part = _with_column(part, name, column)
        return method(part)

    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    # Parameters with an entry for each row, for one, do not fit a group.
    with suppress(Exception):
        if len(members) > _MAX_GROUPS:
            last = np.sort(np.concatenate(members[-_MAX_GROUPS:]))
            if _are_equal(on(last), _rows_of(result, last)):  # it goes by the values
                return result
        return _rows_of(_stacked(list(map(on, members)), result), np.argsort(order))
    return result


def _rows_of(table: Any, rows: np.ndarray) -> Any:
    return table.iloc[rows] if hasattr(table, "iloc") else table[rows]


def _are_equal(first: Any, second: Any) -> bool:
    if sparse.issparse(first):
        return not (first != second).nnz
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype.kind == "f":
        return np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True)
    return np.array_equal(first, second)


def _stacked(parts: list[Any], like: Any) -> Any:
    if sparse.issparse(like):
        return type(like)(sparse.vstack(parts))
    if library_of(like) == "polars":
        import polars as pl

        kind = like.dtype if len(like.shape) == 1 else like.schema
        return pl.concat([part.cast(kind) for part in parts])
    if hasattr(like, "iloc"):
        import pandas as pd

        return pd.concat(parts).astype(like.dtypes)
    return np.concatenate(parts)


def _starts_at_zero(key: Any, length: int) -> bool:
    return isinstance(key, slice) and key.indices(length)[0] == 0


class Recoded:
    """A fitted model behind a recoder. It has all of the model's attributes."""

    def __init__(self, model: Any, categories: Categories) -> None:
        self._model, self._categories = model, categories

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_model" not in vars(self):
            raise AttributeError(name)
        value = getattr(self._model, name)
        if not (callable(value) and name.startswith(_READS_ROWS)):
            return value

        @functools.wraps(value)
        def method(X: Any, *args: Any, **params: Any) -> Any:
            return call_recoded(
                lambda X: value(X, *args, **params), X, self._categories
            )

        return method

    def fit(self, *args: Any, **params: Any) -> Recoded:
        """Fit the model afresh, after which there is nothing to recode."""
        self._model.fit(*args, **params)
        self._categories = []
        return self

    def __getitem__(self, key: Any) -> Any:
        part = self._model[key]
        is_first = _starts_at_zero(key, len(self._model))
        return recoded(part, self._categories) if is_first else part

    def __len__(self) -> int:
        return len(self._model)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Recoded({self._model!r})"

    def __sklearn_clone__(self) -> Any:
        return clone(self._model)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._model)

    def __sklearn_is_fitted__(self) -> bool:
        check_is_fitted(self._model)
        return True


def as_in_stock(name: str) -> Any:
    """Offer a method where scikit-learn's pipeline does, and give its reason if not."""

    def is_offered(pipeline: Any) -> bool:
        try:
            return bool(getattr(Pipeline(pipeline.steps), name))
        except AttributeError as error:
            raise error.__cause__ or error from None

    return available_if(is_offered)


def _recoding(name: str) -> Any:
    @functools.wraps(getattr(Pipeline, name))
    def method(self: RecodedPipeline, X: Any, *args: Any, **params: Any) -> Any:
        view = self._view()
        stock = getattr(super(RecodedPipeline, view), name)
        return call_recoded(lambda X: stock(X, *args, **params), X, view._categories)

    return as_in_stock(name)(method)


def _on_view(name: str) -> Any:
    @functools.wraps(getattr(Pipeline, name))
    def method(self: RecodedPipeline, *args: Any, **params: Any) -> Any:
        return getattr(super(RecodedPipeline, self._view()), name)(*args, **params)

    return as_in_stock(name)(method)


class RecodedPipeline(Pipeline):
    """scikit-learn's pipeline behind a recoder."""

    _categories: Categories | None = None

    predict = _recoding("predict")
    predict_proba = _recoding("predict_proba")
    predict_log_proba = _recoding("predict_log_proba")
    decision_function = _recoding("decision_function")
    score_samples = _recoding("score_samples")
    score = _recoding("score")
    transform = _recoding("transform")
    inverse_transform = _on_view("inverse_transform")

    def _view(self) -> Any:
        """Return the pipeline on which one prediction is made."""
        return self

    def _fit(self, *args: Any, **params: Any) -> Any:
        self._categories = None  # the steps are about to learn others
        return super()._fit(*args, **params)

    def __getitem__(self, ind: Any) -> Any:
        part = super().__getitem__(ind)
        if self._categories and _starts_at_zero(ind, len(self)):
            part._categories = self._categories
        return part


def opened(model: Any) -> tuple[Any, Categories | None]:
    """Return what is behind a recoder, and its categories. A pipeline stays whole."""
    if isinstance(model, Recoded):
        return model._model, model._categories
    return model, model._categories if isinstance(model, RecodedPipeline) else None


def recoded(model: Any, categories: Categories | None) -> Any:
    """Put a recoder before a fitted model, if it needs one."""
    if not categories:
        return model
    if type(model) is not Pipeline:
        return Recoded(model, categories)
    pipeline = RecodedPipeline(model.steps)
    pipeline.__dict__.update(vars(model), _categories=categories)
    return pipeline
