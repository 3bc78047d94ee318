"""Rewinding from a private checkpoint: the accounting, the noise, and the tail."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification, make_regression

from skunlearn._solvers.sgd import noise
from skunlearn._solvers.sgd.batches import PoissonSampler
from skunlearn.sgd import RewindToDeleteClassifier, RewindToDeleteRegressor

X, y = make_classification(2000, 6, random_state=0)
_, target = make_regression(2000, 6, random_state=0)
CASES = [(RewindToDeleteClassifier, y), (RewindToDeleteRegressor, target)]


@pytest.fixture
def draws(monkeypatch):
    """Record what went into each noise draw, its stated scale, and what was added."""
    seen, add = [], noise.add_gaussian

    def spy(values, scale, rng):
        noisy = add(values, scale, rng)
        seen.append((values.copy(), scale, noisy - values))
        return noisy

    monkeypatch.setattr(noise, "add_gaussian", spy)
    return seen


@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_dp_accounting_confirms_epsilon(estimator, y):
    dp = pytest.importorskip("dp_accounting")
    certificate = estimator(max_steps=200).fit(X, y).unlearn([0]).certificate_
    accountant = dp.pld.PLDAccountant(value_discretization_interval=5e-4)
    for record in certificate.noise:
        gaussian = dp.GaussianDpEvent(record.multiplier)
        event = dp.PoissonSampledDpEvent(record.sampling_rate, gaussian)
        accountant.compose(event, record.count)
    assert 0.97 <= accountant.get_epsilon(certificate.delta) <= certificate.epsilon == 1
    assert (certificate.kind, certificate.unit) == ("private", "row")
    assert (certificate.covers, certificate.protects_retained) == ("estimator", False)
    assert certificate.for_group(10) > 10


@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_the_noise_and_the_batches_are_those_on_record(
    estimator, y, draws, monkeypatch
):
    sizes, draw = [], PoissonSampler.draw

    def spy(self, rng):
        sizes.append(len((batch := draw(self, rng)).rows))
        return batch

    monkeypatch.setattr(PoissonSampler, "draw", spy)
    model = estimator(hidden_layer_sizes=8, max_steps=200, clip_norm=3, random_state=0)
    *histograms, steps = model.fit(X, y).unlearn([0]).certificate_.noise
    scales = np.array([scale for _, scale, _ in draws])
    assert_array_equal(scales[-steps.count :], 3 * steps.multiplier)
    # Gaussian mechanisms compose exactly: their inverse variances add up.
    allowed = sum(h.count / h.multiplier**2 for h in histograms)
    assert np.sum(scales[: -steps.count] ** -2) == pytest.approx(allowed, rel=1e-12)
    added = np.concatenate([added / scale for _, scale, added in draws])
    assert added.std() == pytest.approx(1, abs=0.02)
    assert len(sizes) == steps.count == 190
    assert np.mean(sizes) == pytest.approx(2000 * steps.sampling_rate, rel=0.02)
    assert np.std(sizes) == pytest.approx(np.sqrt(512 * (1 - 0.256)), rel=0.2)


@pytest.mark.filterwarnings("ignore:There are too few")
@pytest.mark.parametrize("unit", ["row", "id"])
@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_a_hostile_unit_moves_each_noisy_sum_by_at_most_one(
    estimator, y, unit, monkeypatch
):
    def sums(X, y, ids):
        seen = []

        def fixed(values, scale, rng):
            # Both runs release the same, so each step starts from the same weights.
            seen.append(values.copy())
            return np.cos(np.arange(len(values)))

        monkeypatch.setattr(noise, "add_gaussian", fixed)
        model = estimator(hidden_layer_sizes=4, max_steps=6, rewind=1, random_state=0)
        model.set_params(privacy_unit=unit, alpha=0).fit(X, y, sample_ids=ids)
        return seen

    m = 5 if unit == "id" else 1
    X_with, y_with = np.vstack([X[:50], np.full((m, 6), 1e3)]), np.r_[y[:50], [1] * m]
    ids = np.r_[np.arange(50) // 2, [99] * m]
    pairs = zip(sums(X_with, y_with, ids), sums(X[:50], y[:50], ids[:50]), strict=True)
    assert 0.9 < max(np.linalg.norm(a - b) for a, b in pairs) <= 1 + 1e-6


@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_a_request_sees_deleted_rows_only_through_the_checkpoint(estimator, y):
    """With one checkpoint, other deleted rows give the very same saved estimator."""
    deleted = np.arange(0, 2000, 10)
    other_X, other_y = X.copy(), y.copy()
    other_X[deleted], other_y[deleted] = 7.0, 1
    model = estimator(hidden_layer_sizes=4, max_steps=60, random_state=0).fit(X, y)
    other = copy.deepcopy(model).fit(other_X, other_y)
    assert not np.array_equal(model.weights_, other.weights_)
    for name in {"_checkpoint", "target_center_", "target_scale_"} & set(vars(model)):
        setattr(other, name, getattr(model, name))
    states = [m.unlearn(deleted).__getstate__() for m in (model, other)]
    for state in states:
        for entry in state["record"]["history"]:
            del entry["created"]
    np.testing.assert_equal(*states)


def test_the_checkpoint_is_a_function_of_the_noisy_sums(monkeypatch):
    monkeypatch.setattr(noise, "add_gaussian", lambda v, s, rng: rng.random(v.shape))
    fits = [
        RewindToDeleteRegressor(hidden_layer_sizes=4, max_steps=40, random_state=0)
        for _ in range(2)
    ]
    with pytest.warns(UserWarning, match="too few rows"):
        fits[0].fit(X, target), fits[1].fit(3 * X[::-1], target + 1e3)
    assert_array_equal(*(fit._checkpoint["weights"] for fit in fits))
    assert fits[0].target_center_ == fits[1].target_center_


def test_the_pickle_has_no_seed_generator_or_optimiser():
    model = RewindToDeleteClassifier(hidden_layer_sizes=4, max_steps=40).fit(X, y)
    saved = pickle.dumps(model.unlearn([5]))
    for word in (b"Generator", b"PCG64", b"SeedSequence", b"Adam", b"_solvers"):
        assert word not in saved
    state = model.__getstate__()
    assert state["record"]["seed"] is None

    def arrays(value):
        if isinstance(value, dict):
            return [array for item in value.values() for array in arrays(item)]
        return [value] if isinstance(value, np.ndarray) else []

    like_weights = [a for a in arrays(state) if a.shape == model.weights_.shape]
    assert len(like_weights) == 2  # the checkpoint and the release


def test_whole_ids_are_rewound_and_part_of_one_is_retrained(draws):
    model = RewindToDeleteClassifier(privacy_unit="id", max_steps=40, batch_size=50)
    model.fit(X, y, sample_ids=np.arange(2000) // 4)
    assert model.certificate_.unit == "id"
    assert model.certificate_.noise[0].sampling_rate == 50 / 500
    model.unlearn(ids=[0, 1]).unlearn([8, 9, 10, 11])
    assert len(draws) == 38
    model.unlearn([12, 16, 17, 18, 19])
    assert len(draws) == 76
    model.unlearn([13, 14, 15])
    assert len(draws) == 76
    assert model.certificate_.noise == model.history_[0].noise
    assert any("took whole ids" in text for text in model.certificate_.assumptions)


def test_a_declared_range_spends_nothing_on_the_scale():
    model = RewindToDeleteRegressor(target_range=(-1e3, 3e3), max_steps=20)
    assert len(model.fit(X, target).certificate_.noise) == 1
    assert (model.target_center_, model.target_scale_) == (1e3, 2e3)
