"""The bound that answers where a grid of losses would be too slow."""

import math

import pytest
from scipy.stats import binom

from skunlearn.accounting import (
    NoiseRecord,
    _budget,
    calibrate_noise,
    delta_spent,
    epsilon_spent,
)
from skunlearn.mechanisms import gaussian_epsilon

STEPS = NoiseRecord("gaussian", 3.0, 0.25, 100)


@pytest.mark.parametrize("group_size", [1, 30, 600])
@pytest.mark.parametrize(
    "noise",
    [
        [STEPS],
        [NoiseRecord("gaussian", 500.0, 0.5, 2)],
        [NoiseRecord("gaussian", 0.5, 0.001, 1)],
        [NoiseRecord("laplace", 9.0, 0.1, 3), NoiseRecord("gaussian", 20.0)],
    ],
)
def test_it_is_above_the_grid(monkeypatch, noise, group_size):
    tight = epsilon_spent(noise, 1e-5, group_size)
    monkeypatch.setattr(_budget, "_GRID_RUNS", 0)
    loose = epsilon_spent(noise, 1e-5, group_size)
    assert tight < loose < math.inf
    assert delta_spent(noise, tight, group_size) > 1e-5
    assert delta_spent(noise, 10 * loose, group_size) < 1e-5


@pytest.mark.parametrize("group_size", [10**5, 10**6, 10**9])
def test_a_huge_group_lies_just_above_the_loss_of_likely_batches(group_size):
    # With probability 0.9**100 > 2e-5, every batch holds at least so many of them.
    sampled = binom.ppf(0.1, group_size, STEPS.sampling_rate)
    least = STEPS.count * (sampled / STEPS.multiplier) ** 2 / 2
    assert least < epsilon_spent([STEPS], 1e-5, group_size) < 1.1 * least


@pytest.mark.parametrize("count", [10**13, 10**18])
@pytest.mark.parametrize("multiplier", [1e-60, 1.0, 1e9])
def test_very_many_runs_are_close_to_the_analytic_gaussian(count, multiplier):
    exact = gaussian_epsilon(multiplier / math.sqrt(count), 1e-5)
    noise = [NoiseRecord("gaussian", multiplier, count=count)]
    assert exact <= epsilon_spent(noise, 1e-5) < 2.5 * exact


@pytest.mark.parametrize("distribution", ["gaussian", "laplace"])
def test_noise_too_small_for_a_float_protects_nothing(distribution):
    noise = [NoiseRecord(distribution, 1e-320, 0.5)]
    assert epsilon_spent(noise, 1e-5) == math.inf
    assert delta_spent(noise, 1e300) == 1


def test_very_wide_laplace_noise_keeps_the_digits_of_its_loss():
    noise = [NoiseRecord("laplace", 1e40, 1e-5, 10**10)]
    assert epsilon_spent(noise, 0) == pytest.approx(1e-35, rel=1e-9, abs=0)


@pytest.mark.parametrize(("count", "epsilon"), [(10**18, 1.0), (100, 1e308)])
def test_calibration_meets_an_extreme_budget(count, epsilon):
    noise = calibrate_noise([NoiseRecord("gaussian", 1.0, 0.1, count)], epsilon, 1e-5)
    assert 0 < epsilon_spent(noise, 1e-5) <= epsilon


@pytest.mark.parametrize(
    ("noise", "group_size"),
    [
        ([NoiseRecord("gaussian", 1.03**i, 0.01, 100) for i in range(301)], 1),
        ([NoiseRecord("laplace", 3.0, 0.25)], 3900),
    ],
    ids=["many mechanisms", "a Laplace group"],
)
def test_no_grid_is_built_where_it_would_be_slow(monkeypatch, noise, group_size):
    monkeypatch.delattr(_budget, "TotalLoss")
    assert 1 < epsilon_spent(noise, 1e-5, group_size) < math.inf


def test_many_mechanisms_that_are_alike_lie_just_above_the_analytic_gaussian():
    multipliers = [100 + i / 100 for i in range(2000)]
    exact = gaussian_epsilon(sum(m**-2 for m in multipliers) ** -0.5, 1e-5)
    noise = [NoiseRecord("gaussian", m) for m in multipliers]
    assert exact <= epsilon_spent(noise, 1e-5) < 1.02 * exact
    assert 0.98 < epsilon_spent(calibrate_noise(noise, 1.0, 1e-5), 1e-5) <= 1


def test_mechanisms_that_are_alike_take_the_highest_rate_among_them():
    rates = [0.01 + i / 10**8 for i in range(400)]
    noise = [NoiseRecord("laplace", 2.0, rate) for rate in rates]
    exact = sum(math.log1p(rate * math.expm1(0.5)) for rate in rates)
    assert exact <= epsilon_spent(noise, 0) < 1.02 * exact
