import math
import pickle

import numpy as np
import pytest
import sklearn
from private_data import unfair
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import skunlearn.pipeline
from skunlearn import (
    PrivateScaler,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
)
from skunlearn.accounting import epsilon_spent
from skunlearn.base import BaseUnlearner
from skunlearn.constraints import ConstraintWarning
from skunlearn.metrics import make_gap_scorer
from skunlearn.model_selection import best_within_gap, privacy_spent, smallest_epsilon

pytestmark = pytest.mark.filterwarnings(
    "ignore::skunlearn.constraints.ConstraintWarning", "ignore:There are too few rows"
)

X, y, groups = unfair(301)


def model(**params):
    return RateConstrainedDPClassifier(max_steps=3, batch_size=50, **params)


@pytest.fixture
def issued(monkeypatch):
    """Every certificate of every fit in this process."""
    certificates, fit = [], BaseUnlearner._fit_first

    def watched(self, *args, **kwargs):
        fit(self, *args, **kwargs)
        if not isinstance(self, Pipeline):
            certificates.append(self.certificate_)
        return self

    monkeypatch.setattr(BaseUnlearner, "_fit_first", watched)
    return certificates


def composed(certificates):
    return epsilon_spent([r for c in certificates for r in c.noise], 1e-5)


@pytest.mark.parametrize("has_groups", [True, False])
@pytest.mark.parametrize(
    "cv", [3, RepeatedStratifiedKFold(n_splits=2, n_repeats=2), ShuffleSplit(2)]
)
def test_the_total_is_that_of_the_fits_that_ran(cv, has_groups, issued):
    search = GridSearchCV(model(), {"epsilon": [0.5, 2]}, cv=cv)
    spent = privacy_spent(search.fit(X, y, sensitive_features=groups * has_groups))
    assert (spent.n_fits, spent.delta, spent.unit) == (len(issued), 1e-5, "row")
    assert spent.epsilon == pytest.approx(composed(issued), rel=1e-6)
    assert "validation scores are not private" in spent.not_covered[0]


@pytest.mark.slow
def test_the_total_is_the_same_in_parallel():
    totals = [
        privacy_spent(GridSearchCV(model(), {"bound": [0.1, 0.2]}, n_jobs=n).fit(X, y))
        for n in (1, 2)
    ]
    assert totals[0] == totals[1]
    assert totals[0].epsilon > 2.5


@pytest.mark.parametrize("kind", [Pipeline, skunlearn.pipeline.Pipeline])
def test_nested_pipelines_count_each_private_step(kind, issued):
    columns = make_column_transformer(
        (make_pipeline(PrivateScaler((-5, 5), epsilon=0.3)), [0, 1]),
        (OneHotEncoder(categories=[[0, 1]]), [3]),
        (PrivateScaler(), []),
        remainder=PrivateScaler((-5, 5), epsilon=0.2),
    )
    pipeline = kind([("columns", columns), ("model", model())])
    alone = privacy_spent(pipeline.fit(X, y))
    assert alone.epsilon == pytest.approx(composed(issued))
    assert (alone.n_fits, alone.not_covered) == (1, ())
    issued.clear()
    search = GridSearchCV(pipeline, {"model__epsilon": [1, 2]}, cv=2).fit(X, y)
    spent = privacy_spent(search)
    assert spent.epsilon == pytest.approx(composed(issued), rel=1e-6)
    assert len(spent.not_covered) == 1


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (model(), {"refit": False, "cv": 2}),
        (model(), {"cv": GroupKFold(2)}),
        (model(histogram_noise="laplace"), {"cv": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_fits_of_unknown_noise_add_up_in_full(estimator, options, issued):
    search = GridSearchCV(estimator, {"epsilon": [1, 2]}, **options)
    spent = privacy_spent(search.fit(X, y, groups=np.arange(301) % 7))
    assert spent.epsilon == pytest.approx(sum(c.epsilon for c in issued), abs=0.03)
    assert spent.delta == pytest.approx(1e-5 * len(issued))


def test_rewinding_is_not_private_for_the_rows_that_it_retains():
    rewinding = RewindToDeleteClassifier(max_steps=5).fit(X, y)
    assert not rewinding.certificate_.protects_retained
    assert privacy_spent(rewinding).epsilon == math.inf


@pytest.mark.filterwarnings("ignore:The total does not cover")
def test_frozen_steps_and_columns_chosen_by_value_are_named():
    frozen = FrozenEstimator(StandardScaler().fit(X))
    columns = make_column_transformer(("passthrough", lambda X: X.std(axis=0) > 0.7))
    spent = privacy_spent(make_pipeline(frozen, columns, model()).fit(X, y))
    assert "frozen StandardScaler" in spent.not_covered[0]
    assert "ColumnTransformer" in spent.not_covered[1]


@pytest.mark.parametrize("last", [Normalizer(), model(keep_data=True)])
def test_what_a_pipelines_requests_spent_counts(last, issued):
    pipeline = skunlearn.pipeline.make_pipeline(PrivateScaler((-5, 5)), last).fit(X, y)
    pipeline.unlearn([0]).unlearn([1])
    if not isinstance(last, Normalizer):
        issued[-1] = pipeline[-1].certificate_
    assert privacy_spent(pipeline).epsilon == pytest.approx(composed(issued))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_failed_candidate_is_free_and_a_changed_budget_is_refused(issued):
    search = GridSearchCV(model(), {"constraints": [None, "typo"]}, cv=2).fit(X, y)
    assert privacy_spent(search).epsilon == pytest.approx(composed(issued))
    search.estimator.set_params(epsilon=0.01)
    with pytest.raises(ValueError, match="another budget"):
        privacy_spent(search)


@pytest.mark.filterwarnings("ignore:The total does not cover")
def test_what_is_not_private_is_not_passed_over():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model(random_state=0))])
    with pytest.warns(UserWarning, match="StandardScaler"):
        spent = privacy_spent(pipeline.fit(X, y))
    assert any("StandardScaler" in text for text in spent.not_covered)
    assert any("random_state" in text for text in spent.not_covered)
    for grid in (
        {"model": [model(), LogisticRegression()]},
        {"model__epsilon": [1, np.inf]},
    ):
        search = GridSearchCV(pipeline, grid, cv=2).fit(X, y)
        assert privacy_spent(search).epsilon == math.inf


