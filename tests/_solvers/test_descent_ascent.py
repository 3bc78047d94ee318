import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from skunlearn._solvers.descent_ascent.controller import outside_band
from skunlearn._solvers.descent_ascent.statistics import resolve_constraints
from skunlearn._solvers.descent_ascent.system import RateSystem


@pytest.mark.parametrize("n_groups", [2, 5])
@pytest.mark.parametrize("seed", range(4))
def test_the_band_is_the_projection_onto_all_pairwise_bounds(seed, n_groups):
    rng = np.random.default_rng(seed)
    values, widths, pulls = (
        rng.random((3, 2, n_groups)) * np.c_[[1, 0.2, 1]][:, None] + 0.01
    )
    outside = outside_band(values, widths, pulls)
    for v, h, w, found in zip(values, widths, pulls, outside, strict=True):
        pairs = {
            "type": "ineq",
            "fun": lambda x, h=h: np.ravel((x + h) - (x - h)[:, None]),
        }
        nearest = minimize(
            lambda x, v=v, w=w: w @ (x - v) ** 2, v, constraints=pairs, tol=1e-12
        )
        assert_allclose(v - found, nearest.x, atol=1e-5)


def test_values_within_a_band_or_without_pull_cost_nothing():
    widths = np.full(3, 0.1)
    inside = outside_band(np.array([0.3, 0.45, 0.4]), widths, np.ones(3))
    assert_allclose(inside, 0, atol=1e-12)
    outside = outside_band(
        np.array([0.3, 0.45, 0.9]), widths, np.array([1.0, 1.0, 0.0])
    )
    assert_allclose(outside[:2], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("constraints", "n_bins"),
    [
        ("demographic_parity", 3),
        ("equalized_odds", 6),
        ("equal_opportunity", 4),
        ("false_negative_rate", 2),
        (["demographic_parity", "false_negative_rate"], 6),
    ],
)
def test_the_histogram_is_no_finer_than_the_constraints_need(constraints, n_bins):
    assert (
        RateSystem(resolve_constraints(constraints), 0.1, list("abc"), [0, 1]).n_bins
        == n_bins
    )
