import pickle

import numpy as np
import pytest
from scipy import sparse, stats

from skunlearn import CoreSwapMean
from skunlearn.mechanisms import core_swap_tuning
from skunlearn.theory import break_even_epsilon


@pytest.fixture
def X():
    return np.random.default_rng(0).uniform(-0.5, 0.5, (200, 3))


@pytest.mark.parametrize("epsilon", [1, 50])
def test_sklearn_checks(sklearn_checks, epsilon):
    sklearn_checks(CoreSwapMean(epsilon=epsilon))


@pytest.mark.parametrize("container", [np.array, np.float32, sparse.csc_matrix])
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_mean_after_any_deletions(X, container, weighted):
    rng = np.random.default_rng(1)
    X = X.astype(np.float32).astype(float)
    weights = rng.uniform(0, 3, 200) if weighted else np.ones(200)
    model = CoreSwapMean().fit(
        container(X), sample_weight=weights if weighted else None
    )
    order = rng.permutation(200)
    for end in range(11, 200, 11):
        model.unlearn(order[end - 11 : end])
        expected = np.average(X[order[end:]], axis=0, weights=weights[order[end:]])
        np.testing.assert_allclose(model.location_, expected, atol=1e-13)
    assert model.certificate_.kind == "exact"
    score = -np.sum((X - expected) ** 2, axis=1).mean()
    assert model.score(container(X)) == pytest.approx(score)


@pytest.mark.parametrize("huge", ["row", "weight"])
def test_an_outlier_leaves_no_trace_in_the_sums(X, huge):
    weights = np.ones(200)
    (X[:, 0] if huge == "row" else weights)[7] = 1e15
    model = CoreSwapMean().fit(X, sample_weight=weights).unlearn(7)
    expected = np.delete(X, 7, axis=0).mean(axis=0)
    np.testing.assert_allclose(model.location_, expected, rtol=0, atol=1e-10)


def test_an_emptied_column_is_exactly_zero(X):
    X[3:, 1] = 0
    assert CoreSwapMean().fit(X).unlearn(0).unlearn(2).unlearn(1).location_[1] == 0


def test_purge_clears_the_rounding_of_deleted_rows(X):
    model = CoreSwapMean().fit(X * 3.3).unlearn(range(150)).purge()
    refit = CoreSwapMean().fit(X[150:] * 3.3)
    assert model.certificate_.matches(refit)


def test_auto_swaps_above_the_break_even(X):
    epsilon = break_even_epsilon(3)
    assert CoreSwapMean(epsilon=epsilon * 0.99).fit(X).certificate_.kind == "exact"
    certificate = CoreSwapMean(epsilon=epsilon * 1.01).fit(X).certificate_
    assert (certificate.kind, certificate.epsilon) == ("pure", epsilon * 1.01)


def test_the_swap_absorbs_its_capacity_and_no_more(X):
    X[:, 0] = -1
    X[:10, 0], X[:, 1:] = 1, 0
    reach = 2 * 10 / 200
    model = CoreSwapMean(epsilon=60, capacity=10, random_state=0).fit(X)
    np.testing.assert_allclose(model.unlearn(range(10)).location_[0], -0.9, atol=1e-4)
    X[:10, 0] = 1e6
    model.fit(X).unlearn(range(10))
    assert model.location_[0] == pytest.approx(-1 + reach, abs=1e-4)


def test_the_noise_depends_on_the_retained_rows_alone(X):
    """With the anchor at the retained mean, unlearning and fitting have one law."""
    X = np.vstack([X[:20], np.tile(X[:20].mean(axis=0), (60, 1))])
    radius = core_swap_tuning(30, 3).radius * 2 * 10 / 30
    radii = []
    for seed in range(300):
        model = CoreSwapMean(epsilon=30, random_state=seed).fit(X)
        before = model.location_
        radii.append(np.linalg.norm(model.unlearn(range(20, 80)).location_ - before))
    assert stats.kstest((np.array(radii) / radius) ** 3, "uniform").pvalue > 1e-3


def test_the_saved_model_has_no_sums_or_noise_free_mean(X):
    model = CoreSwapMean(epsilon=30).fit(X).unlearn(0)
    saved = pickle.dumps(model)
    assert not any(value.tobytes() in saved for value in model._cache.now[0, :3])
    assert model.certificate_.matches(model.export())


def test_a_request_that_leaves_no_weight_changes_nothing(X):
    model = CoreSwapMean().fit(X, sample_weight=np.arange(200) < 2)
    with pytest.raises(ValueError, match="weight is zero"):
        model.unlearn([0, 1])
    np.testing.assert_allclose(model.unlearn(0).location_, X[1])


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflows"), np.errstate(over="ignore"):
        CoreSwapMean().fit([[1e308], [1e308]])


def test_far_from_the_origin_a_release_is_one_that_a_refit_could_give():
    """Timestamps: a rounding error of their sum is wider than the halo."""
    X = 1.7e15 + np.random.default_rng(0).uniform(0, 1e9, (2000, 3))
    model = CoreSwapMean(epsilon=30, random_state=0).fit(X)
    for n_gone in range(100, 1000, 100):
        model.unlearn(range(n_gone - 100, n_gone))
        refit = CoreSwapMean(epsilon=30).fit(X[n_gone:])
        np.testing.assert_array_equal(model.location_, refit.location_)
