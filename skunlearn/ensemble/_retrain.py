"""Unlearning by fitting again: the reference for every other method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from .._rows import Request
from ..base import Guarantee
from ._base import INDEPENDENT_REQUESTS, BaseRefitter, for_serving, is_set, settings_of


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _delegate(method: str) -> Any:
    def call(self: RetrainUnlearner, X: Any) -> Any:
        self._check_fitted()
        return getattr(self.estimator_, method)(X)

    call.__name__ = method
    call.__qualname__ = f"RetrainUnlearner.{method}"
    call.__doc__ = f"""Call ``{method}`` on the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list
            Rows like those given to ``fit``.

        Returns
        -------
        result : array-like
            What ``estimator_.{method}`` returns.
        """
    return available_if(_estimator_has(method))(call)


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
        The clone that is fitted on the retained rows. ``export()`` copies it. One that
        predicts from its rows, such as nearest neighbours, keeps the retained ones.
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

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    score_samples = _delegate("score_samples")
    transform = _delegate("transform")

    @available_if(_estimator_has("score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Call ``score`` on the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list
            Rows like those given to ``fit``.
        y : array-like, default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        score : float
            What ``estimator_.score`` returns.
        """
        self._check_fitted()
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.estimator_.score(X, y, **params)

    @property
    def classes_(self) -> Any:
        """The labels, for a classifier."""
        self._check_fitted()
        return self.estimator_.classes_

    def _learn(self, X: Any, y: Any, sample_ids: Any, **params: Any) -> Guarantee:
        self._keep(X, y, sample_ids, params)
        return self._refit()

    def _forget(self, request: Request) -> Guarantee:
        try:
            return self._refit()
        except ValueError as error:
            raise ValueError(
                f"Nothing was deleted, since {type(self.estimator).__name__} cannot be "
                f"fitted on the rows that would remain: {error}"
            ) from error

    def _refit(self) -> Guarantee:
        X, y, params = self._fit_arguments(self._rows.positions())
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, y, **params)
        # A request could be steered by a seed that every refit shares.
        reuses_seed = any(
            is_set("random_state", *entry) for entry in settings_of(self.estimator)
        )
        return self._exact("retraining", *[INDEPENDENT_REQUESTS] * reuses_seed)

    def _predictive_state(self) -> Any:
        return self.estimator_

    def _export(self) -> Any:
        return for_serving(self.estimator_)
