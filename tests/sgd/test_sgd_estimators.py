import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge

from skunlearn._rows import Batch, Request, open_rows
from skunlearn._solvers.sgd.batches import uniform_batches
from skunlearn.sgd import (
    DescentToDeleteClassifier,
    DescentToDeleteRegressor,
    RewindToDeleteClassifier,
    RewindToDeleteRegressor,
)

X, y = make_classification(
    1500, 6, n_informative=4, n_classes=3, n_clusters_per_class=1, random_state=0
)
target = X @ np.arange(6) / 20
OUTPUT = {"certify": "output", "alpha": 0.3, "max_steps": 400, "rewind": 300}
SMOOTH = {"hidden_layer_sizes": 3, "activation": "tanh", "smoothness": 2.0}
KINDS = {
    RewindToDeleteClassifier(max_steps=60): "private",
    RewindToDeleteClassifier(max_steps=60, hidden_layer_sizes=(8, 4)): "private",
    RewindToDeleteClassifier(max_steps=60, certify=None, solver="sgd"): "none",
    RewindToDeleteClassifier(**OUTPUT): "approximate",
    RewindToDeleteRegressor(max_steps=60, hidden_layer_sizes=8): "private",
    RewindToDeleteRegressor(max_steps=60, certify=None): "none",
    RewindToDeleteRegressor(**OUTPUT, data_norm=2): "approximate",
    DescentToDeleteClassifier(alpha=0.3): "approximate",
    DescentToDeleteClassifier(max_steps=60, hidden_layer_sizes=8): "none",
    DescentToDeleteRegressor(alpha=0.3): "approximate",
    DescentToDeleteRegressor(max_steps=60, hidden_layer_sizes=8): "none",
}
every_mode = pytest.mark.parametrize("estimator", KINDS, ids=repr)


def fitted(estimator, X=X, **params):
    model = clone(estimator).set_params(**params)
    return model.fit(X, y if is_classifier(model) else target)


@pytest.mark.filterwarnings("ignore:.*(too few rows|are clipped|swamps it)")
@pytest.mark.parametrize(
    "estimator",
    [
        RewindToDeleteClassifier(max_steps=40, rewind=30, batch_size=32),
        RewindToDeleteRegressor(max_steps=40, rewind=30, batch_size=32),
        DescentToDeleteClassifier(alpha=0.1, data_norm=2, batch_size=32),
        DescentToDeleteRegressor(
            max_steps=80, batch_size=32, hidden_layer_sizes=8, activation="tanh"
        ),
        *(
            pytest.param(estimator, marks=pytest.mark.slow)
            for estimator in (
                RewindToDeleteClassifier(),
                RewindToDeleteClassifier(certify="output", alpha=0.1, rewind=0.5),
                DescentToDeleteRegressor(alpha=0.1),
            )
        ),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator, sklearn_checks):
    sklearn_checks(estimator)


@every_mode
def test_a_request_is_certified_saved_and_exported(estimator):
    model = fitted(estimator)
    before = model.weights_
    model.unlearn([3, 17])
    saved = pickle.dumps(model)
    assert X[4].tobytes() in saved
    assert X[3].tobytes() not in saved
    assert before.tobytes() not in saved
    model = pickle.loads(saved).unlearn(4)
    certificate, plain = model.certificate_, model.export()
    assert (certificate.kind, certificate.n_retained) == (KINDS[estimator], 1497)
    assert certificate.epsilon == (np.inf if certificate.kind == "none" else 1)
    assert type(plain).__module__.startswith("sklearn.")
    assert certificate.matches(model)
    assert certificate.matches(plain)
    assert not certificate.matches(fitted(estimator))
    method = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(getattr(plain, method)(X), getattr(model, method)(X), atol=1e-12)


@every_mode
def test_sparse_rows_and_a_reload_give_the_same_seeded_model(estimator):
    dense = fitted(estimator, random_state=0).unlearn([1])
    other = fitted(estimator, sparse.csr_array(X), random_state=0)
    other = pickle.loads(pickle.dumps(other)).unlearn([1])
    assert_allclose(other.weights_, dense.weights_, atol=1e-7)
    assert dense.certificate_.seeded
    assert dense.certificate_.covers == "weights"


def test_skops_saves_a_model_that_can_still_unlearn():
    io = pytest.importorskip("skops.io")
    model = fitted(RewindToDeleteClassifier(max_steps=20), random_state=0)
    loaded = io.loads(
        io.dumps(model), trusted=["skunlearn.sgd._rewind.RewindToDeleteClassifier"]
    )
    assert_array_equal(loaded.unlearn(0).weights_, model.unlearn(0).weights_)


@pytest.mark.parametrize(
    "estimator", [DescentToDeleteClassifier, RewindToDeleteClassifier]
)
def test_certified_weights_come_near_scikit_learns_refit(estimator):
    params = {"certify": "output", "capacity": 700, "rewind": 0.5}
    params = params if estimator is RewindToDeleteClassifier else {}
    rows, labels = X / 4, (y == 0).astype(int)
    poisoned = np.r_[np.ones(700, int), labels[700:]]
    model = estimator(alpha=0.05, data_norm=3, learning_rate=0.1, random_state=0)
    model.set_params(**params).fit(rows, poisoned)
    refit = LogisticRegression(C=1 / (0.05 * 800), fit_intercept=False)
    refit.fit(np.column_stack([rows, np.ones(1500)])[700:], labels[700:])
    assert np.abs(model.weights_ - refit.coef_[0]).max() > 0.5
    assert_allclose(model.unlearn(range(700)).weights_, refit.coef_[0], atol=0.04)


@pytest.mark.parametrize(
    "estimator",
    [
        RewindToDeleteRegressor(max_steps=400),
        RewindToDeleteRegressor(max_steps=400, certify=None),
        DescentToDeleteRegressor(alpha=0.03, data_norm=3, target_range=(4e5, 16e5)),
    ],
    ids=repr,
)
def test_a_regressor_matches_ridge_on_dollars(estimator):
    X, y = make_regression(3000, 4, noise=30, random_state=0)
    y = 1e6 + 1e5 * y / y.std()
    model = estimator.set_params(random_state=0).fit(X, y).unlearn(range(30))
    assert model.score(X, y) > Ridge().fit(X, y).score(X, y) - 0.02
    assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))


