"""Ridge regression that forgets exactly, or by the core swap."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.linear_model import Ridge

from .._compat import Interval, _fit_context
from .._random import RandomStateLike
from .._solvers.linear.ridge import solve_ridge
from ..base import Guarantee
from ..mechanisms._core_swap import should_swap
from ._base import COMMON_CONSTRAINTS, SWAP_CONSTRAINTS, LinearUnlearner

_EXACT = Guarantee(kind="exact", mechanism="exact ridge solution")


class CoreSwapRidge(MultiOutputMixin, RegressorMixin, LinearUnlearner):
    """Ridge regression that can unlearn rows.

    By default, the weights after a request are those of
    :class:`~sklearn.linear_model.Ridge` refitted on the rest, and the request's cost
    does not grow with the number of rows. Where ``epsilon`` is large against the
    number of weights, the core swap of Regehr, Kamath and Lowy (2026) lets the
    model stay near what it was when a biased group of rows leaves.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the L2 penalty. The intercept is not penalised.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    epsilon : float, default=1.0
        The guarantee, if the core swap is used.
    mechanism : {"auto", "swap", "exact"}, default="auto"
        ``"auto"`` swaps only where that beats retraining, which takes an
        ``epsilon`` above the number of weights.
    capacity : float, default=10
        How many like-minded rows one swap should absorb. It affects accuracy, and
        never the guarantee.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the swap. Leave it None in production: whoever knows the seed can
        subtract the noise.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The released weights.
    intercept_ : float or ndarray of shape (n_targets,)
        The released intercept.
    history_ : list of Certificate
        Every certificate since ``fit``. The last is ``certificate_``.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had string names.

    Notes
    -----
    Above 2,000 features no square matrix is formed. A request then solves afresh by
    conjugate gradients, and takes about as long as a refit.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skunlearn import CoreSwapRidge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = CoreSwapRidge().fit(X, y).unlearn([0, 1])
    >>> np.allclose(model.coef_, Ridge().fit(X[2:], y[2:]).coef_)
    True
    >>> model.certificate_.kind
    'exact'
    """

    _parameter_constraints = {
        "alpha": [Interval(Real, 0, None, closed="left")],
        **COMMON_CONSTRAINTS,
        **SWAP_CONSTRAINTS,
    }

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        epsilon: float = 1.0,
        mechanism: str = "auto",
        capacity: float = 10,
        random_state: RandomStateLike = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.epsilon = epsilon
        self.mechanism = mechanism
        self.capacity = capacity
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_ids: Any = None
    ) -> CoreSwapRidge:
        """Fit the model, and keep a copy of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        sample_ids : array-like of shape (n_samples,), default=None
            Strings or integers, for ``unlearn(ids=...)``. One id may own many rows.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_afresh(
            X, y, sample_weight=sample_weight, sample_ids=sample_ids
        )

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        """
        return self._outputs(X)

    def _learn(self, X: Any, y: Any, sample_weight: Any, sample_ids: Any) -> Guarantee:
        X, y = self._validate_rows(X, y, multi_output=True, y_numeric=True)
        y = np.asarray(y.toarray() if sparse.issparse(y) else y, dtype=np.float64)
        if not np.isfinite(y).all():  # None and "nan" pass scikit-learn's check
            raise ValueError("Input y contains NaN or infinity.")
        self._target_shape = y.shape[1:]
        self._keep_rows(X, y.reshape(len(y), -1), sample_weight, sample_ids)
        return self._update(None)

    def _update(self, leaving: np.ndarray | None) -> Guarantee:
        penalty = self._penalty(self.alpha)
        n_targets = math.prod(self._target_shape)
        n_weights = len(penalty) * n_targets
        swaps = should_swap(self.mechanism, self.epsilon, n_weights)
        optimum, squared_error, self._cache = solve_ridge(
            self._design(), penalty, self._cache, leaving, with_error=swaps
        )
        if squared_error is None:
            weights, guarantee = optimum.release(), _EXACT
        else:
            n = optimum.total_weight
            residual = math.sqrt(squared_error / (n * n_targets))
            reach = self.capacity * residual * math.sqrt(n_weights / n)
            anchor = None if leaving is None else self._released_weights()
            weights, guarantee = self._swapped(optimum, anchor, reach)
        self._set_weights(weights)
        if n_targets == 1:
            self.coef_ = self.coef_[0]
        if not self._target_shape:
            self.intercept_ = self.intercept_[0]
        return guarantee

    def _export(self) -> Ridge:
        return self._with_weights(Ridge(self.alpha, fit_intercept=self.fit_intercept))
