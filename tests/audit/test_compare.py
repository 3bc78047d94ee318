import joblib
import numpy as np
import pytest
from broken_unlearners import DoesNothing
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

from skunlearn import CoreSwapRidge, RetrainUnlearner, ShardedUnlearner, pipeline
from skunlearn.audit import compare_to_retrain, empirical_epsilon, membership_inference
from skunlearn.audit._observe import weights_of
from skunlearn.sgd import RewindToDeleteClassifier

X, y = make_classification(400, 6, flip_y=0.4, random_state=0)
X, y, TEST = X[:300], y[:300], {"X_test": X[300:], "y_test": y[300:]}
GONE = np.arange(100)


def test_figures_equal_those_worked_out_directly():
    result = compare_to_retrain(DoesNothing(Ridge()), X, y, GONE, n_repeats=2, **TEST)
    full, refit = Ridge().fit(X, y), Ridge().fit(X[100:], y[100:])
    shift = np.append(full.coef_ - refit.coef_, full.intercept_ - refit.intercept_)
    change = full.predict(TEST["X_test"]) - refit.predict(TEST["X_test"])
    np.testing.assert_allclose(result.weight_distance, [np.linalg.norm(shift)] * 2)
    np.testing.assert_allclose(result.weight_spread, 0)
    np.testing.assert_allclose(result.disagreement["test"], np.sqrt(np.mean(change**2)))
    np.testing.assert_allclose(result.scores["deleted"], full.score(X[:100], y[:100]))
    expected = refit.score(X[100:], y[100:])
    np.testing.assert_allclose(result.retrained_scores["retained"], expected)
    assert f"{np.linalg.norm(shift):.4g}" in str(result)


@pytest.mark.parametrize(
    "wrap, sound", [(RetrainUnlearner, True), (DoesNothing, False)]
)
def test_a_random_model_is_read_against_the_spread_of_retraining(wrap, sound):
    tree = ExtraTreeClassifier(random_state=0)  # each run must get a seed of its own
    result = compare_to_retrain(wrap(tree), X, y, GONE, random_state=0)
    assert result.weight_distance is None
    assert result.disagreement_spread["deleted"].min() > 0.2
    gap = (result.scores["deleted"] - result.retrained_scores["deleted"]).mean()
    assert (abs(gap) < 2 * result.score_spread["deleted"].mean()) == sound


@pytest.mark.parametrize("around", [clone, make_pipeline, pipeline.make_pipeline])
def test_shards_keep_their_rows_in_the_retrain(around):
    model = around(ShardedUnlearner(Ridge(), 3))
    result = compare_to_retrain(model, X, y, GONE, n_repeats=1)
    assert result.disagreement["retained"] == 0


def test_a_model_in_service_can_be_audited_and_is_not_changed():
    weights = {"sample_weight": np.linspace(0.1, 3, 300)}
    model = RetrainUnlearner(Ridge()).fit(X, y, **weights).unlearn(GONE)
    options = {"prefit": True, "params": weights, "n_repeats": 1}
    assert compare_to_retrain(model, X, y, GONE, **options).weight_distance == 0
    assert compare_to_retrain(model, X, y, GONE + 1, **options).weight_distance > 1e-4
    assert len(model.history_) == 2


@pytest.mark.filterwarnings("ignore::skunlearn.PartialUnlearningWarning")
def test_a_scaler_outside_the_unlearner_is_exposed():
    outside = make_pipeline(StandardScaler(), RetrainUnlearner(Ridge()))
    inside = RetrainUnlearner(make_pipeline(StandardScaler(), Ridge()))
    assert compare_to_retrain(outside, X, y, GONE, n_repeats=1).weight_distance > 1e-3
    assert compare_to_retrain(inside, X, y, GONE, n_repeats=1).weight_distance == 0


def test_an_undefined_score_on_the_deleted_rows_is_nan():
    model = RetrainUnlearner(LogisticRegression())
    result = compare_to_retrain(model, X, y, 0, scoring="neg_log_loss", n_repeats=1)
    assert np.isnan(result.scores["deleted"])
    assert result.scores["retained"] < 0


def test_a_model_that_keeps_no_rows_is_brought_them():
    model, params = CoreSwapRidge(keep_data=False), {"sample_weight": y + 1.0}
    result = compare_to_retrain(model, X, y, GONE, params=params, n_repeats=1)
    assert result.weight_distance < 1e-10


@pytest.mark.parametrize(
    "backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)]
)
def test_parallel_runs_agree_with_serial_ones_and_show_progress(capsys, backend):
    def run(**options):
        model = RetrainUnlearner(ExtraTreeClassifier())
        return str(compare_to_retrain(model, X, y, GONE, random_state=0, **options))

    serial = run()
    assert not capsys.readouterr().err
    with joblib.parallel_backend(backend):
        assert run(n_jobs=2, verbose=True) == serial
    progress = capsys.readouterr().err
    assert "2/15 runs" in progress
    assert progress.endswith("15/15 runs\n")


@pytest.mark.parametrize("audit", [compare_to_retrain, membership_inference])
@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_matrix, np.ndarray.tolist]
)
def test_overlapping_sets_are_refused(audit, container):
    mixed = np.vstack([TEST["X_test"][:90], X[:10]])
    test = {"X_test": container(mixed), "y_test": TEST["y_test"]}
    with pytest.raises(ValueError, match=r"overlaps X: 10 of its 100 rows.*\[90, 91"):
        audit(RetrainUnlearner(Ridge()), container(X), y, GONE, **test)


def test_data_that_repeats_itself_is_no_overlap():
    test = {"X_test": TEST["X_test"] > 0, "y_test": TEST["y_test"]}
    result = compare_to_retrain(RetrainUnlearner(Ridge()), X > 0, y, GONE, **test)
    assert "test" in result.scores


@pytest.mark.parametrize(
    "audit, extra",
    [(compare_to_retrain, {}), (membership_inference, TEST), (empirical_epsilon, {})],
)
def test_bad_input(audit, extra):
    for model in (Ridge(), make_pipeline(StandardScaler(), Ridge())):
        with pytest.raises(TypeError, match="has no unlearn method"):
            audit(model, X, y, GONE, **extra)
    bad = [([], "at least one"), (range(300), "leave at least one"), ([300], "range")]
    for idx, message in bad:
        with pytest.raises(ValueError, match=message):
            audit(RetrainUnlearner(Ridge()), X, y, idx, **extra)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        audit(RetrainUnlearner(Ridge()), X, y[1:], GONE, **extra)


def test_each_weight_counts_once():
    model = RewindToDeleteClassifier(certify=None, max_steps=2).fit(X, y)
    np.testing.assert_array_equal(weights_of(model), model.weights_)
    assert weights_of(SVC().fit(X, y)) is None  # its intercept alone would mislead
