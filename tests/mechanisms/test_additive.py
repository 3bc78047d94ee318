import numpy as np
import pytest
from scipy import stats

from skunlearn.mechanisms import gaussian_epsilon, gaussian_multiplier
from skunlearn.mechanisms._additive import radial_laplace

EPSILONS = [1e-9, 1e-6, 1e-3, 0.1, 1, 10, 700, 1e4, 1e8, 1e20]
DELTAS = [1e-100, 1e-12, 1e-5, 0.1, 0.9]


def exact_delta(epsilon, multiplier):
    """Balle and Wang's formula, in 200 digits."""
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(200):
        epsilon, z = mpmath.mpf(epsilon), mpmath.mpf(multiplier)
        upper = mpmath.ncdf(1 / (2 * z) - epsilon * z)
        return upper - mpmath.exp(epsilon) * mpmath.ncdf(-1 / (2 * z) - epsilon * z)


@pytest.mark.parametrize("delta", DELTAS)
@pytest.mark.parametrize("epsilon", EPSILONS)
def test_multiplier_is_safe_and_tight(epsilon, delta):
    multiplier = gaussian_multiplier(epsilon, delta)
    assert exact_delta(epsilon, multiplier) <= delta
    assert exact_delta(epsilon, multiplier * (1 - 1e-4)) > delta


@pytest.mark.parametrize("delta", DELTAS)
@pytest.mark.parametrize("multiplier", [1e-9, 1e-3, 0.3, 1, 30, 1e4])
def test_epsilon_is_safe_and_tight(multiplier, delta):
    epsilon = gaussian_epsilon(multiplier, delta)
    assert exact_delta(epsilon, multiplier) <= delta
    assert epsilon == 0 or exact_delta(epsilon * (1 - 1e-6), multiplier) > delta


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
def test_multiplier_meets_the_plain_formula(epsilon):
    z = gaussian_multiplier(epsilon, 1e-5)
    upper, lower = stats.norm.cdf(np.array([1, -1]) / (2 * z) - epsilon * z)
    assert upper - np.exp(epsilon) * lower == pytest.approx(1e-5, rel=1e-7)
    assert gaussian_epsilon(z, 1e-5) == pytest.approx(epsilon, rel=1e-9)


def test_limits():
    assert gaussian_multiplier(np.inf, 1e-5) == 0
    assert 0 < gaussian_multiplier(1e308, 1e-5) < 1e-150
    assert gaussian_epsilon(0, 1e-5) == np.inf
    assert gaussian_epsilon(1e-200, 1e-5) == np.inf
    assert gaussian_epsilon(1e-320, 1e-5) == np.inf
    assert gaussian_epsilon(np.inf, 1e-5) == 0


@pytest.mark.parametrize("function", [gaussian_multiplier, gaussian_epsilon])
@pytest.mark.parametrize(
    "first, delta", [(np.nan, 0.1), (-1, 0.1), (1, 0), (1, 1), (1, np.nan)]
)
def test_bad_budgets_are_refused(function, first, delta):
    with pytest.raises(ValueError, match="must"):
        function(first, delta)


def test_radial_laplace_in_one_dimension_is_laplace():
    rng = np.random.default_rng(0)
    draws = [radial_laplace(1, rng)[0] for _ in range(4000)]
    assert stats.kstest(draws, "laplace").pvalue > 1e-3


def test_radial_laplace_treats_any_shape_as_one_vector():
    rng = np.random.default_rng(0)
    draws = np.array([radial_laplace((2, 3), rng) for _ in range(8000)])
    assert draws.shape == (8000, 2, 3)
    flat = draws.reshape(-1, 6)
    assert stats.kstest(np.linalg.norm(flat, axis=1), stats.gamma(6).cdf).pvalue > 1e-3
    np.testing.assert_allclose(np.cov(flat.T), 7 * np.eye(6), atol=0.6)
