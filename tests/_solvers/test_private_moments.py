"""The scale of targets. That of bounded columns is tested through PrivateScaler."""

import numpy as np
import pytest

from skunlearn._solvers.private_moments import private_center_and_scale
from skunlearn._solvers.sgd import noise


def estimate(y, rng, multiplier=17.0):
    return private_center_and_scale(y, np.ones(len(y)), multiplier, rng)


@pytest.mark.parametrize(
    ("center", "spread"),
    [(0, 1), (2e5, 1e5), (-3e-7, 1e-8), (2000, 10), (1e6, 10), (0, 1e12)],
)
def test_the_scale_is_found_in_any_unit(center, spread):
    rng = np.random.default_rng(0)
    found = estimate(np.r_[rng.normal(center, spread, 5000), 1e25], rng)
    assert found[0] == pytest.approx(center, abs=0.2 * spread)
    assert found[1] == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize(("center", "spread"), [(2e5, 1e5), (-3e-7, 1e-8), (2000, 10)])
def test_a_few_hundred_rows_are_enough(center, spread):
    rng = np.random.default_rng(0)
    found = np.array(
        [estimate(rng.normal(center, spread, 400), rng) for _ in range(50)]
    )
    assert np.mean(abs(found[:, 0] - center) < spread) > 0.8
    assert np.mean(abs(np.log(found[:, 1] / spread)) < np.log(3)) > 0.8


@pytest.mark.parametrize("common", [0.0, 1.0, -5e4])
def test_one_common_value_does_not_set_the_scale(common):
    rng = np.random.default_rng(0)
    y = common + rng.exponential(1e4, 10_000) * (rng.random(10_000) < 0.15)
    assert estimate(y, rng)[1] == pytest.approx(y.std(), rel=0.5)


def test_nothing_but_the_noisy_sums_counts_not_even_the_number_of_rows(monkeypatch):
    rng, add, released = np.random.default_rng(0), noise.add_gaussian, []

    def record(*arguments):
        released.append(add(*arguments))
        return released[-1]

    monkeypatch.setattr(noise, "add_gaussian", record)
    first = estimate(rng.normal(50, 5, 2000), rng)
    monkeypatch.setattr(noise, "add_gaussian", lambda *_: released.pop(0))
    assert estimate(np.array([1e308, -1e308, 0.0]), rng) == first
    assert first is not None and not released


@pytest.mark.parametrize("extreme", [1e308, -1e308, 0.0, 51.0])
def test_no_unit_moves_a_sum_by_more_than_one(extreme, monkeypatch):
    rng, add, seen = np.random.default_rng(0), noise.add_gaussian, []
    y = np.r_[rng.normal(50, 5, 2000), extreme, extreme]
    changes = []

    def record(values, *rest):
        seen.append((values, add(values, *rest)))
        return seen[-1][1]

    def replay(values, *rest):
        before, released = seen.pop(0)
        changes.append(np.linalg.norm(values - before))
        return released

    monkeypatch.setattr(noise, "add_gaussian", record)
    private_center_and_scale(y, np.r_[np.ones(2000), 0.5, 0.5], 17.0, rng)
    monkeypatch.setattr(noise, "add_gaussian", replay)
    estimate(y[:-2], rng)
    assert max(changes) == pytest.approx(1.0)
