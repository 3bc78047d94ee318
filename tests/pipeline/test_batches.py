"""Batches that differ from the rows of ``fit``, in their parameters or column types."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn import pipeline as stock
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

from skunlearn import CoreSwapRidge, RetrainUnlearner
from skunlearn.pipeline import make_pipeline

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)), RNG.normal(size=40)
WEIGHTS = np.r_[np.ones(30), RNG.uniform(1, 50, 10)]


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("between", [lambda model: model, reloaded])
@pytest.mark.parametrize("routing", [False, True])
def test_a_scaler_learns_from_the_first_weights(routing, between):
    name = "sample_weight" if routing else "standardscaler__sample_weight"
    with config_context(enable_metadata_routing=routing):
        scaler, last, ridge = StandardScaler(), CoreSwapRidge(), Ridge()
        for step in (scaler, last, ridge) * routing:
            step.set_fit_request(sample_weight=True)
        expected = stock.make_pipeline(clone(scaler), ridge)
        model = between(make_pipeline(scaler, last).fit(X[:30], Y[:30]))
        model.partial_fit(X[30:], Y[30:], **{name: WEIGHTS[30:]})
        for first in (0, 1):
            expected.fit(X[first:], Y[first:], **{name: WEIGHTS[first:]})
            np.testing.assert_allclose(model[0].mean_, expected[0].mean_)
            np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-7)
            model.unlearn(first)


@pytest.mark.parametrize("step", [Normalizer, StandardScaler])
@pytest.mark.parametrize(
    ("routing", "name", "message"),
    [
        (True, "sample_weight", "not explicitly set as requested"),
        (False, "misspelt__sample_weight", "name of a step"),
    ],
)
def test_weights_that_no_step_would_get_are_refused(step, routing, name, message):
    with config_context(enable_metadata_routing=routing):
        model = reloaded(make_pipeline(step(), CoreSwapRidge()).fit(X[:30], Y[:30]))
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X[30:], Y[30:], **{name: WEIGHTS[30:]})
    assert model.unlearn(0).n_samples_retained_ == 29


@pytest.mark.parametrize("step", [StandardScaler, PCA])
@pytest.mark.parametrize("last", [CoreSwapRidge(30), RetrainUnlearner(Ridge(30))])
def test_one_weight_for_all_applies_to_later_rows(step, last):
    model = make_pipeline(step(), clone(last)).fit(X[:30], Y[:30], sample_weight=9.0)
    model.partial_fit(X[30:], Y[30:])
    expected = stock.make_pipeline(step(), Ridge(30)).fit(
        X, Y, ridge__sample_weight=9.0
    )
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-7)


def grown(library, step, old, new):
    """Fit on a column's old values, and add the new ones."""
    head = make_column_transformer((step, ["c"]), (StandardScaler(), ["x"]))
    model = make_pipeline(head, CoreSwapRidge())
    model.fit(library.DataFrame({"c": old, "x": X[:4, 0]}), Y[:4])
    return model.partial_fit(library.DataFrame({"c": new, "x": X[4:6, 0]}), Y[4:6])


@pytest.mark.parametrize(
    ("library", "step", "old", "new"),
    [
        ("pandas", OneHotEncoder(), [True, False] * 2, [None, None]),
        ("pandas", OneHotEncoder(), [True, False] * 2, [None, True]),
        ("pandas", OneHotEncoder(), [np.nan] * 4, ["a", "b"]),
        ("pandas", SimpleImputer(), [1.5, 2, 4, 3], [None, 1.0]),
        ("pandas", SimpleImputer(), [1, 2, 4, 3], [None, None]),
        ("polars", OneHotEncoder(), [None] * 4, ["a", "b"]),
        ("polars", SimpleImputer(keep_empty_features=True), [None] * 4, [1.5, 2.0]),
    ],
)
def test_gaps_do_not_decide_a_columns_type(library, step, old, new):
    library = pytest.importorskip(library)
    model = grown(library, clone(step), old, new)
    whole = library.DataFrame({"c": old + new, "x": X[:6, 0]})
    expected = stock.make_pipeline(clone(model[0]), Ridge(tol=1e-12)).fit(whole, Y[:6])
    np.testing.assert_allclose(model.predict(whole), expected.predict(whole), atol=1e-7)


def test_pd_na_is_a_gap_among_numbers():
    pd = pytest.importorskip("pandas")
    model = grown(pd, SimpleImputer(), [1.5, 2, 4, 3], [pd.NA, 4.5])
    assert model[0].transformers_[0][1].statistics_.tolist() == [3.0]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_text_among_numbers_is_refused(library):
    with pytest.raises(ValueError, match="column 'c' holds"):
        grown(pytest.importorskip(library), OneHotEncoder(), [1, 2, 1, 2], ["1", None])