@pytest.mark.parametrize(
    "estimator",
    [DescentToDeleteClassifier(alpha=0.3), RewindToDeleteClassifier(**OUTPUT)],
    ids=repr,
)
def test_each_release_has_the_noise_that_it_states(estimator):
    wide = np.hstack([X, np.zeros((1500, 1000))])
    model = fitted(estimator, sparse.csr_array(wide), random_state=0, radius=1e3)
    first = model.coef_[:, 6:].ravel()
    second = model.unlearn([0]).coef_[:, 6:].ravel()
    assert first.std() == pytest.approx(model.noise_scale_, rel=0.05)
    assert second.std() == pytest.approx(model.noise_scale_, rel=0.05)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_output_noise_is_that_of_a_fit_on_the_retained_rows():
    model = RewindToDeleteClassifier(**OUTPUT)
    refit = clone(model).fit(X[7:], y[7:])
    assert model.fit(X, y).noise_scale_ < refit.noise_scale_
    assert model.unlearn(range(7)).noise_scale_ == refit.noise_scale_
    assert model.certificate_.covers == "weights"


def test_output_rewinding_starts_over_past_its_capacity():
    model = fitted(RewindToDeleteClassifier(**OUTPUT, capacity=3))
    renewed = []
    for row in range(9):
        checkpoint = model._checkpoint
        renewed.append(model.unlearn(row)._checkpoint is not checkpoint)
    assert np.flatnonzero(renewed).tolist() == [3, 7]


@pytest.mark.parametrize("estimator", [e for e in KINDS if is_classifier(e)], ids=repr)
def test_an_inferred_class_vanishes_and_a_declared_one_stays(estimator):
    labels = np.array(["a", "a-long-secret", "c"])[y]
    model = clone(estimator).fit(X, labels).unlearn(y == 1)
    assert model.classes_.tolist() == ["a", "c"]
    assert model.classes_.dtype == "U1"
    assert model.score(X[y != 1], labels[y != 1]) > 0.75
    weights = model.weights_
    with pytest.raises(ValueError, match="only one class"):
        model.unlearn(y == 0)
    assert model.weights_ is weights

    declared = clone(estimator).set_params(classes=["c", "z", "a", "a-long-secret"])
    assert declared.fit(X, labels).unlearn(y != 2).predict_proba(X).shape == (1500, 4)
    assert not any("labels" in text for text in declared.certificate_.assumptions)


def test_a_network_certified_by_its_output_lists_what_was_declared():
    model = RewindToDeleteClassifier(certify="output", max_steps=20, **SMOOTH)
    with pytest.warns(UserWarning, match="swamps it"):
        model.fit(X, y)
    assert "clipped to 1, is 2-Lipschitz" in model.certificate_.assumptions[1]


