"""A categorical column is the same in fit, in predict and in the export."""

import inspect
import pickle
import re
from functools import partial

import numpy as np
import pytest
from oracles import reloaded
from sklearn import pipeline as stock
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skunlearn import (
    CoreSwapRidge,
    RateConstrainedDPClassifier,
    RetrainUnlearner,
    ShardedUnlearner,
)
from skunlearn.pipeline import make_pipeline

pd = pytest.importorskip("pandas")

VALUE = {"Atlantis": 9.0, "Oslo": 3.0, "Lima": 1.0, "Rome": 2.0}
TOWNS = ["Atlantis", *["Oslo", "Lima", "Rome"] * 20]
y = np.array([VALUE[town] for town in TOWNS])
every_route = pytest.mark.parametrize(
    "wrap",
    [make_pipeline, RetrainUnlearner, partial(ShardedUnlearner, n_shards=3)],
    ids=["pipeline", "retrain", "sharded"],
)


def frame(towns=TOWNS, ordered=False):
    return pd.DataFrame({"town": pd.Categorical(towns, list(VALUE), ordered)})


def codes(X):
    return X["town"].cat.codes.to_frame()


def physical(X):
    return X["town"].to_physical().fill_null(9).to_frame()


def by_name(X):
    return X["town"].astype(object).map(VALUE).to_frame()


def tree_after(function):
    return stock.make_pipeline(FunctionTransformer(function), DecisionTreeRegressor())


def xgboost():
    return pytest.importorskip("xgboost").XGBRegressor(
        n_estimators=1, learning_rate=1, reg_lambda=0, enable_categorical=True, n_jobs=1
    )


READERS = {
    "codes": lambda: tree_after(codes),
    "dummies": lambda: tree_after(pd.get_dummies),
    "search": lambda: GridSearchCV(tree_after(codes), {}, cv=2),
    "columns": lambda: stock.make_pipeline(
        make_column_transformer((FunctionTransformer(codes), ["town"])),
        DecisionTreeRegressor(),
    ),
    "xgboost": xgboost,
    "passed on": lambda: stock.make_pipeline(
        make_column_transformer(("passthrough", ["town"])).set_output(
            transform="pandas"
        ),
        xgboost(),
    ),
}


@every_route
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("ordered", [False, True])
def test_codes_mean_the_same_everywhere(wrap, reader, ordered):
    X = frame(ordered=ordered)
    model = wrap(READERS[reader]()).fit(X, y).unlearn(0)
    later = pd.DataFrame({"town": pd.Categorical(["Rome", "Oslo"])})
    for same in (model, model.export(), reloaded(model), reloaded(model.export())):
        # The deleted person's town may come again, and must not fail the batch.
        np.testing.assert_allclose(same.predict(X)[1:], y[1:], rtol=1e-6)
        np.testing.assert_allclose(same.predict(later), [2, 3], rtol=1e-6)
        assert model.certificate_.matches(same)
        assert b"Atlantis" not in pickle.dumps(same)
    assert X.equals(frame(ordered=ordered))


@every_route
def test_an_enum(wrap):
    pl = pytest.importorskip("polars")
    X = pl.DataFrame({"town": pl.Series(TOWNS, dtype=pl.Enum(list(VALUE)))})
    model = wrap(tree_after(physical)).fit(X, y).unlearn(0)
    np.testing.assert_allclose(model.export().predict(X)[1:], y[1:])


def test_a_step_that_goes_by_value_sees_a_new_category():
    model = make_pipeline(FunctionTransformer(by_name), Ridge(0)).fit(frame(), y)
    assert model.unlearn(0).export().predict(frame()[:1]) == pytest.approx(9)


def test_an_export_with_a_recoder_has_its_attributes():
    model = make_pipeline(*tree_after(codes)).fit(frame(), y).unlearn(0)
    exported = model.export()
    assert isinstance(exported, stock.Pipeline)
    assert type(exported[-1]) is DecisionTreeRegressor
    for one in (model, exported):
        assert one[:-1].transform(frame(["Lima"])).to_numpy() == 0
    booster = RetrainUnlearner(xgboost()).fit(frame(), y).export()
    assert booster.feature_importances_ == booster.n_features_in_ == 1
    assert booster.get_params() == clone(booster).get_params() | {
        "missing": booster.missing
    }


def test_no_recoder_where_no_codes_are_read():
    encode = stock.make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder()
    )
    inner = stock.make_pipeline(make_column_transformer((encode, ["town"])), xgboost())
    for wrap in (make_pipeline, RetrainUnlearner):
        assert b"skunlearn" not in pickle.dumps(wrap(inner).fit(frame(), y).export())


def test_the_digest_covers_the_recoder():
    model = RetrainUnlearner(tree_after(codes)).fit(frame(), y)
    exported = model.export()
    exported._categories[0][1].reverse()
    assert not model.certificate_.matches(exported)


