"""What the two logistic estimators share: labels, class weights and predictions."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.multiclass import check_classification_targets

from .._compat import CallbackSupportMixin, StrOptions, _fit_context, progress
from .._rows import encode_labels, narrow
from .._rows._dask import is_dask
from .._rows._remote import RemoteRows
from .._rows._sums import Chunk
from .._solvers.linear.attempts import solve_logistic
from .._solvers.linear.design import MAX_DENSE_PARAMETERS
from .._solvers.linear.logistic import Goal, Problem, Solution, loss_for
from .._solvers.linear.twofold import Twofold, sum_groups
from .._state import on_one_state
from ..base import Guarantee
from ._base import COMMON_CONSTRAINTS, POSITIVE, LinearUnlearner
from ._dask import DaskSupport, lazy_on_dask

LOGISTIC_CONSTRAINTS = {
    "C": POSITIVE,
    "class_weight": [dict, StrOptions({"balanced"}), None],
    **COMMON_CONSTRAINTS,
}


class _Cache(NamedTuple):
    counts: np.ndarray
    reading: dict[str, Any]
    solver: Any


def _count(n_labels: int, chunk: Chunk) -> np.ndarray:
    """Count each label's rows of positive weight."""
    return np.bincount(chunk.y[chunk.weight > 0], minlength=n_labels)


def _weigh(n_labels: int, chunk: Chunk) -> Twofold:
    """Total each label's weights, to a last digit that does not depend on chunks."""
    if (chunk.weight == np.rint(chunk.weight)).all():
        return Twofold.of(np.bincount(chunk.y, chunk.weight, minlength=n_labels))
    return sum_groups(Twofold.of(chunk.weight), chunk.y, n_labels)


class LogisticUnlearner(
    DaskSupport, ClassifierMixin, CallbackSupportMixin, LinearUnlearner
):
    """Logistic regression, up to the release of its weights.

    Rows hold codes into ``_labels``. ``classes_`` is those labels that some row of
    positive weight holds.
    """

    C: float
    class_weight: Any
    classes_: np.ndarray
    _labels: np.ndarray

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_ids: Any = None
    ) -> Any:
        """Fit the model, and keep a copy of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features. A Dask array or frame is referred to, and not copied.
        y : array-like of shape (n_samples,)
            The labels.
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

    @on_one_state
    @lazy_on_dask
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of the second.
        """
        logits = self._outputs(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    @on_one_state
    @lazy_on_dask
    def predict(self, X: Any) -> np.ndarray:
        """Predict the labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,)
            The most likely class of each row.
        """
        best = self._class_logits(X).argmax(axis=1)
        return self.classes_[best]

    @on_one_state
    @lazy_on_dask
    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return softmax(self._class_logits(X), axis=1)

    @on_one_state
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Estimate the logarithm of each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return log_softmax(self._class_logits(X), axis=1)

    def _class_logits(self, X: Any) -> np.ndarray:
        logits = self._outputs(X)
        return np.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)))

    def _learn(self, X: Any, y: Any, sample_weight: Any, sample_ids: Any) -> Guarantee:
        if is_dask(X):
            self._rows = self._refer_to(X, y, sample_weight, sample_ids)
            self._labels = self._rows.labels
        else:
            X, y = self._validate_rows(X, y)
            check_classification_targets(y)
            self._labels, codes = encode_labels(y)
            self._keep_rows(X, codes, sample_weight, sample_ids)
        self._check_class_weight()
        return self._update(None)

    def _check_class_weight(self) -> None:
        if not isinstance(self.class_weight, dict):
            return
        weights = np.array(list(self.class_weight.values()), dtype=np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("class_weight must hold finite weights of at least 0.")
        # As in scikit-learn: a key may be absent from y, but not if it looks mistyped.
        labels, keys = set(self._labels.tolist()), set(self.class_weight)
        if (missing := labels - keys) and keys - labels:
            raise ValueError(f"The classes {sorted(missing)} are not in class_weight.")

    def _drop_vanished_labels(self) -> None:
        if isinstance(self._rows, RemoteRows):
            self._labels = self._rows.drop_vanished_labels()
            return
        held = np.bincount(self._rows.retained("y"), minlength=len(self._labels)) > 0
        if not held.all():
            self._rows = self._rows.with_codes_closed("y", held)
            self._labels = narrow(self._labels[held])

    def _weigh_classes(self) -> _Cache:
        """Set ``classes_`` and each label's weight, from the retained rows."""
        sums, n_labels = self._rows.sums(), len(self._labels)
        counts = sums.reduce(partial(_count, n_labels), operator.add)
        weights = np.ones(n_labels)
        if self.class_weight == "balanced":
            totals = sums.reduce(partial(_weigh, n_labels), operator.add).high
            weights[counts > 0] = totals.sum() / (counts > 0).sum() / totals[counts > 0]
        elif self.class_weight is not None:
            weights[:] = [self.class_weight.get(k, 1) for k in self._labels.tolist()]
        is_class = (counts > 0) & (weights > 0)
        if is_class.sum() < 2:
            raise ValueError(
                "Logistic regression needs at least 2 classes, but the retained rows "
                f"whose weight is not zero hold {is_class.sum()} class: "
                f"{self._labels[is_class].tolist()}. It cannot be fitted on one class."
            )
        self.classes_ = narrow(self._labels[is_class])
        reading = {}
        if self.class_weight is not None:
            reading["label_weights"] = weights
        if not is_class.all():
            reading["label_classes"] = (is_class.cumsum() - 1).clip(min=0)
        return _Cache(counts, reading, None)

    def _follow_classes(
        self, leaving: np.ndarray | None
    ) -> tuple[_Cache, Chunk | None]:
        """Update the classes. Return what is kept of the cache, and the rows to go."""
        if leaving is not None:
            if self._cache is not None and self.class_weight != "balanced":
                chunk = self._rows.sums().take(leaving)
                counts = self._cache.counts - _count(len(self._labels), chunk)
                if counts.all():
                    return _Cache(counts, *self._cache[1:]), chunk
            self._drop_vanished_labels()
        return self._weigh_classes(), None

    def _solve(
        self, goal: Goal, leaving: np.ndarray | None, warm: bool
    ) -> tuple[Solution, np.ndarray | None]:
        """Solve for the retained rows, from the last solution if ``warm``.

        Also return the last released weights in the solver's basis, if the classes
        are the same.
        """
        n_classes = None if leaving is None else len(self.classes_)
        (counts, reading, cache), chunk = self._follow_classes(leaving)
        loss = loss_for(len(self.classes_))
        released = self._released_weights() if n_classes == len(self.classes_) else None
        if released is not None:
            released = loss.from_classes(released)
        problem = Problem(self._design(**reading), loss, self._penalty(1 / self.C))
        is_wide = loss.n_logits * len(problem.penalty) > MAX_DENSE_PARAMETERS
        with progress(self, "fit" if leaving is None else "unlearn", None) as step_done:
            start = released if warm else None
            solution = solve_logistic(
                problem,
                goal,
                start,
                cache,
                chunk,
                step_done,
                is_wide=is_wide,
                has_exact_rows=self._rescaling is None,
            )
        self._cache = _Cache(counts, reading, solution.cache if warm else None)
        return solution, released

    def _set_weights(self, weights: np.ndarray) -> None:
        super()._set_weights(loss_for(len(self.classes_)).to_classes(weights))

    def _template(self) -> LogisticRegression:
        stock = LogisticRegression(C=self.C, fit_intercept=self.fit_intercept)
        return stock.set_params(class_weight=self.class_weight)
