import numpy as np
import pytest
from broken_unlearners import DoesNothing
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from skunlearn import CoreSwapMean, RetrainUnlearner, ShardedUnlearner
from skunlearn.audit import AttackResult, membership_inference
from skunlearn.base import Guarantee, Outcome

X, y = make_classification(900, 6, flip_y=0.7, random_state=0)
X, y, TEST = X[:600], y[:600], {"X_test": X[600:], "y_test": y[600:]}


def audit(estimator):
    return membership_inference(estimator, X, y, range(300), random_state=0, **TEST)


@pytest.mark.parametrize(
    "memoriser",
    [KNeighborsClassifier(weights="distance"), SVC(gamma=20), DecisionTreeRegressor()],
    ids=repr,
)
def test_doing_nothing_is_exposed_and_ours_pass(memoriser):
    broken = audit(DoesNothing(memoriser))
    assert broken.exposed
    assert "attack tells unlearning from retraining" in str(broken)
    for sound in (RetrainUnlearner(memoriser), ShardedUnlearner(memoriser, 2)):
        result = audit(sound)
        assert not result.exposed
        assert result.loss["original"].interval[0] > 0.5
        low, high = result.loss["unlearned"].interval
        assert low < 0.5 < high


def test_a_model_pushed_to_fail_on_the_deleted_rows_is_exposed():
    class Relabels(RetrainUnlearner):
        def update(self, rows, change, cache):
            wrong = np.where(np.isin(np.arange(len(y)), rows.positions()), y, 1 - y)
            self.estimator_ = DecisionTreeRegressor().fit(X, wrong)
            return Outcome(Guarantee(kind="exact", mechanism="retraining"))

    result = audit(Relabels(DecisionTreeRegressor()))
    assert result.exposed
    assert result.loss["unlearned"].auc < 0.4


def test_before_and_after_beats_even_exact_retraining():
    result = audit(RetrainUnlearner(SVC(gamma=20)))
    assert result.before_after["retrained"].interval[0] > 0.8
    assert result.before_after["unlearned"].auc == result.before_after["retrained"].auc


def test_a_mean_is_attacked_by_distance():
    X = np.random.default_rng(0).normal(size=(150, 4000))
    result = membership_inference(
        CoreSwapMean(), X[:100], None, range(50), X_test=X[100:]
    )
    assert result.loss["original"].auc > 0.65
    assert not result.exposed


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_the_interval_covers_the_true_auc(shift):
    rng, truth = np.random.default_rng(0), stats.norm.cdf(shift / np.sqrt(2))
    intervals = np.array(
        [
            AttackResult.from_scores(
                rng.normal(shift, 1, 20), rng.normal(size=200)
            ).interval
            for _ in range(150)
        ]
    )
    assert np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) >= 0.95
    assert np.ptp(intervals, axis=1).max() < 0.45


def test_missing_targets_are_refused():
    with pytest.raises(ValueError, match="y_test is needed"):
        membership_inference(RetrainUnlearner(Ridge()), X, y, 0, X_test=TEST["X_test"])
