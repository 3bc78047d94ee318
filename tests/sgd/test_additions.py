"""Rows that arrive, or are corrected, make rewinding and descending start over."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification

from skunlearn._solvers.sgd import noise
from skunlearn.sgd import (
    DescentToDeleteClassifier,
    DescentToDeleteRegressor,
    RewindToDeleteClassifier,
    RewindToDeleteRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(too few|swamps it)")

X, y = make_classification(600, 5, random_state=0)
IDS = np.arange(600) // 2
SHORT = {"max_steps": 20, "batch_size": 50, "random_state": 0}
OUTPUT = {"certify": "output", "alpha": 0.3, "capacity": 3, **SHORT}
ESTIMATORS = [
    RewindToDeleteClassifier(**SHORT),
    RewindToDeleteClassifier(**SHORT, privacy_unit="id", hidden_layer_sizes=3),
    RewindToDeleteClassifier(**OUTPUT),
    RewindToDeleteRegressor(**SHORT),
    RewindToDeleteRegressor(**SHORT, certify=None),
    RewindToDeleteRegressor(**OUTPUT),
    DescentToDeleteClassifier(alpha=0.3, descent_steps=10, **SHORT),
    DescentToDeleteClassifier(hidden_layer_sizes=3, **SHORT),
    DescentToDeleteRegressor(alpha=0.3, descent_steps=10, **SHORT),
]
every_mode = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def fit(estimator, X=X, y=y, n=400):
    return clone(estimator).fit(X[:n], y[:n], sample_ids=IDS[:n])


def saved_state(model):
    state = copy.deepcopy(model.__getstate__())
    for entry in state["record"]["history"]:
        del entry["created"]
    return state


@every_mode
def test_a_correction_leaves_nothing_of_the_old_values(estimator):
    other_X, other_y = X.copy(), y.copy()
    other_X[:2], other_y[:2] = 7.0, 1 - y[:2]
    models = fit(estimator), fit(estimator, other_X, other_y)
    assert not np.array_equal(models[0].weights_, models[1].weights_)
    for model in models:
        model.correct(X[-3:], y[-3:], sample_ids=[0, 0, 0])
    np.testing.assert_equal(*map(saved_state, models))
    certificate = models[0].certificate_
    assert (certificate.n_removed, certificate.n_added) == (2, 3)
    assert certificate.matches(models[0].export())


@every_mode
def test_an_addition_keeps_nothing_of_the_old_checkpoint(estimator):
    """Deleted rows that shaped it differently no longer show at all."""
    other_X = np.r_[np.full((2, 5), 7.0), X[2:]]
    models = [fit(estimator, rows).unlearn(ids=0) for rows in (X, other_X)]
    assert not np.array_equal(models[0].weights_, models[1].weights_)
    for model in models:
        model.partial_fit(X[400:], y[400:], sample_ids=IDS[400:])
    np.testing.assert_equal(*map(saved_state, models))


@every_mode
def test_the_terms_after_a_change_are_those_of_a_fit(estimator):
    labels = np.r_[y[:590], [2] * 10]  # a new class changes a linear model's constants
    model = pickle.loads(pickle.dumps(fit(estimator).unlearn(ids=range(50))))
    model.partial_fit(X[400:], labels[400:], sample_ids=IDS[400:])
    for first in (100, 101):
        refit = clone(estimator).fit(X[first:], labels[first:], sample_ids=IDS[first:])
        for name in ("kind", "epsilon", "delta", "noise", "assumptions", "n_retained"):
            assert getattr(model.certificate_, name) == getattr(
                refit.certificate_, name
            )
        assert model.noise_scale_ == refit.noise_scale_
        assert model.weights_.shape == refit.weights_.shape
        model.correct(X[101:102], labels[101:102], sample_ids=[50])
    assert not is_classifier(model) or model.classes_.tolist() == [0, 1, 2]


def test_dp_accounting_confirms_the_noise_that_runs_after_a_correction(monkeypatch):
    dp = pytest.importorskip("dp_accounting")
    ids = np.minimum(np.arange(600), 200)
    model = RewindToDeleteClassifier(**SHORT).fit(X, y, sample_ids=ids)
    scales, add = [], noise.add_gaussian
    monkeypatch.setattr(
        noise, "add_gaussian", lambda v, s, rng: scales.append(s) or add(v, s, rng)
    )
    # With fewer rows each is sampled more often, so the old noise would be too little.
    model.correct(X[:1], y[:1], sample_ids=[200])
    assert len(scales) == 19
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    step = dp.PoissonSampledDpEvent(50 / 201, dp.GaussianDpEvent(min(scales)))
    assert 0.97 <= accountant.compose(step, 19).get_epsilon(1e-5) <= 1
    assert model.certificate_.noise[0].sampling_rate == 50 / 201


@pytest.mark.parametrize("method", ["partial_fit", "correct"])
def test_a_change_gives_the_whole_capacity_back_and_no_more(method):
    model = fit(RewindToDeleteClassifier(**OUTPUT)).unlearn([0, 1])
    getattr(model, method)(X[-9:], y[-9:], sample_ids=[100] * 9)
    renewed = []
    for row in range(2, 7):
        checkpoint = model._checkpoint
        renewed.append(model.unlearn(row)._checkpoint is not checkpoint)
    assert renewed == [False, False, False, True, False]


@pytest.mark.parametrize("place", [0, 2, 3, 6])
def test_a_seeded_model_draws_new_noise_when_it_starts_over(place, monkeypatch):
    firsts, add = [], noise.add_gaussian

    def spy(values, scale, rng):
        firsts.append(copy.deepcopy(rng).random())
        return add(values, scale, rng)

    monkeypatch.setattr(noise, "add_gaussian", spy)
    model = fit(ESTIMATORS[place]).partial_fit(X[-2:], y[-2:], sample_ids=[0, 0])
    pickle.loads(pickle.dumps(model)).correct(X[:2], y[:2], sample_ids=[1, 1])
    assert len(set(firsts)) == len(firsts) >= 3
