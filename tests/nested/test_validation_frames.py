"""Frames inside fit parameters: their copies of training rows, and their categories."""

import pickle

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from skunlearn import PartialUnlearningWarning, RetrainUnlearner, ShardedUnlearner
from skunlearn.pipeline import Pipeline

pd = pytest.importorskip("pandas")

rng = np.random.default_rng(0)
x, y = rng.normal(size=(2, 90))
TOWNS = ["Atlantis", *["Oslo", "Lima"] * 44, "Rome"]
X = pd.DataFrame({"x": x, "n": np.arange(90), "town": pd.Categorical(TOWNS)})


class Spy(RegressorMixin, BaseEstimator):
    """Keeps what it was given to validate on."""

    def fit(self, X, y, eval_set=None, X_val=None):
        self.seen_ = eval_set[0][0] if X_val is None else X_val
        self.towns_ = list(X["town"].dtype.categories) if "town" in X else None
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize("kind", ["float64", "Int64", "Float32", "object"])
def test_copies_are_found_beside_a_column_of_another_type(kind):
    others = X[60:].assign(n=np.nan)
    both = pd.concat([X[:60], others]).astype({"n": kind})
    model = RetrainUnlearner(Spy()).fit(X[:60], y[:60], eval_set=[(both, y)])
    np.testing.assert_array_equal(model.unlearn(0).estimator_.seen_["x"], x[1:])
    assert x[0].tobytes() not in pickle.dumps(model)
    assert not model.certificate_.not_covered


def test_copies_that_chance_could_explain_are_not_covered():
    bits = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (90, 3)))
    model = RetrainUnlearner(Spy()).fit(bits, y, eval_set=[(bits[:30], y[:30])])
    with pytest.warns(PartialUnlearningWarning, match="eval_set"):
        model.unlearn(0)
    assert "eval_set" in model.certificate_.not_covered[0]


def test_a_validation_frame_keeps_no_label_or_category_of_other_rows():
    named = X.set_index([pd.Index([f"person-{i:02}" for i in range(90)]), X["n"]])
    model = RetrainUnlearner(Spy())
    model.fit(named[:60], y[:60], eval_set=[(named[60:], y[60:])]).unlearn(0)
    saved = pickle.dumps(model)
    assert b"person-00" not in saved
    assert b"Atlantis" not in saved


def test_a_validation_frame_as_long_as_X_stays_whole():
    model = RetrainUnlearner(Spy()).fit(X[:45], y[:45], X_val=X[45:]).unlearn(0)
    np.testing.assert_array_equal(model.estimator_.seen_["x"], x[45:])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_validation_frame_has_the_codes_of_X(library):
    table = X
    if library == "polars":
        pl = pytest.importorskip("polars")
        towns = pl.Series(TOWNS, dtype=pl.Enum(sorted(set(TOWNS))))
        table = pl.DataFrame({"x": x, "town": towns})
    model = Pipeline([("spy", Spy())]).fit(table[:60], y[:60], spy__X_val=table[60:])
    for _ in range(2):
        towns = model[0].seen_["town"]
        assert list(towns.dtype.categories) == model[0].towns_
        assert towns.to_list()[:-1] == TOWNS[60:-1]
        assert pd.isna(towns.to_list()[-1])
        model.unlearn(0, errors="ignore")
    assert model[0].towns_ == ["Lima", "Oslo"]


@pytest.mark.parametrize("n_shards", [1, 3])
def test_xgboost_validates_on_a_category_that_training_lacks(n_shards):
    booster = pytest.importorskip("xgboost").XGBRegressor(
        n_estimators=2, enable_categorical=True, n_jobs=1
    )
    table = X.assign(town=pd.Categorical([*TOWNS[:-1], "Atlantis"]))
    params = {"eval_set": [(table[60:], y[60:])], "verbose": False}
    model = ShardedUnlearner(booster, n_shards).fit(table[:60], y[:60], **params)
    refit = ShardedUnlearner(booster, n_shards)
    refit.fit(table[1:60], y[1:60], sample_ids=np.arange(1, 60), **params)
    np.testing.assert_array_equal(model.unlearn(0).predict(X), refit.predict(X))
