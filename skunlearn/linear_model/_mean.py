"""The mean of a set of rows, released exactly or through the core swap."""

from __future__ import annotations

import math
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data

from .._compat import Interval, StrOptions, _check_sample_weight, _fit_context
from .._digest import attributes
from .._random import RANDOM_STATE_CONSTRAINT, RandomStateLike
from .._rows import Request, Rows
from .._solvers.grid import ROUNDOFF, Unsure, column_sums, snap
from .._state import on_one_state
from ..base import Guarantee
from ..mechanisms._core_swap import should_swap, swap_offset
from ._swap import Swapping, swap_terms

_CHUNK_ROWS = 8192
# A downdated sum is rebuilt before cancellation can cost it three digits.
_MAX_SHRINKAGE = 1e3
# Downdating moves the swap's halo by a rounding error, so its reach must dwarf one.
_LEAST_ROUNDINGS_IN_REACH = 1e6


def _totals(rows: Rows, positions: np.ndarray) -> np.ndarray:
    """Sum each column's values, their sizes, and those that are not 0, with weights.

    The last column is the weights' own.
    """
    starts = range(0, len(positions), _CHUNK_ROWS)
    totals = np.zeros((len(starts), 3, rows.storage("X").shape[1] + 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for total, start in zip(totals, starts, strict=True):
            chunk = positions[start : start + _CHUNK_ROWS]
            X, weights = rows.take("X", chunk), rows.take("sample_weight", chunk)
            weights = np.ones(len(chunk)) if weights is None else weights
            if sparse.issparse(X):
                entries = X.data * weights.repeat(np.diff(X.indptr))
                terms = type(X)((entries, X.indices, X.indptr), shape=X.shape)
            else:
                terms = X * weights[:, None]
            counted, weight = np.sign(weights), weights.sum()
            total[:, :-1] = column_sums(terms), weights @ abs(X), counted @ (X != 0)
            total[:, -1] = weight, weight, counted.sum()
        return column_sums(totals)


class _Sums(NamedTuple):
    """The totals as they were built, and apart from them those of rows that left."""

    built: np.ndarray
    removed: np.ndarray
    signed: np.ndarray
    absolute: np.ndarray
    n_requests: int = 0

    @classmethod
    def of(cls, rows: Rows) -> _Sums:
        built = _totals(rows, rows.positions())
        return cls(built, np.zeros_like(built), built[0], built[1])

    def without(self, deleted: np.ndarray) -> _Sums | None:
        """Downdate, or return None if too few digits would be left."""
        removed = self.removed + deleted
        signed, absolute, n_nonzero = self.built - removed
        in_use = n_nonzero > 0
        if np.any(in_use & (absolute < self.built[1] / _MAX_SHRINKAGE)):
            return None
        signed, absolute = signed * in_use, absolute * in_use
        return _Sums(self.built, removed, signed, absolute, self.n_requests + 1)

    def rounded_mean(self, n_rows: int) -> np.ndarray:
        """Return the mean to release, or raise ``Unsure``."""
        weight, errors = self.signed[-1], None
        mean, sizes = self.signed[:-1] / weight, self.absolute[:-1] / weight
        if self.n_requests:
            worn = 2 * self.built[1] + math.sqrt(self.n_requests) * self.removed[1]
            errors = worn[:-1] * (sizes > 0) + worn[-1] * np.abs(mean)
            errors *= ROUNDOFF / weight
        return snap(mean, sizes, errors, n_rows)


class CoreSwapMean(Swapping):
    """The mean of some rows, from which rows can be deleted.

    This is the problem on which the core swap is optimal. Where ``epsilon`` is large
    against the number of columns, the estimate stays near the mean of all rows even
    if those that leave are all alike. Otherwise it is exactly the mean of the rest.

    Parameters
    ----------
    epsilon : float, default=1.0
        The bound on the log density ratio between unlearning and a fresh fit.
    data_norm : float, default=1.0
        The radius of a ball that holds the rows. It only scales the swap: rows are
        not clipped, and the guarantee holds for any.
    mechanism : {"auto", "swap", "exact"}, default="auto"
        "auto" swaps where that beats the exact mean in the worst case, which is above
        :func:`skunlearn.theory.break_even_epsilon`.
    capacity : float, default=10
        How many like-minded rows one request should absorb. The noise grows in step
        with it. A larger request is still served and certified.
    random_state : int, Generator, RandomState or None, default=None
        None draws noise from the operating system. A seed is saved with the model,
        and whoever knows it can subtract the noise.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The released mean.
    history_ : list of Certificate
        One for the fit, and one for each request.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all strings.

    See Also
    --------
    skunlearn.mechanisms.core_swap : The mechanism, for a problem of your own.

    References
    ----------
    Regehr, Kamath and Lowy (2026), arXiv 2606.01527.

    Examples
    --------
    >>> from skunlearn import CoreSwapMean
    >>> X = [[0.0], [0.0], [0.0], [1.0]]
    >>> CoreSwapMean().fit(X).unlearn(3).location_
    array([0.])
    >>> model = CoreSwapMean(epsilon=30, random_state=0).fit(X).unlearn(3)
    >>> model.location_.round(2), model.certificate_.kind
    (array([0.25]), 'pure')
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "epsilon": [Interval(Real, 0, None, closed="neither")],
        "data_norm": [Interval(Real, 0, None, closed="neither")],
        "mechanism": [StrOptions({"auto", "swap", "exact"})],
        "capacity": [Interval(Real, 0, None, closed="neither")],
        "random_state": RANDOM_STATE_CONSTRAINT,
    }

    n_features_in_: int

    def __init__(
        self,
        *,
        epsilon: float = 1.0,
        data_norm: float = 1.0,
        mechanism: str = "auto",
        capacity: float = 10,
        random_state: RandomStateLike = None,
    ) -> None:
        self.epsilon = epsilon
        self.data_norm = data_norm
        self.mechanism = mechanism
        self.capacity = capacity
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        sample_ids: Any = None,
    ) -> CoreSwapMean:
        """Estimate the mean, and keep a copy of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        sample_ids : array-like of shape (n_samples,), default=None
            Strings, integers or UUIDs, for ``unlearn(ids=...)``. Rows may share one.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_afresh(X, sample_weight=sample_weight, sample_ids=sample_ids)

    @on_one_state
    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the mean squared distance from some rows to ``location_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better.
        """
        check_is_fitted(self, "location_")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        location = self.location_
        if isinstance(X, np.ndarray):
            return -float(row_norms(X - location, squared=True).mean())
        distances = (
            row_norms(X, squared=True) - 2 * (X @ location) + location @ location
        )
        return -float(distances.mean())

    def _learn(self, X: Any, sample_weight: Any, sample_ids: Any) -> Guarantee:
        X = self._read_features(X)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        self._rows = Rows({"X": X, "sample_weight": sample_weight}, sample_ids)
        return self._release_mean(anchor=None)

    def _forget(self, request: Request) -> Guarantee:
        assert request.positions is not None
        if self._cache is not None:
            self._cache = self._cache.without(_totals(self._rows, request.positions))
        if self._cache is not None and self._rounding_would_show(self._cache):
            self._cache = None
        return self._release_mean(anchor=self.location_)

    def _rounding_would_show(self, sums: _Sums) -> bool:
        weight = sums.signed[-1]
        swaps = should_swap(self.mechanism, self.epsilon, self.n_features_in_)
        if not (swaps and weight):
            return False
        rounding = np.spacing(sums.built[1, :-1]).sum() / weight
        return bool(self._reach(weight) < _LEAST_ROUNDINGS_IN_REACH * rounding)

    def _reach(self, weight: float) -> float:
        """Return how far `capacity` more rows from the ball could move the mean."""
        return 2 * self.data_norm * self.capacity / (weight + self.capacity)

    def _relearn(self, request: Request) -> Guarantee:
        return self._release_mean(anchor=None)

    def _read_features(self, X: Any) -> Any:
        return validate_data(
            self, X, accept_sparse="csr", dtype=[np.float64, np.float32]
        )

    def _recompute(self) -> None:
        if self.certificate_.kind == "exact":
            self._release_mean(anchor=None)

    def _release_mean(self, anchor: np.ndarray | None) -> Guarantee:
        if self._cache is None:
            self._cache = _Sums.of(self._rows)
        sums, weight = self._cache.signed[:-1], self._cache.signed[-1]
        if weight == 0:
            raise ValueError("Every row's sample weight is zero, so there is no mean.")
        if not np.isfinite(self._cache.absolute).all():
            raise ValueError("The sum of the rows overflows float64. Scale them down.")

        if not should_swap(self.mechanism, self.epsilon, sums.size):
            self.location_ = self._exact_mean()
            return Guarantee(kind="exact", mechanism="exact mean")
        mean = sums / weight
        pull = np.zeros_like(mean) if anchor is None else anchor - mean
        self.location_ = mean + swap_offset(
            pull, self.epsilon, self._reach(weight), self._generator()
        )
        return swap_terms(self.epsilon)

    def _exact_mean(self) -> np.ndarray:
        with suppress(Unsure):
            return self._cache.rounded_mean(self._rows.n_retained)
        self._cache = _Sums.of(self._rows)
        return self._cache.rounded_mean(self._rows.n_retained)

    def _predictive_state(self) -> dict[str, Any]:
        return attributes(self, ("location_", "feature_names_in_"))

    def _export(self) -> CoreSwapMean:
        exported: Any = CoreSwapMean(**self.get_params() | {"random_state": None})
        vars(exported).update(attributes(self, ("n_features_in_", "feature_names_in_")))
        exported.location_ = self.location_.copy()
        return exported

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
