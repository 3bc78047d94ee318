import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_parts import small_module
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError

from skunlearn import RateConstrainedDPClassifier
from skunlearn.constraints import ConstraintWarning, FalseNegativeRate

quiet = pytest.mark.filterwarnings("ignore::skunlearn.constraints.ConstraintWarning")


def with_known_chances(intercepts, n_rows=20_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    chances = softmax(1.2 * X[:, : len(intercepts)] + intercepts, axis=1)
    y = (rng.random((n_rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return X, y, chances


def fit(X, y, **params):
    params = {"constraints": None, "random_state": 0} | params
    return RateConstrainedDPClassifier(**params).fit(X, y, sample_ids=range(len(y)))


def excess_loss(chances, predicted):
    return np.mean(np.sum(chances * np.log(chances / predicted), axis=1))


@pytest.mark.parametrize("intercepts", [[0, -1], [0, 0, 0]], ids=["two", "three"])
@pytest.mark.parametrize(
    "params",
    [{}, {"epsilon": math.inf}, {"hidden_layer_sizes": (8,)}, {"privacy_unit": "id"}],
    ids=str,
)
def test_probabilities_are_near_the_true_ones(intercepts, params):
    X, y, chances = with_known_chances(intercepts)
    model = fit(X, y, **params)
    predicted = model.predict_proba(X)
    raw = softmax(np.log(predicted) * model.temperature_, axis=1)
    assert excess_loss(chances, predicted) < 0.02 < excess_loss(chances, raw)
    assert excess_loss(chances, model.predict_risk(X)) < 0.02
    assert_array_equal(predicted.argmax(axis=1), model.predict(X))
    assert_allclose(model.export().predict_proba(X), predicted, atol=1e-12)


@pytest.mark.parametrize("intercepts", [[0, -3], [0, -2.5, 0]], ids=["two", "three"])
def test_risks_stay_true_where_a_cap_has_moved_the_decision(intercepts):
    X, y, chances = with_known_chances(intercepts)
    model = fit(X, y, constraints=FalseNegativeRate(0.15, pos_label=1))
    predicted, risks = model.predict_proba(X), model.predict_risk(X)
    assert_array_equal(predicted.argmax(axis=1), model.predict(X))
    assert excess_loss(chances, risks) < 0.05 < 0.1 < excess_loss(chances, predicted)
    assert risks[:, 1].mean() == pytest.approx(np.mean(y == 1), abs=0.03)
    assert_allclose(risks.sum(axis=1), 1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_risk(X), risks)


@quiet
@pytest.mark.parametrize("intercepts", [[0, 0], [0, 0, 0]], ids=["two", "three"])
def test_few_rows_give_no_false_certainty(intercepts):
    X, y, chances = with_known_chances(intercepts, n_rows=500)
    even = np.full_like(chances, 1 / len(intercepts))
    models = [fit(X, y, random_state=seed, max_steps=60) for seed in range(10)]
    losses = [excess_loss(chances, model.predict_proba(X)) for model in models]
    assert np.mean(losses) < 0.7 * excess_loss(chances, even)


@quiet
def test_a_module_and_its_export_use_the_temperature():
    torch = pytest.importorskip("torch")
    X, y, _ = with_known_chances([0, 0], n_rows=2000)
    model = fit(X, y, module=small_module, max_steps=20)
    raw = model.to_module()(torch.tensor(X, dtype=torch.float32)).detach().numpy()
    assert abs(math.log(model.temperature_)) > 0.1
    expected = expit(raw[:, 0] / model.temperature_)
    assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-4)
    exported = model.export()
    assert_array_equal(exported.predict_proba(X), model.predict_proba(X))
    assert model.certificate_.matches(exported)
    exported.temperature_ = 1.0
    assert not model.certificate_.matches(exported)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_saved_before_calibration_says_why_it_has_no_risks():
    path = Path(__file__).parents[1] / "saved" / "1" / "private.pkl"
    model, _ = pickle.loads(path.read_bytes())
    with pytest.raises(NotFittedError, match="did not calibrate"):
        model.predict_risk(np.zeros((1, 3)))


def test_a_constant_model_warns_without_constraints():
    X, y, _ = with_known_chances([0, -1], n_rows=5000)
    with pytest.warns(ConstraintWarning, match="constant.*FalseNegativeRate"):
        model = fit(X[:, 2:], y * (X[:, 0] > 0))
    assert not model.predict(X[:, 2:]).any()
