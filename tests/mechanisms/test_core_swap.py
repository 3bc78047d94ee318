from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import stats

from skunlearn.mechanisms import _core_swap, core_swap, core_swap_tuning
from skunlearn.mechanisms._core_swap import should_swap, swap_offset


class Stratum(np.random.Generator):
    """Fix the uniform that chooses between the core and the halo."""

    def __init__(self, uniform):
        super().__init__(np.random.PCG64(0))
        self.uniform_draw = uniform

    def random(self):
        return self.uniform_draw


def draws(displacement, epsilon, rng, n=2000, reach=1.0):
    displacement = np.asarray(displacement, dtype=float)
    return np.array([swap_offset(displacement, epsilon, reach, rng) for _ in range(n)])


def measured_risk(epsilon, d, n=2000):
    anchor = np.eye(d)[0]
    core, halo = (
        np.mean((draws(anchor, epsilon, Stratum(uniform), n) - anchor) ** 2) * d
        for uniform in (1.0, 0.0)
    )
    return core + core_swap_tuning(epsilon, d).halo_probability * (halo - core)


KNOWN = [
    (2, 10, 0.112, 0.0045, 0.01345),
    (9, 9, 0.883, 0.10, 0.968),
    (9, 45, 0.0210, 4.4e-5, 4.41e-4),
    (109, 218, 0.171, 2.7e-4, 0.0293),
]


@pytest.mark.parametrize("d, epsilon, radius, halo_probability, risk", KNOWN)
def test_known_risks(d, epsilon, radius, halo_probability, risk):
    tuning = core_swap_tuning(epsilon, d)
    assert tuning.radius == pytest.approx(radius, rel=5e-3)
    assert tuning.halo_probability == pytest.approx(halo_probability, rel=3e-2)
    assert tuning.risk == pytest.approx(risk, rel=2e-3)
    assert measured_risk(epsilon, d) == pytest.approx(risk, rel=0.03)


@pytest.mark.parametrize("d", [1, 2, 9, 109, 10**4, 10**6])
@pytest.mark.parametrize("ratio", [1e-9, 1e-3, 0.5, 0.9, 1, 2, 5, 30, 1e3])
def test_density_ratio_is_at_most_exp_epsilon(d, ratio):
    epsilon = ratio * d
    radius, halo, _ = core_swap_tuning(epsilon, d)
    assert radius >= 1e-6
    assert 2.0**-40 <= halo <= 1
    with localcontext() as context:
        context.prec, context.Emax = 60, 10**15
        radius, halo = Decimal(radius), Decimal(halo)
        density_ratio = 1 + (1 - halo) / halo * (1 + 1 / radius) ** d
        assert density_ratio.ln() <= Decimal(epsilon)


def measured_log_ratio(epsilon):
    """Compare histograms of the releases for a far anchor and for the optimum."""
    rng = np.random.default_rng(0)
    edges = np.linspace(-1, 1, 13) * (1 + core_swap_tuning(epsilon, 1).radius)
    far, near = (
        np.histogram(draws([anchor], epsilon, rng, n=20_000), edges)[0]
        for anchor in (50.0, 0.0)
    )
    assert far.sum() == near.sum() == 20_000
    return np.abs(np.log((far + 0.5) / (near + 0.5))).max()


def test_sampled_density_ratio_reaches_exp_epsilon_and_no_more():
    assert measured_log_ratio(3.0) == pytest.approx(3.0, abs=0.25)


def test_sampled_density_ratio_exposes_a_thin_halo(monkeypatch):
    radius, halo, risk = core_swap_tuning(3.0, 1)
    thin = (radius, halo / 10, risk)
    monkeypatch.setattr(_core_swap, "core_swap_tuning", lambda *_: thin)
    assert measured_log_ratio(3.0) > 4.5


@pytest.mark.parametrize("far", [0.5, 1, 1e3, 1e200, np.inf, np.nan])
@pytest.mark.parametrize("reach", [1e-200, 1.0])
def test_core_lies_inside_the_halo_for_any_anchor(far, reach):
    offsets = draws([far * reach, 0, 0], 6, Stratum(0.999), n=200, reach=reach) / reach
    assert np.linalg.norm(offsets, axis=1).max() <= 1 + core_swap_tuning(6, 3).radius