def test_targets_are_clipped_to_the_declared_range():
    model = DescentToDeleteRegressor(alpha=0.3, target_range=(-1, 1), random_state=0)
    with pytest.warns(UserWarning, match=r"outside \(-1, 1\)"):
        wild = clone(model).fit(X, 1e6 * np.sign(target))
    assert_array_equal(wild.coef_, model.fit(X, np.sign(target)).coef_)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RewindToDeleteClassifier(rewind=2000), "more than max_steps"),
        (RewindToDeleteClassifier(rewind=1.0), "none to train privately"),
        (RewindToDeleteClassifier(epsilon=np.nan), "epsilon"),
        (RewindToDeleteClassifier(epsilon=np.inf), "epsilon"),
        (RewindToDeleteClassifier(privacy_unit="id"), "needs sample_ids"),
        (RewindToDeleteClassifier(classes=[0, 1]), r"not in `classes`: 2\."),
        (RewindToDeleteClassifier(hidden_layer_sizes=(0,)), "positive integers"),
        (RewindToDeleteClassifier(device="cuda"), "needs module="),
        (RewindToDeleteClassifier(**OUTPUT, learning_rate=1), "only stable below"),
        (RewindToDeleteClassifier(**OUTPUT, hidden_layer_sizes=3), "Declare it"),
        (
            RewindToDeleteClassifier(**OUTPUT, hidden_layer_sizes=3, smoothness=1),
            "relu has no finite smoothness",
        ),
        (RewindToDeleteClassifier(certify="output", **SMOOTH), "grows exponentially"),
        (RewindToDeleteRegressor(**OUTPUT, radius=None), "no bounded gradient"),
        (RewindToDeleteRegressor(target_range=(1, 1)), "low < high"),
        (RewindToDeleteRegressor(solver="sgd", learning_rate=9), "diverged"),
        (DescentToDeleteClassifier(alpha=0), "strongly convex"),
        (DescentToDeleteClassifier(radius=None), "bounded domain"),
        (DescentToDeleteClassifier(alpha=1e-9), "forgets so little"),
        (DescentToDeleteClassifier(max_steps=100), r"need \d+ steps of descent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_setting_gives_an_error_and_no_certificate(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)
    assert not hasattr(estimator, "certificate_")
    assert not hasattr(estimator, "weights_")


def test_a_request_that_diverges_changes_nothing(monkeypatch):
    model = fitted(RewindToDeleteClassifier(max_steps=20))
    saved = pickle.dumps(model)
    monkeypatch.setattr(type(model), "_errors", lambda self, z, y: z * np.nan)
    with pytest.raises(ValueError, match="diverged"):
        model.unlearn([0])
    assert pickle.dumps(model) == saved


def test_parameters_set_after_fit_change_neither_predictions_nor_requests():
    model = fitted(RewindToDeleteClassifier(max_steps=20, hidden_layer_sizes=4))
    model.set_params(epsilon=0.01, hidden_layer_sizes=(), activation="tanh")
    assert model.certificate_.matches(model)
    assert model.unlearn([0]).certificate_.epsilon == 1
    assert model.certificate_.matches(model)


def test_callbacks_see_progress_and_cannot_cut_a_run_short():
    pytest.importorskip("sklearn.callback")
    tasks = []

    class Impatient:
        def setup(self, estimator, context):
            pass

        def teardown(self, estimator, context):
            pass

        def on_fit_task_begin(self, estimator, context):
            pass

        def on_fit_task_end(self, estimator, context):
            tasks.append(context.task_name)
            return True

    model = RewindToDeleteClassifier(max_steps=200, random_state=0)
    watched = clone(model).set_callbacks(Impatient()).fit(X, y).unlearn([0])
    assert tasks == ["step"] * 100 + ["fit"] + ["step"] * 10 + ["unlearn"]
    assert_array_equal(watched.weights_, model.fit(X, y).unlearn([0]).weights_)


@pytest.mark.parametrize("n_deleted", [100, 195])
def test_batches_are_uniform_on_the_retained_rows(n_deleted):
    rows = open_rows(Batch.of({"X": X[:200]}, None), "rows")
    rows = rows.staged(Request(np.arange(n_deleted)))
    draws = uniform_batches(rows, 50, np.random.default_rng(0))
    counts = np.bincount(np.concatenate([next(draws) for _ in range(100)]))
    assert counts[:n_deleted].sum() == 0
    assert counts.sum() == 5000
    assert stats.chisquare(counts[n_deleted:]).pvalue > 0.01
