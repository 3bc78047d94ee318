"""What the ridge and logistic estimators share: their rows, weights and release."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .._compat import ZERO_WEIGHTS_ALLOWED, _check_sample_weight
from .._digest import LINEAR
from .._parameters import POSITIVE
from .._random import RANDOM_STATE_CONSTRAINT
from .._rows import RowStore
from .._solvers.grid import Unsure
from .._solvers.linear.coordinates import Optimum, Rescaling
from .._solvers.linear.design import MAX_DENSE_PARAMETERS, Design, Reading
from .._solvers.statistics import Moves
from ..base import BaseUnlearner, Change, Outcome
from ..base._protocol import Layout, Tags
from ..mechanisms._core_swap import swap_offset

COMMON_CONSTRAINTS = {
    "epsilon": [POSITIVE],
    "fit_intercept": ["boolean"],
    "random_state": RANDOM_STATE_CONSTRAINT,
}


def checked_weights(sample_weight: Any, X: Any, reset: bool) -> np.ndarray | None:
    """Check some rows' weights. Those that join or leave a model may all be zero."""
    if sample_weight is None:
        return None
    checks = {} if reset else ZERO_WEIGHTS_ALLOWED
    return _check_sample_weight(
        sample_weight, X, dtype=np.float64, ensure_non_negative=True, **checks
    )


class LinearUnlearner(BaseUnlearner):
    """A linear model whose solver sees its rows only through sums."""

    epsilon: float
    fit_intercept: bool
    coef_: np.ndarray
    intercept_: Any
    n_features_in_: int
    # While it solves: how the features have moved from those that are stored.
    _rescaling: Rescaling | None = None

    def _solve(self, rows: RowStore, change: Change | None, cache: Any) -> Outcome:
        """Solve and release. Raise ``Unsure`` if rescaled features will not do."""
        raise NotImplementedError

    def _stock(self) -> Any:
        """Return scikit-learn's estimator for the same objective, unfitted."""
        raise NotImplementedError

    def learn(self, rows: RowStore) -> Outcome:
        self._rescaling = None
        return self._solve(rows, None, None)

    def update(self, rows: RowStore, change: Change, cache: Any) -> Outcome | None:
        self._rescaling = change.rescaling
        if cache is not None and not rows.can_read_removed():
            cache = None  # so the solver starts from the retained rows
        try:
            return self._solve(rows, change, cache)
        except Unsure:
            return None

    def served(self) -> Any:
        return self._with_weights(self._stock())

    def __unlearning_tags__(self) -> Tags:
        tags, own = super().__unlearning_tags__(), vars(self)
        # A scaler's move only changes the penalty, but that needs a full metric.
        n_logits = len(own.get("classes_", (0, 1))) - 1
        if n_logits * (own.get("n_features_in_", 0) + 1) > MAX_DENSE_PARAMETERS:
            return tags
        return tags._replace(
            follows="scale and shift" if self.fit_intercept else "scale"
        )

    def _layout(self) -> Layout:
        return Layout(summed=("X",) * (self.n_features_in_ <= MAX_DENSE_PARAMETERS))

    def _validate_rows(self, X: Any, y: Any, **checks: Any) -> Any:
        return validate_data(
            self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], **checks
        )

    def _design(self, rows: RowStore, packed: bool = False, **reading: Any) -> Design:
        return Design(rows.reader(packed), Reading(bool(self.fit_intercept), **reading))

    @staticmethod
    def _moves(design: Design, change: Change | None, cache: Any) -> Moves | None:
        """Read the rows of a change, if there is a cache for them to update."""
        return None if cache is None else Moves.of(design.reader.take, change)

    def _need_fresh_features(self) -> None:
        """Ask the pipeline for new features if their scaler saw other rows."""
        if self._rescaling is not None:
            raise Unsure

    def _penalty(self, strength: float) -> np.ndarray:
        """Return the penalty on the weight of each stored column."""
        first = int(self.fit_intercept)
        penalty = np.full(self.n_features_in_ + first, float(strength))
        penalty[:first] = 0
        if self._rescaling is not None:
            penalty[first:] /= self._rescaling.scale**2
        return penalty

    def _released_weights(self) -> np.ndarray:
        """Return the last release, as weights on the stored columns."""
        coef, intercept = np.atleast_2d(self.coef_), self.intercept_
        if self._rescaling is not None:
            intercept = intercept + coef @ self._rescaling.shift
            coef = coef * self._rescaling.scale
        if not self.fit_intercept:
            return coef
        return np.column_stack([np.broadcast_to(intercept, len(coef)), coef])

    def _set_weights(self, weights: np.ndarray) -> None:
        """Release weights that were found for the stored columns."""
        self._publish(weights, self._rescaling)

    def _publish(self, weights: np.ndarray, rescaling: Rescaling | None) -> None:
        if not np.isfinite(weights).all():
            raise ValueError("The weights overflow float64. Rescale the data.")
        coef = weights[:, int(self.fit_intercept) :].copy()
        intercept = weights[:, 0].copy() if self.fit_intercept else np.zeros(len(coef))
        if rescaling is not None:
            coef /= rescaling.scale
            intercept -= coef @ rescaling.shift
        self.coef_, self.intercept_ = coef, intercept

    def _swapped(
        self, optimum: Optimum, anchor: np.ndarray | None, reach: float
    ) -> np.ndarray:
        """Release by the core swap, or exactly where it has no metric or no reach.

        The certificate is the same either way. It outlives later deletions, and must
        not tell what the rows were like before them.
        """
        if optimum.metric is None or not 0 < reach < math.inf:
            return optimum.release()
        pull = np.zeros_like(optimum.weights)
        if anchor is not None:
            pull = optimum.whitened_offset(anchor)
        return optimum.release(swap_offset(pull, self.epsilon, reach, self.generator()))

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=["csr", "csc", "coo"], reset=False)
        return X @ self.coef_.T + self.intercept_

    def _with_weights(self, other: Any) -> Any:
        own = vars(self)
        vars(other).update({k: own[k] for k in (*LINEAR, "n_features_in_") if k in own})
        return other

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
