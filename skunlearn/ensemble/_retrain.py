"""Unlearning by fitting again: the reference for every other method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from .._nested import Categories, recoded
from .._refit import FitCall, categories_for, parts_with_rows, splits_following
from .._rows import Request
from .._state import on_one_state
from ..base import Guarantee
from ._base import BaseRefitter


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _delegate(method: str) -> Any:
    def call(self: RetrainUnlearner, X: Any, **params: Any) -> Any:
        self._check_fitted()
        return getattr(self._export(), method)(X, **self._routed(method, params))

    call.__name__ = method
    call.__qualname__ = f"RetrainUnlearner.{method}"
    call.__doc__ = f"""Call ``{method}`` on the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list
            Rows like those given to ``fit``.
        **params : dict
            Passed on to the estimator.

        Returns
        -------
        result : array-like
            What ``estimator_.{method}`` returns.
        """
    return available_if(_estimator_has(method))(on_one_state(call))


class RetrainUnlearner(BaseRefitter):
    """Give any estimator exact unlearning, by refitting it on the rows that remain.

    Nothing is lost in accuracy, and each request costs a whole fit. Wrap a whole
    pipeline or search, and its earlier steps and its choice of parameters forget too.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator. Only clones of it are fitted.

    Attributes
    ----------
    estimator_ : estimator
        The clone that is fitted on the retained rows. ``export()`` copies it, and warns
        if it predicts from its rows, as nearest neighbours do.
    classes_ : ndarray
        The labels, for a classifier.
    history_ : list of Certificate
        One for the fit, and one for each request.
    n_features_in_ : int
        The number of columns seen in ``fit``, if ``X`` has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all strings.

    See Also
    --------
    ShardedUnlearner : Refits only a part of the model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skunlearn import RetrainUnlearner
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RetrainUnlearner(DecisionTreeClassifier()).fit(X, y)
    >>> model.unlearn(y == 2).classes_
    array([0, 1])
    >>> model.certificate_.kind, model.export()
    ('exact', DecisionTreeClassifier())
    """

    _categories: Categories

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    score_samples = _delegate("score_samples")
    transform = _delegate("transform")

    @available_if(_estimator_has("score"))
    @on_one_state
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> float:
        """Call ``score`` on the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list
            Rows like those given to ``fit``.
        y : array-like, default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        **params : dict
            Passed on to the estimator.

        Returns
        -------
        score : float
            What ``estimator_.score`` returns.
        """
        self._check_fitted()
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        return self._export().score(X, y, **params)

    @property
    def classes_(self) -> Any:
        """The labels, for a classifier."""
        self._check_fitted()
        return self.estimator_.classes_

    def _learn(
        self, X: Any, y: Any, params: dict[str, Any], sample_ids: Any
    ) -> Guarantee:
        self._keep(X, y, sample_ids, params)
        return self._refit()

    def _refit_after(self, request: Request) -> Guarantee:
        return self._refit()

    def _refit(self) -> Guarantee:
        call, rows = FitCall(**self._call), self._rows
        model, positions = clone(self.estimator), rows.positions()
        X, y, params = call.arguments(rows, positions)
        with call.settings():
            with splits_following(model, positions, rows.n_total):
                model.fit(X, y, **params)
            self._categories = categories_for(model, rows, positions)
        self.estimator_ = model
        return self._exact("retraining")

    def _predictive_state(self) -> Any:
        return self._export()

    def _export(self) -> Any:
        return recoded(self.estimator_, self._categories)

    def _template(self) -> Any:
        return self.estimator

    def _check_export(self, exported: Any) -> None:
        with FitCall(**self._call).settings():
            X = self._rows.retained("X")
            self._warn_of_rows(list(parts_with_rows(exported, X, "estimator")))

    def _migrate(self, saved_format: int) -> None:
        super()._migrate(saved_format)
        positions = self._rows.positions()
        self._categories = categories_for(self.estimator_, self._rows, positions)