def test_retraining_after_the_search_counts():
    search = GridSearchCV(model(keep_data=True), {"epsilon": [1]}, cv=2).fit(X, y)
    before = privacy_spent(search).epsilon
    search.best_estimator_.unlearn([0])
    assert privacy_spent(search).epsilon > before + 0.1


def test_rows_and_ids_are_not_added_together():
    search = GridSearchCV(model(), {"privacy_unit": ["row", "id"]}, cv=2)
    with pytest.raises(ValueError, match="same privacy_unit"):
        privacy_spent(search.fit(X, y, sample_ids=np.arange(301)))


RESULTS = {
    "params": [{"step__epsilon": epsilon} for epsilon in (0.1, 0.3, 1, 1, 10)],
    "mean_test_accuracy": [np.nan, 0.80, 0.845, 0.846, 0.85],
    "mean_test_gap": [-0.0, -0.04, -0.02, -0.03, -0.2],
}


def test_refit_rules():
    assert best_within_gap(0.05)(RESULTS) == 3
    assert best_within_gap(0.02)(RESULTS) == 2
    assert smallest_epsilon(0.01)(RESULTS) == 3
    assert smallest_epsilon(0.0)(RESULTS) == 4
    assert smallest_epsilon(0.047)(RESULTS) == 3
    assert smallest_epsilon(0.047, max_gap=0.05)(RESULTS) == 1
    with pytest.warns(ConstraintWarning, match="No candidate"):
        assert best_within_gap(0.01)(RESULTS) == 2


@pytest.mark.parametrize(
    ("rule", "change", "message"),
    [
        (best_within_gap(0.1, gap="parity"), {}, "no score named 'parity'"),
        (best_within_gap(0.1), {"mean_test_gap": [np.nan] * 5}, "Every candidate"),
        (smallest_epsilon(), {"params": [{"bound": 0.1}] * 5}, "needs an epsilon"),
    ],
)
def test_refit_rules_fail_clearly(rule, change, message):
    with pytest.raises(ValueError, match=message):
        rule(RESULTS | change)


def test_a_whole_search_with_routed_groups():
    rows, labels, sex = unfair(4000)
    search = GridSearchCV(
        RateConstrainedDPClassifier(3.0, max_steps=80, random_state=0),
        {"bound": [0.02, 0.1, 0.4]},
        scoring={"accuracy": "accuracy", "gap": make_gap_scorer()},
        refit=best_within_gap(0.2),
        cv=2,
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(rows, labels, sensitive_features=sex)
    assert pickle.loads(pickle.dumps(search)).best_params_ == {"bound": 0.1}
