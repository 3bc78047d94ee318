"""The checks of additions and corrections, on one planted fault at a time."""

from dataclasses import replace

import numpy as np
import pytest
from broken_unlearners import DoesNothing, KeepsRows
from sklearn.base import RegressorMixin
from sklearn.linear_model import Ridge

from skunlearn import RetrainUnlearner
from skunlearn.audit import check_unlearner
from skunlearn.audit._changes import check_correct, check_partial_fit
from skunlearn.base import BaseUnlearner, Guarantee, Outcome


class Honest(RegressorMixin, BaseUnlearner):
    """A stranger's estimator, from public names alone."""

    def learn(self, rows):
        self.coef_ = np.linalg.lstsq(rows.retained("X"), rows.retained("y"), 1e-9)[0]
        return Outcome(Guarantee(kind="exact", mechanism="least squares"))

    def predict(self, X):
        return X @ self.coef_


class ServesItself(Honest):
    def served(self):
        return self


class IgnoresArrivals(Honest):
    def update(self, rows, change, cache):
        if len(change.added):
            return Outcome(Guarantee(kind="exact", mechanism="least squares"))


class LogsArrivals(Honest):
    def update(self, rows, change, cache):
        if len(change.added):
            self.log_ = rows.take("X", change.added)


class StartsANewHistory(Honest):
    def partial_fit(self, X, y, *, sample_ids, request_id=None):
        super().partial_fit(X, y, sample_ids=sample_ids, request_id=request_id)
        self.history_ = self.history_[-1:]
        return self


class CountsNoArrivals(Honest):
    def partial_fit(self, X, y, *, sample_ids, request_id=None):
        super().partial_fit(X, y, sample_ids=sample_ids, request_id=request_id)
        self.history_ = [*self.history_[:-1], replace(self.certificate_, n_added=0)]
        return self


class MakesUpIds(Honest):
    def partial_fit(self, X, y, *, sample_ids, request_id=None):
        ids = [str(id_) for id_ in sample_ids]
        return super().partial_fit(X, y, sample_ids=ids, request_id=request_id)


class OnlyAdds(Honest):
    def correct(self, X, y, *, sample_ids, request_id=None):
        if None in list(sample_ids) or not self.holds(sample_ids).all():
            raise ValueError("Unknown ids.")
        return self.partial_fit(X, y, sample_ids=sample_ids, request_id=request_id)


class DeletesBeforeItChecks(Honest):
    def correct(self, X, y, *, sample_ids, request_id=None):
        self.unlearn(ids=sample_ids)
        return self.partial_fit(X, y, sample_ids=sample_ids, request_id=request_id)


@pytest.mark.parametrize(
    "broken, check, message",
    [
        (IgnoresArrivals(), check_partial_fit, "claims exactness"),
        (IgnoresArrivals(), check_correct, "claims exactness"),
        (DoesNothing(Ridge()), check_correct, "claims exactness"),
        (LogsArrivals(), check_partial_fit, r"still saved.*model\.log_"),
        (KeepsRows(Ridge()), check_correct, r"old values.*model\.log_"),
        (StartsANewHistory(), check_partial_fit, "history_ must go on"),
        (CountsNoArrivals(), check_partial_fit, r"counts are wrong: \(0, 0, 78\)"),
        (MakesUpIds(), check_partial_fit, "ValueError for a missing id"),
        (OnlyAdds(), check_correct, r"counts are wrong: \(0, 3, 83\)"),
        (DeletesBeforeItChecks(), check_correct, "too few columns changed the model"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_fault_fails_its_check(broken, check, message):
    with pytest.raises(AssertionError, match=message):
        check(broken)


def test_check_unlearner_runs_both():
    names = r"fails 2 of.*\n- check_partial_fit: .*\n- check_correct: "
    with pytest.raises(AssertionError, match=names):
        check_unlearner(IgnoresArrivals())


class Incremental(RetrainUnlearner):
    """Has these methods in another sense."""

    def partial_fit(self, X, y, sample_ids=None):
        self.estimator_.fit(X, y)
        return self

    def correct(self, prediction):
        return prediction + 1


class Rescales(RetrainUnlearner):
    """Knows nothing of the methods that it inherits, which skip its rescaling."""

    def fit(self, X, y, sample_ids=None):
        return super().fit(X, 2 * y, sample_ids=sample_ids)


@pytest.mark.parametrize(
    "sound",
    [Honest(), ServesItself(), Incremental(Ridge()), Rescales(Ridge())],
    ids=lambda value: type(value).__name__,
)
def test_a_sound_stranger_passes(sound):
    check_unlearner(sound)
