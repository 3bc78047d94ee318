import json
import math
from dataclasses import asdict

import numpy as np
import pytest
from scipy.stats import binom, laplace, norm

from skunlearn.accounting import (
    NoiseRecord,
    calibrate_noise,
    delta_spent,
    epsilon_spent,
)


def gaussian_delta(shift, epsilon):
    """Balle and Wang's closed form."""
    far = norm.logcdf(-shift / 2 - epsilon / shift)
    return norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon + far)


def oracle_epsilon(noise, delta, spacing):
    pld = pytest.importorskip("dp_accounting.pld.privacy_loss_distribution")
    total = pld.identity(spacing)
    for record in noise:
        build = getattr(pld, f"from_{record.distribution}_mechanism")
        step = build(
            record.multiplier,
            sampling_prob=record.sampling_rate,
            value_discretization_interval=spacing,
        )
        total = total.compose(step.self_compose(record.count))
    return total.get_epsilon_for_delta(delta)


@pytest.mark.parametrize("multiplier", [0.05, 1.0, 30.0, 3000.0])
@pytest.mark.parametrize(("count", "group_size"), [(1, 1), (400, 1), (9, 3)])
@pytest.mark.parametrize("delta", [1e-5, 1e-9])
def test_gaussian_is_tight_and_never_understated(multiplier, count, group_size, delta):
    noise = [NoiseRecord("gaussian", multiplier, 1.0, count)]
    shift = group_size * math.sqrt(count) / multiplier
    epsilon = epsilon_spent(noise, delta, group_size)
    assert gaussian_delta(shift, epsilon) <= delta
    assert gaussian_delta(shift, 0.995 * epsilon) > delta


@pytest.mark.parametrize("delta", [1e-14, 1e-30])
def test_delta_below_rounding_is_still_bounded(delta):
    epsilon = epsilon_spent([NoiseRecord("gaussian", 50.0, 1.0, 100)], delta)
    assert gaussian_delta(0.2, epsilon) <= delta < gaussian_delta(0.2, 0.9 * epsilon)


@pytest.mark.parametrize(
    "noise",
    [
        [NoiseRecord("gaussian", 3.659, 0.03, 1000)],
        [NoiseRecord("gaussian", 0.7, 0.004, 3000)],
        [NoiseRecord("laplace", 4.0, 0.05, 300)],
        [
            NoiseRecord("gaussian", 2.0, 0.1, 50),
            NoiseRecord("laplace", 9.0, 0.1, 50),
            NoiseRecord("gaussian", 12.0),
        ],
    ],
)
def test_agrees_with_dp_accounting(noise):
    expected = oracle_epsilon(noise, 1e-5, spacing=5e-4)
    assert epsilon_spent(noise, 1e-5) == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize("law", [norm, laplace])
@pytest.mark.parametrize("group_size", [1, 2, 7])
def test_one_subsampled_step_against_quadrature(law, group_size):
    x, dx = np.linspace(-40, 50, 90_001, retstep=True)
    base = law.pdf(x, scale=1.5)
    mixture = sum(
        binom.pmf(k, group_size, 0.3) * law.pdf(x, k, 1.5)
        for k in range(group_size + 1)
    )
    noise = [NoiseRecord("gaussian" if law is norm else "laplace", 1.5, 0.3)]
    for epsilon in (0.0, 0.1, 0.2):
        exact = dx * max(
            np.maximum(p - math.exp(epsilon) * q, 0).sum()
            for p, q in [(base, mixture), (mixture, base)]
        )
        assert exact - 1e-7 <= delta_spent(noise, epsilon, group_size) <= 1.01 * exact


def test_a_group_costs_more_than_its_size():
    noise = [NoiseRecord("gaussian", 3.659, 0.03, 1000)]
    assert epsilon_spent(noise, 1e-5, group_size=10) == pytest.approx(14.5, abs=0.05)


def test_pure_laplace():
    noise = [NoiseRecord("laplace", 2.0, 1.0, 3)]
    assert epsilon_spent(noise, 0.0) == pytest.approx(1.5)
    assert epsilon_spent(noise, 0.0, group_size=2) == pytest.approx(3.0)
    assert delta_spent(noise, 1.5) == 0
    assert epsilon_spent([NoiseRecord("gaussian", 2.0)], 0.0) == math.inf


def test_nothing_costs_nothing_and_no_noise_costs_everything():
    idle = [NoiseRecord("gaussian", 0.0, 0.0, 5), NoiseRecord("gaussian", 0.0, 1.0, 0)]
    assert epsilon_spent([], 1e-5) == epsilon_spent(idle, 1e-5) == 0
    assert epsilon_spent([NoiseRecord("gaussian", 0.0, 0.1, 5)], 1e-5) == math.inf
    assert delta_spent([NoiseRecord("laplace", 0.0)], 5.0) == 1


@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 30, 1000])
@pytest.mark.parametrize(("rate", "count"), [(0.03, 1000), (1.0, 1), (0.002, 20)])
def test_calibration_ends_on_the_safe_side(epsilon, rate, count):
    plan = [
        NoiseRecord("gaussian", 1.0, rate, count),
        NoiseRecord("laplace", 3.0, rate, count),
    ]
    noise = calibrate_noise(plan, epsilon, 1e-5)
    assert 0.985 * epsilon <= epsilon_spent(noise, 1e-5) <= epsilon
    assert noise[1].multiplier == pytest.approx(3 * noise[0].multiplier)


def test_infinite_budget_needs_no_noise():
    (record,) = calibrate_noise([NoiseRecord("gaussian", 1.0)], math.inf, 1e-5)
    assert record.multiplier == 0


def test_records_hold_plain_numbers():
    record = NoiseRecord("laplace", np.float32(2), np.float64(0.5), np.int64(3))
    assert NoiseRecord(**json.loads(json.dumps(asdict(record)))) == record


ONE = [NoiseRecord("gaussian", 1.0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NoiseRecord("cauchy", 1.0), "distribution"),
        (lambda: NoiseRecord("gaussian", math.nan), "multiplier"),
        (lambda: NoiseRecord("gaussian", 1.0, 1.5), "sampling_rate"),
        (lambda: NoiseRecord("gaussian", 1.0, 1.0, 2.5), "count"),
        (lambda: epsilon_spent(ONE, math.nan), "delta"),
        (lambda: epsilon_spent(ONE, 1e-5, group_size=0), "group_size"),
        (lambda: delta_spent(ONE, -1.0), "epsilon"),
        (lambda: calibrate_noise(ONE, math.nan, 1e-5), "epsilon"),
        (lambda: calibrate_noise(ONE, 1.0, 0.0), "delta > 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