@pytest.mark.parametrize("d", [1, 3, 200])
def test_halo_is_uniform_and_ignores_the_anchor(d):
    halo = draws(np.ones(d), 2 * d + 2, Stratum(0.0))
    np.testing.assert_array_equal(halo, draws(np.zeros(d), 2 * d + 2, Stratum(0.0)))
    radius = np.linalg.norm(halo, axis=1) / (1 + core_swap_tuning(2 * d + 2, d).radius)
    assert stats.kstest(radius**d, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("epsilon", [1e4, 1e300, np.inf])
def test_halo_can_be_drawn_at_any_epsilon(epsilon):
    assert np.abs(draws([0.0], epsilon, Stratum(2.0**-53), n=20)).max() > 0.5
    assert 1e-7 < np.abs(draws([0.0], epsilon, Stratum(0.5), n=20)).max() < 2e-6


@pytest.mark.parametrize("d", [2, 5, 10])
def test_measured_risk_falls_at_the_papers_rate(d):
    epsilons = d * np.array([4, 6, 8, 10])
    risks = [measured_risk(epsilon, d, n=300) for epsilon in epsilons]
    slope = np.polyfit(epsilons, np.log(risks), 1)[0]
    assert slope == pytest.approx(-2 / (d + 2), rel=0.05)
    assert measured_risk(d / 4, d, n=300) > 1  # retraining wins


def test_should_swap():
    assert not should_swap("auto", 1.0, 1)
    assert not should_swap("auto", 9, 9)
    assert should_swap("auto", 45, 9)
    assert should_swap("swap", 0.01, 9)
    assert not should_swap("exact", 1e6, 9)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_core_swap_clips_and_spreads_in_the_metric(shape, diagonal):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(5, 3)) * [1, 100, 0.01]
    matrix = np.diag([1, 1e4, 1e-4]) if diagonal else factor.T @ factor
    optimum, pull = rng.normal(size=(2, *shape))

    def length(v):
        return np.sqrt(np.sum(v @ matrix * v))

    reach = length(pull) / 4
    options = {"metric": np.diag(matrix) if diagonal else matrix, "reach": reach}
    core = Stratum(0.999)
    releases = [
        core_swap(optimum, optimum + pull, epsilon=20, random_state=core, **options)
        for _ in range(400)
    ]
    radii = np.array([length(release - optimum - pull / 4) for release in releases])
    radii /= reach * core_swap_tuning(20, optimum.size).radius
    assert stats.kstest(radii**optimum.size, "uniform").pvalue > 1e-3


def test_core_swap_randomness():
    def release(random_state):
        return core_swap(0.0, 0.5, epsilon=5, reach=1, random_state=random_state)

    assert release(3) == release(3)
    assert release(np.random.RandomState(3)) == release(np.random.RandomState(3))
    assert release(None) != release(None)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"anchor": [0.0]}, "anchor has shape"),
        ({"anchor": [np.nan, 0]}, "anchor must hold"),
        ({"optimum": []}, "optimum must hold"),
        ({"epsilon": np.nan}, "epsilon must be positive"),
        ({"epsilon": 0}, "epsilon must be positive"),
        ({"reach": 0}, "reach must be positive"),
        ({"reach": np.inf}, "reach must be positive"),
        ({"metric": np.eye(3)}, "metric must have shape"),
        ({"metric": [1, 0]}, "positive definite"),
        ({"metric": [[1, 1], [1, 1]]}, "positive definite"),
        ({"metric": [[1, 0.5], [0, 1]]}, "symmetric"),
    ],
)
def test_core_swap_refuses_bad_input(change, message):
    good = {"optimum": [0, 0], "anchor": [1, 1], "epsilon": 5, "reach": 1}
    with pytest.raises(ValueError, match=message):
        core_swap(**good | change)
