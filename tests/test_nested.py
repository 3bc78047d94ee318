"""Randomly nested estimators leave no trace of a deleted row, and export cleanly."""

import pickle
import warnings

import numpy as np
import pytest
from random_nests import Nest

from skunlearn.audit import find_residue
from skunlearn.audit._observe import outputs_of
from skunlearn.audit._saved import saved_values
from skunlearn.audit._two_worlds import (
    after_requests,
    claim_of,
    differing,
    find_traces,
    snapshot_of,
)
from skunlearn.audit._worlds import DELETED, pairs_of

# More than any of these models has weights or nodes, and fewer than a class has rows.
MANY_ROWS = 20


def nests(seeds, depths, with_extras, marks=()):
    for seed in seeds:
        depth = depths[seed % len(depths)]
        name = f"{seed}-depth{depth}" + "-extras" * with_extras
        yield pytest.param((seed, depth, with_extras), id=name, marks=marks)


@pytest.fixture(
    scope="module",
    params=[
        *nests(range(2), [1], False),
        *nests(range(2, 15), [2], True),
        *nests(range(15, 200), [1, 2, 3], True, pytest.mark.slow),
    ],
)
def nest(request):
    seed, depth, with_extras = request.param
    for extra in ("pandas", "imblearn", "lightgbm", "xgboost") * with_extras:
        pytest.importorskip(extra)
    nest = Nest(seed, depth, with_extras)
    print(nest.estimator, [change.__name__ for change in nest.changes])
    nest.pairs = lambda: pairs_of(nest.estimator, nest.changes, seed)
    nest.twin, nest.world = next(nest.pairs())
    nest.model = after_requests(nest.world, 0)
    return nest


def test_two_worlds(nest):
    claim = nest.model.certificate_
    if claim.seeded:
        claim = claim_of(nest.world)
    assert (claim.covers, claim.not_covered) == ("estimator", ())
    ours = snapshot_of(nest.model, claim)
    if differing(ours, snapshot_of(after_requests(nest.twin, 0), claim)):
        assert find_traces(nest.pairs(), claim, n_pairs=1) == []
        # That excuses what varies in one world. With every seed set, nothing may.
        assert differing(ours, snapshot_of(after_requests(nest.world, 0), claim)) == []


def test_the_export_matches_its_certificate(nest):
    certificate = nest.model.certificate_
    assert certificate.matches(pickle.loads(pickle.dumps(nest.model)))
    exported = nest.model.export()
    assert certificate.matches(exported)
    assert certificate.matches(pickle.loads(pickle.dumps(exported)))


def test_the_export_predicts_the_same(nest):
    model, exported = nest.model, nest.model.export()
    X = nest.world.X[2 : DELETED[2]]  # retained rows, in the type that fit saw
    with warnings.catch_warnings():
        # LightGBM names the columns of an array, and scikit-learn then misses them.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        np.testing.assert_allclose(
            outputs_of(exported, X, like=model),
            outputs_of(model, X, like=exported),
            rtol=1e-9,
            atol=1e-12,
        )


def test_the_export_holds_no_rows(nest):
    exported = nest.model.export()
    numbers = np.asarray(nest.world.X)[:, :4].astype(float)
    assert find_residue(exported, numbers, ids=nest.world.ids) == []
    # Rows that an earlier step has changed are no copies, but they are still a table.
    tables = [
        path
        for path, value in saved_values(exported)
        if isinstance(value, np.ndarray)
        and value.dtype.kind == "f"
        and value.ndim == 2
        and len(value) >= MANY_ROWS
    ]
    assert tables == []
