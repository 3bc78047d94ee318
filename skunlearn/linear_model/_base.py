"""What the ridge and logistic estimators share: their rows, weights and release."""

from __future__ import annotations

import copy
import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .._compat import Interval, StrOptions, _check_sample_weight
from .._digest import LINEAR, attributes
from .._random import RANDOM_STATE_CONSTRAINT
from .._rows import Request, Rows
from .._rows._packed import packed_sums
from .._solvers.grid import Unsure
from .._solvers.linear.design import MAX_DENSE_PARAMETERS, Design, Reading
from .._solvers.linear.frame import Optimum, Rescaling
from .._state import shallow_copy
from ..base import BaseUnlearner, Guarantee
from ..mechanisms._core_swap import swap_offset
from ._swap import swap_terms

POSITIVE = [Interval(Real, 0, None, closed="neither")]
COMMON_CONSTRAINTS = {
    "epsilon": POSITIVE,
    "fit_intercept": ["boolean"],
    "random_state": RANDOM_STATE_CONSTRAINT,
}
SWAP_CONSTRAINTS = {
    "mechanism": [StrOptions({"auto", "swap", "exact"})],
    "capacity": POSITIVE,
}


class LinearUnlearner(BaseUnlearner):
    """A linear model whose solver sees its rows only through sums."""

    epsilon: float
    fit_intercept: bool
    coef_: np.ndarray
    intercept_: Any
    n_features_in_: int
    _rescaling: Rescaling | None = None

    def _update(self, leaving: np.ndarray | None) -> Guarantee:
        """Solve and release. ``leaving`` is None for a fit."""
        raise NotImplementedError

    def _forget(
        self, request: Request, rescaling: Rescaling | None = None
    ) -> Guarantee:
        if rescaling is not None:
            self._rescaling = rescaling
        return self._update(request.positions)

    def _relearn(self, request: Request) -> Guarantee:
        self.coef_ = None  # type: ignore[assignment]
        return self._forget(request)

    def _read_features(self, X: Any) -> Any:
        return self._validate_rows(X, "no_validation")

    def _replace_features(self, X: Any) -> None:
        super()._replace_features(X)
        self._rescaling = None

    def _follows_rescaling(self, centred: bool) -> bool:
        """Tell whether a scaler's move only changes the penalty, in a full metric."""
        n_logits = len(getattr(self, "classes_", (0, 1))) - 1
        n_weights = n_logits * (self.n_features_in_ + 1)
        has_intercept = self._fit_params["fit_intercept"]
        return n_weights <= MAX_DENSE_PARAMETERS and (has_intercept or not centred)

    def _as_saved(self) -> LinearUnlearner:
        if not self._is_step:
            return self
        # Features from an old scaler reveal its mean. The pipeline makes them again.
        saved = shallow_copy(self)
        saved._rows = self._rows.dropping("X")
        vars(saved).pop("_rescaling", None)
        return saved

    def _recompute(self) -> None:
        if self.certificate_.kind == "exact":
            self._update(None)

    def _validate_rows(self, X: Any, y: Any, **checks: Any) -> Any:
        return validate_data(
            self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], **checks
        )

    def _keep_rows(self, X: Any, y: Any, sample_weight: Any, sample_ids: Any) -> None:
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        self._rows = Rows({"X": X, "y": y, "sample_weight": sample_weight}, sample_ids)

    def _design(self, **reading: Any) -> Design:
        return Design(self._rows.sums(), Reading(bool(self.fit_intercept), **reading))

    def _packed_design(self, **reading: Any) -> Design:
        """Return a design whose sums are rounded as if no other row had been there."""
        intercept = bool(self.fit_intercept)
        return Design(packed_sums(self._rows), Reading(intercept, **reading))

    def _check_features_are_fresh(self) -> None:
        """Ask the pipeline for new features if their scaler saw a deleted row."""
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

    def _released_weights(self) -> np.ndarray | None:
        """Return the last release as weights on the stored columns, if it has those."""
        if self.coef_ is None:
            return None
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
    ) -> tuple[np.ndarray, Guarantee]:
        """Release by the core swap, or exactly where it has no metric or no reach.

        The certificate is the same either way. It outlives later deletions, and must
        not tell what the rows were like before them.
        """
        guarantee = swap_terms(self.epsilon)
        if optimum.metric is None or not 0 < reach < math.inf:
            return optimum.release(), guarantee
        pull = np.zeros_like(optimum.weights)
        if anchor is not None:
            pull = optimum.whitened_offset(anchor)
        offset = swap_offset(pull, self.epsilon, reach, self._generator())
        return optimum.release(offset), guarantee

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=["csr", "csc", "coo"], reset=False)
        return X @ self.coef_.T + self.intercept_

    def _predictive_state(self) -> dict[str, Any]:
        return attributes(self, LINEAR)

    def _export(self) -> Any:
        return self._with_weights(self._template())

    def _with_weights(self, stock: Any) -> Any:
        vars(stock).update(copy.deepcopy(attributes(self, (*LINEAR, "n_features_in_"))))
        return stock

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