@pytest.mark.parametrize("values", [["p", "q", "r"], [3, 1, 2], [2, "a", 1.5]], ids=str)
def test_the_order_of_categories_tells_nothing(values):
    files = set()
    for first in values:
        column = [first, *values * 2]
        X = pd.DataFrame({"c": pd.Categorical(column, list(dict.fromkeys(column)))})
        model = make_pipeline(FunctionTransformer(pd.get_dummies), Ridge())
        model[0].func = partial(pd.get_dummies, prefix="c")
        saved = pickle.dumps(model.fit(X, y[:7]).unlearn(0))
        files.add(re.sub(rb"T\d\d:\d\d:\d\d", b"", saved))
    assert len(files) == 1


def test_a_frames_metadata_reaches_the_steps():
    columns = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["kind", "k"])
    for X in (
        pd.DataFrame(np.eye(4)[:, :2], columns=columns),
        pd.DataFrame(np.eye(4)).rename_axis(columns="k"),
    ):
        X.attrs["unit"], seen = "kg", []
        spy = FunctionTransformer(lambda X, seen=seen: seen.append(X) or X.to_numpy())
        model = make_pipeline(spy, CoreSwapRidge()).fit(X, y[:4]).unlearn(0)
        pd.testing.assert_frame_equal(seen[-1], X[1:])
        assert seen[-1].attrs == X.attrs
        assert "attrs" in model.certificate_.assumptions[0]


def test_a_frozen_reader_of_codes_is_warned_of():
    frozen = FrozenEstimator(tree_after(codes).fit(frame(), y))
    with pytest.warns(UserWarning, match="frozen .* codes .*town"):
        RetrainUnlearner(frozen).fit(frame(), y)
    by_value = FrozenEstimator(OneHotEncoder().fit(frame()))
    make_pipeline(by_value, Ridge()).fit(frame(), y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("n_new", [3, 40])
def test_a_new_category_does_not_depend_on_its_batch(library, n_new):
    towns = [*(f"new {i}" for i in range(n_new)), "Oslo", "new 1"]
    X, later, read = frame(), pd.DataFrame({"town": pd.Categorical(towns)}), codes
    if library == "polars":
        pl, read = pytest.importorskip("polars"), physical
        X, later = (
            pl.DataFrame({"town": pl.Series(t, dtype=pl.Enum(sorted(set(t))))})
            for t in (TOWNS, towns)
        )
    model = make_pipeline(FunctionTransformer(read), Ridge()).fit(X, y)
    alone = [model.predict(later[i : i + 1])[0] for i in range(len(towns))]
    np.testing.assert_allclose(model.export().predict(later), alone)
    features = model[:-1].transform(later)
    assert type(features) is type(X)
    assert features.to_numpy().ravel().tolist() == [4] * n_new + [2, 4]


def test_many_new_categories_take_few_calls_where_codes_do_not_matter():
    calls = []

    def length(X):
        calls.append(len(X))
        return X["town"].astype(object).fillna("").map(len).to_frame()

    model = make_pipeline(FunctionTransformer(length)).fit(frame(), y)
    later = pd.DataFrame({"town": pd.Categorical(["x" * n for n in range(200)])})
    calls.clear()
    assert model.transform(later).to_numpy().ravel().tolist() == list(range(200))
    assert len(calls) < 5


@pytest.mark.filterwarnings("ignore:Xt was renamed:FutureWarning")
def test_inverse_transform_takes_its_argument_by_any_name_that_stock_does():
    model = make_pipeline(StandardScaler()).fit(np.eye(3))
    names = inspect.signature(stock.Pipeline([("s", model[0])]).inverse_transform)
    for name in {"X", "Xt"} & names.parameters.keys():
        back = model.inverse_transform(**{name: model.transform(np.eye(3))})
        np.testing.assert_allclose(back, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("form", ["nullable", "category", "polars"])
@pytest.mark.parametrize(
    ("values", "kind"),
    [([1, 2], "encoder"), ([False, True], "encoder"), ([1, 2], "imputer")],
)
def test_a_null_does_not_show_in_a_private_pipeline(form, values, kind):
    step = OneHotEncoder(categories=[values], handle_unknown="ignore")
    step.set_params(sparse_output=False)
    if kind == "imputer":
        step = SimpleImputer(strategy="constant", keep_empty_features=True)
    states = set()
    for first in (values[0], None):
        column = [first, *values * 999, values[0]]
        if form == "polars":
            X = pytest.importorskip("polars").DataFrame({"c": column})
        else:
            convert = pd.array if form == "nullable" else pd.Categorical
            X = pd.DataFrame({"c": convert(column)})
        last = RateConstrainedDPClassifier(constraints=None, max_steps=3)
        model = make_pipeline(clone(step), last).fit(X, np.arange(2000) % 2)
        assert model.certificate_.protects_retained
        assert len(model.predict(X)) == len(X)
        states.add(pickle.dumps(model.export()[0]))
    assert len(states) == 1
