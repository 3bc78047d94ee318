"""Ridge regression that forgets exactly, or by the core swap."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.utils.metaestimators import available_if

from .._compat import ZERO_WEIGHTS_ALLOWED, Interval, _check_sample_weight, _fit_context
from .._random import RandomStateLike
from .._rows import Request, Rows, check_aligned
from .._rows._dask import is_dask
from .._rows._fingerprints import appended, fingerprinted, fingerprints, match
from .._rows._sums import Chunk
from .._solvers.grid import Unsure
from .._solvers.linear.design import MAX_DENSE_PARAMETERS
from .._solvers.linear.exact_ridge import downdate_exactly, solve_exactly
from .._solvers.linear.ledger import Ledger
from .._solvers.linear.ridge import solve_ridge
from .._state import on_one_state
from ..base import Guarantee, _now
from ..mechanisms._core_swap import should_swap
from ._base import COMMON_CONSTRAINTS, SWAP_CONSTRAINTS, LinearUnlearner
from ._dask import DaskSupport, lazy_on_dask
from ._swap import Swapping

_EXACT = Guarantee(kind="exact", mechanism="exact ridge solution")


def _keeps_no_rows(model: CoreSwapRidge) -> bool:
    if model.keep_data:
        raise AttributeError("partial_fit needs keep_data=False.")
    return True


class CoreSwapRidge(
    MultiOutputMixin, DaskSupport, RegressorMixin, LinearUnlearner, Swapping
):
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
    keep_data : bool, default=True
        Whether to keep the rows. If False, the model keeps its sums and a fingerprint
        of each row. A request must then bring its rows, the certificate covers the
        weights only, and ``partial_fit`` is available.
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
        "keep_data": ["boolean"],
    }
    __metadata_request__partial_fit = {"sample_ids": True}

    # The fields of a Ledger, in a model that keeps no rows.
    _sums: dict[str, Any] | None = None
    _target_shape: tuple[int, ...]

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        epsilon: float = 1.0,
        mechanism: str = "auto",
        capacity: float = 10,
        keep_data: bool = True,
        random_state: RandomStateLike = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.epsilon = epsilon
        self.mechanism = mechanism
        self.capacity = capacity
        self.keep_data = keep_data
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_ids: Any = None
    ) -> CoreSwapRidge:
        """Fit the model, and by default keep a copy of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features. A Dask array or frame is referred to, and not copied.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        sample_ids : array-like of shape (n_samples,), default=None
            Strings, integers or UUIDs, for ``unlearn(ids=...)``. Rows may share one.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_afresh(
            X, y, sample_weight=sample_weight, sample_ids=sample_ids
        )

    @available_if(_keeps_no_rows)
    @_fit_context(prefer_skip_nested_validation=True)
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_ids: Any = None
    ) -> CoreSwapRidge:
        """Add rows to a model with ``keep_data=False``, and issue a certificate.

        The rows take the next positions, after all that have ever been given. The
        parameters that apply are those that the first batch saw.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        sample_ids : array-like of shape (n_samples,), default=None
            Strings or integers. Give them with every batch, or with none.

        Returns
        -------
        self : object
            The estimator, fitted to all the rows that have arrived and not left.
        """
        with self._lock():
            if "history_" not in vars(self):
                return self.fit(X, y, sample_weight, sample_ids=sample_ids)
            if self._sums is None:
                raise ValueError(
                    "This model was fitted with keep_data=True: fit again."
                )
            created, draft = _now(), self._as_fitted()
            check_aligned(X, sample_weight=sample_weight, sample_ids=sample_ids)
            draft._release += 1
            guarantee = draft._add(X, y, sample_weight, sample_ids)
            draft._certify(guarantee, 0, None, created)
            draft._take_params_from(self)
            self._commit(draft)
        return self

    def unlearn(
        self,
        idx: Any = None,
        *,
        ids: Any = None,
        errors: str = "raise",
        request_id: str | int | None = None,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> CoreSwapRidge:
        """Delete rows, update the model, and issue a certificate.

        After an error or an interrupt, the estimator is either as it was or fully
        updated. An empty request changes nothing. The parameters that apply are
        those that ``fit`` saw.

        Parameters
        ----------
        idx : int, sequence of int or boolean mask, default=None
            Positions in the data given to ``fit``. They are never renumbered.
        ids : str, int, UUID or a sequence of them, default=None
            Values of the ``sample_ids`` given to ``fit``. Every row of each id is
            deleted. Give exactly one of ``idx`` and ``ids``.
        errors : {"raise", "ignore"}, default="raise"
            What to do about unknown ids, rows that are already deleted, and rows of
            ``X`` that the request does not name.
        request_id : str or int, default=None
            Your reference for the request, such as a ticket number. It is kept in
            the certificate, so it should not identify the person.
        X, y, sample_weight : array-like, default=None
            Only with ``keep_data=False``: the rows to delete, in any order, with the
            values that were fitted. They are checked against their fingerprints.

        Returns
        -------
        self : object
            The updated estimator.
        """
        with self._lock():
            extra = {}
            if X is not None or y is not None or sample_weight is not None:
                extra["brought"] = X, y, sample_weight, errors == "ignore"
            draft = self._draft_request(idx, ids, errors, request_id, **extra)
            if draft is not None:
                self._commit(draft)
        return self

    @on_one_state
    @lazy_on_dask
    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions. For Dask data, a lazy Dask array.
        """
        return self._outputs(X)

    def _learn(self, X: Any, y: Any, sample_weight: Any, sample_ids: Any) -> Guarantee:
        if not self.keep_data:
            return self._add(X, y, sample_weight, sample_ids)
        # The sums show a NaN too, which spares a pass to look for one.
        self._rows = self._store(
            X, y, sample_weight, sample_ids, ensure_all_finite=False
        )
        try:
            return self._update(None)
        except ValueError:
            if not is_dask(X):
                self._validate_rows(X, y="no_validation")  # for its clearer message
            raise

    # Reading rows, in memory or in Dask collections

    def _checked(
        self, X: Any, y: Any, weight: Any, reset: bool, **checks: Any
    ) -> tuple[Any, ...]:
        """Validate rows in memory, and give y a column for each target."""
        X, y = self._validate_rows(
            X, y, multi_output=True, y_numeric=True, reset=reset, **checks
        )
        y = np.asarray(y.toarray() if sparse.issparse(y) else y, dtype=np.float64)
        if not np.isfinite(y).all():  # None and "nan" pass scikit-learn's check
            raise ValueError("Input y contains NaN or infinity.")
        self._check_targets(y.shape[1:], reset)
        if weight is not None:
            # The rows that join or leave a model may all weigh nothing.
            checks = {} if reset else ZERO_WEIGHTS_ALLOWED
            weight = _check_sample_weight(
                weight, X, dtype=np.float64, ensure_non_negative=True, **checks
            )
        return X, y.reshape(len(y), -1), weight

    def _check_targets(self, shape: tuple[int, ...], reset: bool) -> None:
        if reset:
            self._target_shape = shape
        elif math.prod(shape) != math.prod(self._target_shape):
            raise ValueError(
                f"y has {math.prod(shape)} targets, but the model has "
                f"{math.prod(self._target_shape)}."
            )

    def _store(
        self, X: Any, y: Any, weight: Any, ids: Any, reset: bool = True, **checks: Any
    ) -> Rows:
        if is_dask(X):
            rows = self._refer_to(X, y, weight, ids, reset)
            self._check_targets(rows.target_shape, reset)
            return rows
        X, y, weight = self._checked(X, y, weight, reset, **checks)
        return Rows({"X": X, "y": y, "sample_weight": weight}, ids)

    # With keep_data=False

    def _add(self, X: Any, y: Any, sample_weight: Any, sample_ids: Any) -> Guarantee:
        """Add rows to the sums, and keep only their fingerprints."""
        batch = self._store(X, y, sample_weight, sample_ids, reset=self._sums is None)
        if self.n_features_in_ > MAX_DENSE_PARAMETERS:
            raise ValueError(
                f"keep_data=False keeps a square matrix of sums, so it takes at most "
                f"{MAX_DENSE_PARAMETERS:,} features. Got {self.n_features_in_:,}."
            )
        if self._sums is None:
            self._rows = fingerprinted(batch)
            n_columns = self.n_features_in_ + math.prod(self._target_shape)
            ledger = Ledger.blank(n_columns, self.fit_intercept)
        else:
            self._rows = appended(self._rows, fingerprinted(batch))
            ledger = Ledger(**self._sums)
        self._sums = ledger.plus(batch.sums(), batch.n_total)._asdict()
        return self._update(None)

    def _forget(  # type: ignore[override]
        self, request: Request, brought: tuple[Any, ...] | None = None, **extra: Any
    ) -> Guarantee:
        if self._sums is not None:
            leaving = self._find(request, *brought or (None, None, None, False))
            self._sums = Ledger(**self._sums).minus(leaving)._asdict()
        elif brought is not None:
            raise ValueError(
                "X, y and sample_weight are for a model with keep_data=False. This "
                "one finds its own rows. To give it Dask data again, call attach."
            )
        return super()._forget(request, **extra)

    def _find(self, request: Request, X: Any, y: Any, weight: Any, skip: bool) -> Chunk:
        """Pick a request's rows out of those that came with it."""
        assert request.positions is not None
        if X is None or y is None:
            raise ValueError(
                "This model keeps no rows (keep_data=False), so a request must bring "
                "them: unlearn(idx, X=rows, y=targets)."
            )
        X, y, weight = self._checked(
            X, np.atleast_1d(y) if np.isscalar(y) else y, weight, reset=False
        )
        places = match(self._rows, request.positions, fingerprints(X, y, weight), skip)
        weight = np.ones(len(places)) if weight is None else weight[places]
        return Chunk(X[places], y[places], weight, request.positions)

    # Solving and releasing

    def _exact_weights(
        self, penalty: np.ndarray, leaving: np.ndarray | None
    ) -> np.ndarray:
        """Return weights for the present features, with no trace of a deleted row."""
        if self._sums is not None:
            return Ledger(**self._sums).solve_exactly(penalty, not self.history_)
        n_rows = self._rows.n_retained
        try:
            weights, self._cache = downdate_exactly(
                self._design(), penalty, self._cache, leaving, n_rows, self._rescaling
            )
            return weights
        except Unsure:
            self._check_features_are_fresh()
        weights, self._cache = solve_exactly(self._packed_design(), penalty, n_rows)
        return weights

    def _swap(
        self, penalty: np.ndarray, leaving: np.ndarray | None
    ) -> tuple[np.ndarray, Guarantee]:
        if self._sums is not None:
            optimum, error = Ledger(**self._sums).solve(penalty, not self.history_)
        else:
            optimum, error, self._cache = solve_ridge(
                self._design(), penalty, self._cache, leaving
            )
        n, (n_targets, _) = optimum.total_weight, optimum.weights.shape
        residual = math.sqrt(error / (n * n_targets))
        reach = self.capacity * residual * math.sqrt(optimum.weights.size / n)
        anchor = None if leaving is None else self._released_weights()
        return self._swapped(optimum, anchor, reach)

    def _update(self, leaving: np.ndarray | None) -> Guarantee:
        penalty = self._penalty(self.alpha)
        n_targets = math.prod(self._target_shape)
        if should_swap(self.mechanism, self.epsilon, len(penalty) * n_targets):
            weights, guarantee = self._swap(penalty, leaving)
            self._set_weights(weights)
        else:
            guarantee = _EXACT
            self._publish(self._exact_weights(penalty, leaving), rescaling=None)
        if n_targets == 1:
            self.coef_ = self.coef_[0]
        if not self._target_shape:
            self.intercept_ = self.intercept_[0]
        return guarantee if self._sums is None else replace(guarantee, covers="weights")

    def _template(self) -> Ridge:
        return Ridge(self.alpha, fit_intercept=self.fit_intercept)
