import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skunlearn._solvers.sgd.batches import PoissonSampler
from skunlearn._solvers.sgd.optimizers import SGD, Adam


def test_poisson_batches_flip_one_independent_coin_a_row():
    rng = np.random.default_rng(0)
    sampler = PoissonSampler(4, 0.3)
    subsets = [(2 ** sampler.draw(rng).rows).sum() for _ in range(5000)]
    sizes = np.array([bin(subset).count("1") for subset in range(16)])
    expected = 5000 * 0.3**sizes * 0.7 ** (4 - sizes)
    assert stats.chisquare(np.bincount(subsets, minlength=16), expected).pvalue > 0.01


def test_an_id_is_sampled_with_all_of_its_rows():
    rng = np.random.default_rng(0)
    owners = rng.choice(list("abcdefgh"), 40)
    sampler = PoissonSampler(40, 0.25, owners)
    counts = []
    for _ in range(400):
        rows, units = sampler.draw(rng)
        counts.append(len(set(units)))
        assert np.all(np.diff(units) >= 0)
        for unit in range(counts[-1]):
            own = rows[units == unit]
            assert_array_equal(own, np.flatnonzero(owners == owners[own[0]]))
    assert min(counts) == 0
    assert np.mean(counts) == pytest.approx(8 * 0.25, rel=0.1)


def test_a_batch_costs_nothing_for_the_rows_left_out():
    rows, _ = PoissonSampler(10**12, 1e-10).draw(np.random.default_rng(0))
    assert 50 < len(rows) < 150


def test_a_rate_of_one_takes_every_row():
    rows, _ = PoissonSampler(7, 1.0).draw(np.random.default_rng(0))
    assert sorted(rows) == list(range(7))


@pytest.mark.parametrize("optimizer", [SGD(0.1), Adam(0.05)])
def test_optimizers_minimise_a_quadratic(optimizer):
    weights, target = np.zeros(3), np.array([1.0, -2.0, 3.0])
    for _ in range(500):
        optimizer.step(weights, weights - target)
    assert_allclose(weights, target, atol=1e-4)
