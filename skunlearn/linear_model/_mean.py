"""The mean of a set of rows, released exactly or through the core swap."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data

from .._parameters import POSITIVE
from .._random import RANDOM_STATE_CONSTRAINT, RandomStateLike
from .._rows import RowStore
from .._solvers.grid import ROUNDOFF, Unsure, column_sums, snap
from .._solvers.statistics import Moves, Running
from .._state import on_one_state
from ..base import Change, Guarantee, Outcome
from ..mechanisms._core_swap import swap_offset
from ._base import checked_weights
from ._swap import SWAP_CONSTRAINTS, Swapping

_CHUNK_ROWS = 8192
# A downdated sum is rebuilt before cancellation can cost it three digits.
_MAX_SHRINKAGE = 1e3
# Downdating moves the swap's halo by a rounding error, so its reach must dwarf one.
_LEAST_ROUNDINGS_IN_REACH = 1e6


def _totals(rows: RowStore, n_features: int, positions: np.ndarray) -> np.ndarray:
    """Sum each column's values, their sizes, and those that are not 0, with weights.

    The last column is the weights' own.
    """
    starts = range(0, len(positions), _CHUNK_ROWS)
    totals = np.zeros((len(starts), 3, n_features + 1))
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
        **SWAP_CONSTRAINTS,
        "data_norm": [POSITIVE],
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

    def fit(  # type: ignore[override]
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
        return super().fit(X, sample_weight=sample_weight, sample_ids=sample_ids)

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

    def read_rows(
        self, X: Any, y: Any, *, reset: bool, sample_weight: Any = None
    ) -> dict[str, Any]:
        floats = [np.float64, np.float32]
        X = validate_data(self, X, accept_sparse="csr", dtype=floats, reset=reset)
        return {"X": X, "sample_weight": checked_weights(sample_weight, X, reset)}

    def learn(self, rows: RowStore) -> Outcome:
        return self._release(rows, self._summed(rows), anchor=None)

    def update(self, rows: RowStore, change: Change, cache: Any) -> Outcome:
        anchor = None if len(change.added) else self.location_
        if cache is not None:
            with np.errstate(over="ignore", invalid="ignore"), suppress(Unsure):
                sums = cache.changed(
                    Moves.of(partial(_totals, rows, self.n_features_in_), change)
                )
                return self._release(rows, sums, anchor)
        return self._release(rows, self._summed(rows), anchor)

    def _summed(self, rows: RowStore) -> Running[np.ndarray]:
        return Running(_totals(rows, self.n_features_in_, rows.positions()))

    def _release(
        self, rows: RowStore, sums: Running[np.ndarray], anchor: Any
    ) -> Outcome:
        """Release the mean, or raise ``Unsure`` if the changes' rounding could show."""
        in_use, gross = sums.now[2] > 0, sums.gross[1]
        signed, absolute = sums.now[:2] * in_use
        if sums.n_changes and not np.all(
            ~in_use | (absolute >= gross / _MAX_SHRINKAGE)
        ):
            raise Unsure
        if not np.isfinite(absolute).all():
            raise ValueError("The sum of the rows overflows float64. Scale them down.")
        if (weight := signed[-1]) == 0:
            raise ValueError("Every row's sample weight is zero, so there is no mean.")
        mean, sizes = signed[:-1] / weight, absolute[:-1] / weight
        if not self._swaps(mean.size):
            errors = None
            if sums.n_changes:
                worn = 2 * gross + sums.wear(lambda totals: totals[1])
                errors = worn[:-1] * (sizes > 0) + worn[-1] * np.abs(mean)
                errors *= ROUNDOFF / weight
            self.location_ = snap(mean, sizes, errors, rows.n_retained)
            return Outcome(Guarantee(kind="exact", mechanism="exact mean"), sums)
        # How far `capacity` more rows from the ball could move the mean.
        reach = 2 * self.data_norm * self.capacity / (weight + self.capacity)
        rounding = np.spacing(gross[:-1]).sum() / weight
        if sums.n_changes and reach < _LEAST_ROUNDINGS_IN_REACH * rounding:
            raise Unsure
        pull = np.zeros_like(mean) if anchor is None else anchor - mean
        self.location_ = mean + swap_offset(pull, self.epsilon, reach, self.generator())
        return Outcome(self._swap_terms(), sums)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
