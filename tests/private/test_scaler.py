import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from skunlearn import PrivateScaler

rng = np.random.default_rng(0)
N = 30_000
X = np.column_stack(
    [
        rng.normal(40, 12, N),
        rng.normal(2010, 6, N),
        rng.normal(-3e-4, 1e-4, N),
        rng.lognormal(10, 0.7, N),
        rng.random(N) < 0.1,
        (rng.random(N) < 0.1) * rng.uniform(0, 1e4, N),
    ]
)


@pytest.mark.filterwarnings("ignore:There are too few")
@pytest.mark.parametrize("with_mean", [True, False])
def test_scikit_learn_checks(with_mean, sklearn_checks):
    sklearn_checks(PrivateScaler((-10, 10), with_mean=with_mean))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_it_standardises_from_very_loose_bounds(seed):
    scaled = PrivateScaler(epsilon=0.5, random_state=seed).fit_transform(X)
    assert np.abs(scaled.mean(axis=0)).max() < 0.1
    assert_allclose(scaled.std(axis=0), 1, atol=0.25)


def test_without_noise_it_is_a_standard_scaler():
    rows = np.column_stack([X, np.zeros(N), np.full(N, 7.3)])
    ours, stock = PrivateScaler(epsilon=math.inf).fit(rows), StandardScaler().fit(rows)
    assert_allclose(ours.transform(rows), stock.transform(rows), atol=1e-5)
    assert ours.certificate_.kind == "none"


def test_an_outlier_is_not_stored():
    rows = X.copy()
    rows[0] = 1e300
    clean, spoilt = (PrivateScaler(random_state=0).fit(data) for data in (X, rows))
    assert_allclose(spoilt.scale_, clean.scale_, rtol=0.02)


@pytest.mark.filterwarnings("ignore:There are too few")
def test_a_rare_value_is_not_blown_up():
    flag = np.zeros((5000, 1))
    flag[:3] = 1
    for seed in range(10):
        scaled = PrivateScaler((0, 1), random_state=seed).fit_transform(flag)
        assert 1 < scaled.max() < 1 / flag.std() * 1.5


def test_too_few_rows_warn():
    with pytest.warns(UserWarning, match="too few rows.*'x0'"):
        PrivateScaler(random_state=0).fit(X[:20, :1])


@pytest.mark.parametrize(("centre", "spread"), [(2010, 1), (1.7e9, 1e4), (-5e5, 3)])
def test_a_scale_that_is_far_too_large_warns(centre, spread):
    rows = np.random.default_rng(0).normal([0, centre], [1, spread], (2000, 2))
    with pytest.warns(UserWarning, match="scale of 'x1', which is lost in the noise"):
        scaler = PrivateScaler((-2e9, 2e9), random_state=0).fit(rows)
    assert scaler.scale_[1] > 5 * spread


def test_export_inverse_and_request():
    scaler = PrivateScaler().fit(X)
    scaled, plain = scaler.transform(X), scaler.export()
    assert_allclose(plain.transform(X), scaled)
    assert_allclose(scaler.inverse_transform(scaled), X, atol=1e-9)
    certificate = scaler.unlearn([1, 2]).certificate_
    assert_array_equal(scaler.transform(X), scaled)
    assert (certificate.kind, certificate.epsilon) == ("private", 1.0)
    assert certificate.matches(plain)


def test_dp_accounting_confirms_the_certificate():
    dp = pytest.importorskip("dp_accounting")
    (record,) = PrivateScaler(epsilon=0.3).fit(X).certificate_.noise
    event = dp.GaussianDpEvent(record.multiplier)
    spent = dp.pld.PLDAccountant().compose(event, record.count).get_epsilon(1e-5)
    assert 0.97 * 0.3 <= spent <= 0.3


def test_sparse_rows_stay_sparse():
    scaler = PrivateScaler(with_mean=False, random_state=0)
    scaled = scaler.fit_transform(sparse.csr_matrix(X))
    assert_allclose(scaled.toarray(), scaler.fit_transform(X))


def test_bounds_by_name():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X[:, :2], columns=["age", "year"])
    bounds = {"year": (1900, 2100), "age": (0, 30)}
    scaler = PrivateScaler(bounds, random_state=0).fit(frame)
    assert_allclose(scaler.mean_, [X[:, 0].clip(0, 30).mean(), 2010], atol=0.2)
    with pytest.raises(ValueError, match="no entry for 'year'"):
        PrivateScaler({"age": (0, 1)}).fit(frame)


@pytest.mark.parametrize(
    "bounds", [(1, 1), (0, math.inf), (math.nan, 1), (0, [1, 2]), (0, 1, 2)]
)
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="bounds must be"):
        PrivateScaler(bounds).fit(X)
