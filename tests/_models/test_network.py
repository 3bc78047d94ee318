import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skunlearn._models.losses import log_loss_errors, probabilities
from skunlearn._models.network import ACTIVATIONS, Network

UNITS = np.array([0, 0, 0, 1, 2, 2, 3, 3, 3])


def problem(widths, activation="tanh"):
    rng = np.random.default_rng(0)
    network = Network(widths, activation)
    X = rng.normal(size=(9, widths[0])) * rng.binomial(1, 0.7, (9, widths[0]))
    errors = rng.normal(size=(9, widths[-1])) * np.logspace(-2, 1, 9)[:, None]
    return network, rng.normal(size=network.n_weights), X, errors


def finite_difference_gradients(network, weights, X, errors):
    columns = [
        network.outputs(weights + step, X) - network.outputs(weights - step, X)
        for step in 1e-6 * np.eye(len(weights))
    ]
    return np.einsum("wik,ik->iw", np.array(columns) / 2e-6, errors)


def clip_and_sum(gradients):
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    assert norms.min() < 1 < norms.max()
    return (gradients / np.maximum(norms, 1)).sum(axis=0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("widths", "activation"),
    [((4, 1), "relu"), ((4, 3), "relu"), *(((4, 5, 3, 2), a) for a in ACTIVATIONS)],
)
def test_gradient_sums_match_finite_differences(container, widths, activation):
    network, weights, X, errors = problem(widths, activation)
    errors[:3] /= 10
    rows = finite_difference_gradients(network, weights, X, errors)
    ids = np.array([rows[unit == UNITS].sum(axis=0) for unit in range(4)])
    batch = network.forward(weights, container(X), per_row=True)
    assert_allclose(batch.gradient_sum(errors), rows.sum(axis=0), atol=1e-6)
    assert_allclose(
        batch.clipped_gradient_sum(errors, 1.0), clip_and_sum(rows), atol=1e-6
    )
    assert_allclose(
        batch.clipped_gradient_sum(errors, 1.0, UNITS), clip_and_sum(ids), atol=1e-6
    )


@pytest.mark.parametrize("units", [None, np.arange(9)])
@pytest.mark.parametrize("widths", [(4, 1), (4, 5, 3)])
def test_an_overflowing_row_contributes_nothing(widths, units):
    network, weights, X, errors = problem(widths, "relu")
    others = network.forward(weights, X[1:], per_row=True)
    X[0] = 1e308
    with np.errstate(all="ignore"):
        batch = network.forward(weights, X, per_row=True)
        total = batch.clipped_gradient_sum(errors, 1.0, units)
    assert_allclose(total, others.clipped_gradient_sum(errors[1:], 1.0))


def test_repeated_sparse_entries_are_clipped_as_their_sum():
    X = sparse.csr_matrix((np.ones(50), np.zeros(50, int), [0, 50]), shape=(1, 2))
    batch = Network((2, 1)).forward(np.zeros(3), X, per_row=True)
    total = batch.clipped_gradient_sum(np.ones((1, 1)), 1.0)
    assert np.linalg.norm(total) == pytest.approx(1.0)


@pytest.mark.parametrize("units", [None, np.empty(0, int)])
def test_an_empty_batch_sums_to_zero(units):
    network, weights, X, errors = problem((4, 5, 3))
    batch = network.forward(weights, X[:0], per_row=True)
    total = batch.clipped_gradient_sum(errors[:0], 1.0, units)
    assert_allclose(total, np.zeros_like(weights))


@pytest.mark.parametrize("n_logits", [1, 3])
def test_log_loss_errors_are_the_gradient_of_the_log_loss(n_logits):
    logits = np.random.default_rng(0).normal(size=(4, n_logits))
    codes = np.array([0, 1, 1, 0])

    def loss(z):
        return -np.log(probabilities(z)[np.arange(4), codes])

    slopes = [(loss(logits + h) - loss(logits)) / 1e-7 for h in 1e-7 * np.eye(n_logits)]
    assert_allclose(log_loss_errors(logits, codes), np.transpose(slopes), atol=1e-6)


def test_an_id_whose_huge_rows_cancel_does_not_round_the_others_away():
    X, errors = np.ones((42, 1)), np.r_[np.full(40, 0.5), 1e20, -1e20][:, None]
    units = np.minimum(np.arange(42), 40)
    with_it, without = (
        Network((1, 1))
        .forward(np.zeros(2), X[:n], per_row=True)
        .clipped_gradient_sum(errors[:n], 1.0, units[:n])
        for n in (42, 40)
    )
    assert np.linalg.norm(with_it - without) <= 1
