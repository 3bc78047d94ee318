import itertools

import numpy as np
import pytest
from scipy import sparse

from skunlearn._rows._alignment import align
from skunlearn._rows._fingerprints import fingerprints


def test_fingerprints_depend_on_values_alone():
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, (3000, 30)) / 4
    y = rng.integers(0, 3, 3000)
    expected = fingerprints(X, y, None)
    halves = sparse.csr_matrix(X / 2)
    repeated = sparse.csr_matrix(
        (halves.data.repeat(2), halves.indices.repeat(2), halves.indptr * 2), X.shape
    )
    for same in (
        X.astype(np.float32),
        np.asfortranarray(X),
        np.where(X == 0, -0.0, X),
        sparse.csr_array(X),
        repeated,
    ):
        assert (fingerprints(same, y[:, None] * 1.0, np.ones(3000)) == expected).all()
    assert fingerprints(X[7:8], y[7:8], None) == expected[7]


def test_rows_that_differ_only_in_signs_order_or_one_bit_differ():
    values = [0.0, 1.0, -1.0, 2.0, np.nextafter(1, 2)]
    rows = np.array(list(itertools.product(values, repeat=7)))
    marks = fingerprints(rows[:, :5], rows[:, 5], rows[:, 6])
    assert len(np.unique(marks)) == len(rows)


def test_fingerprints_never_change_since_saved_models_hold_them():
    X = np.array([[1.5, -2.0, 0.0]])
    assert fingerprints(X, np.array([3.0]), None).tolist() == [12125129325543048088]
    assert fingerprints(X, np.array(["né"], object), np.array([2.0])).tolist() == [
        17156532318246770260
    ]


@pytest.mark.parametrize("n", range(1, 8))
def test_alignment_agrees_with_trying_every_reading(n):
    rng = np.random.default_rng(n)
    for _ in range(300):
        # Few distinct values, so that a run often fits in several places.
        known, alive = rng.integers(1, 3, n), rng.random(n) < 0.6
        found = rng.integers(1, 3, rng.integers(0, n + 2))

        def fits(present, known=known, alive=alive, found=found):
            return (
                present[alive].all()
                and present.sum() == len(found)
                and (found[alive[present]] == known[alive]).all()
            )

        readings = np.array(list(itertools.product([False, True], repeat=n)))
        present = align(found, known * alive, alive)
        assert fits(present) if any(map(fits, readings)) else present is None
