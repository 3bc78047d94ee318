"""A private model retrains for every change, and reports the total of all releases."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from private_data import unfair
from scipy.optimize import brentq
from scipy.stats import norm

from skunlearn import PrivateScaler, RateConstrainedDPClassifier
from skunlearn._solvers.sgd import noise

pytestmark = pytest.mark.filterwarnings(
    "ignore::skunlearn.constraints.ConstraintWarning"
)

X, y, groups = unfair(400)
IDS = np.arange(400) // 2


def rows(part, ids=None):
    ids = IDS[part] if ids is None else ids
    return {"X": X[part], "y": y[part], "sensitive_features": groups[part]} | {
        "sample_ids": ids
    }


def fit(**params):
    params = {"max_steps": 10, "keep_data": True, "random_state": 0} | params
    return RateConstrainedDPClassifier(**params).fit(**rows(slice(300)))


def change_thrice(model):
    model.partial_fit(**rows(slice(300, 400)))
    model = pickle.loads(pickle.dumps(model))
    return model.correct(**rows(slice(3), [7, 7, 7])).unlearn(ids=9)


@pytest.fixture
def draws(monkeypatch):
    """Record each draw's scale, and a number that tells its generator's state."""
    seen, add = [], noise.add_gaussian

    def spy(values, scale, rng):
        seen.append((scale, copy.deepcopy(rng).random()))
        return add(values, scale, rng)

    monkeypatch.setattr(noise, "add_gaussian", spy)
    return seen


@pytest.mark.parametrize("unit", ["row", "id"])
def test_dp_accounting_confirms_each_total(unit):
    dp = pytest.importorskip("dp_accounting")
    model = change_thrice(fit(privacy_unit=unit))
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    sizes = [300, 400, 401, 399] if unit == "row" else [150, 200, 200, 199]
    for certificate, size in zip(model.history_, sizes, strict=True):
        # A fit on so many units, apart from the model, says what this release ran.
        alone = RateConstrainedDPClassifier(max_steps=10).fit(*unfair(size))
        for record in alone.certificate_.noise:
            gaussian = dp.GaussianDpEvent(record.multiplier)
            event = dp.PoissonSampledDpEvent(record.sampling_rate, gaussian)
            accountant.compose(event, record.count)
        assert certificate.epsilon == pytest.approx(accountant.get_epsilon(1e-5), 0.015)
    assert model.certificate_.epsilon > 2


def test_the_total_is_that_of_the_noise_which_was_drawn(draws):
    """Without subsampling, all the draws together are one Gaussian mechanism."""
    params = {"batch_size": 1000, "clip_norm": 1.0, "learning_rate": 0.1}
    model = change_thrice(fit(constraints=None, **params))
    assert len(draws) == 4 * (10 + 2)  # the steps, the census and the scores
    shift = math.sqrt(sum(scale**-2 for scale, _ in draws))

    def excess(epsilon):
        upper, lower = norm.cdf(np.array([1, -1]) * shift / 2 - epsilon / shift)
        return upper - math.exp(epsilon) * lower - 1e-5

    exact = brentq(excess, 0, 10)
    assert exact <= model.certificate_.epsilon <= 1.01 * exact


def test_no_release_repeats_seeded_noise(draws):
    change_thrice(fit())
    assert len({state for _, state in draws}) == len(draws) > 80


def test_a_change_does_not_start_from_the_old_weights():
    model, other = fit(), fit()
    other.weights_ = other.weights_ + 1
    other.clip_norm_, other.learning_rate_ = 9.0, 9.0
    for each in (model, other):
        each.correct(**rows(slice(3), [7, 7, 7]))
    assert_array_equal(model.weights_, other.weights_)


def test_a_new_class_and_a_new_group_can_arrive():
    model = fit().partial_fit(X[:1], [5], sensitive_features=[9], sample_ids=[900])
    assert (model.classes_[-1], model.groups_[-1]) == (5, 9)
    model.correct(**rows(slice(1), [900]))
    assert (model.classes_.tolist(), model.groups_) == ([0, 1], fit().groups_)


def test_a_batch_without_its_groups_changes_nothing():
    model = fit()
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="sensitive_features"):
        model.partial_fit(X[:2], y[:2], sample_ids=[0, 0])
    assert pickle.dumps(model) == before


def test_a_correction_that_makes_delta_too_large_warns():
    model = fit(delta=1e-3, constraints=None)
    many = np.arange(4000) % 400
    with pytest.warns(UserWarning, match="delta"):
        model.correct(**rows(many, [0] * 4000))


def test_a_model_without_rows_cannot_add_or_correct():
    fitted = fit(keep_data=False).set_params(keep_data=True)
    for model in (RateConstrainedDPClassifier(), fitted, PrivateScaler()):
        assert not hasattr(model, "partial_fit")
        assert not hasattr(model, "correct")
    with pytest.raises(ValueError, match="keeps no ids"):
        fitted.holds([0])
