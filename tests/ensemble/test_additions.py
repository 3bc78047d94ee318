"""partial_fit and correct on the wrappers, against a fit on the rows that result."""

import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from skunlearn import RetrainUnlearner, ShardedUnlearner
from skunlearn.ensemble._sharded import shard_of

rng = np.random.default_rng(0)
X, TARGET, WEIGHT = rng.normal(size=(120, 2)), rng.normal(size=120), rng.random(120) + 1
TOWNS = np.array(
    ["Atlantis", *rng.choice(["Oslo", "Lima"], 89), *["Bern", "Oslo"] * 15]
)
y = np.array([*rng.choice(["no", "yes"], 90), *["maybe", "yes", "no"] * 10])
IDS = np.arange(120)
every_wrapper = pytest.mark.parametrize(
    "wrap",
    [RetrainUnlearner, partial(ShardedUnlearner, n_shards=3)],
    ids=["retrain", "sharded"],
)


def table(kind, rows):
    towns = TOWNS[rows].tolist()
    if kind == "pandas":
        pd = pytest.importorskip("pandas")
        return pd.DataFrame({"x": X[rows, 0], "town": pd.Categorical(towns)})
    pl = pytest.importorskip("polars")
    dtype = pl.Enum(sorted(set(TOWNS))) if kind == "enum" else pl.Categorical
    return pl.DataFrame({"x": X[rows, 0], "town": pl.Series(towns, dtype=dtype)})


def tree():
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), ("passthrough", ["x"])
    )
    model = make_pipeline(encode, DecisionTreeClassifier(max_depth=3, random_state=0))
    return model, "decisiontreeclassifier__sample_weight"


def lightgbm():
    model = pytest.importorskip("lightgbm").LGBMClassifier(
        n_estimators=3, min_child_samples=2, n_jobs=1, verbose=-1, random_state=0
    )
    return model, "sample_weight"


@every_wrapper
@pytest.mark.parametrize(
    ("make", "kind"),
    [(tree, "pandas"), (tree, "enum"), (tree, "polars"), (lightgbm, "pandas")],
)
def test_new_categories_and_classes_give_what_a_fit_gives(wrap, make, kind):
    inner, weight = make()

    def call(method, rows, ids):
        return method(
            table(kind, rows), y[rows], sample_ids=ids, **{weight: WEIGHT[rows]}
        )

    def check(rows, ids):
        refit, every = call(wrap(inner).fit, rows, ids), table(kind, IDS)
        assert model.classes_.tolist() == ["maybe", "no", "yes"]
        np.testing.assert_array_equal(
            model.predict_proba(every), refit.predict_proba(every)
        )
        assert model.certificate_.matches(refit)

    model = call(wrap(inner).fit, IDS[:90], IDS[:90])
    call(model.partial_fit, IDS[90:118], IDS[90:118])
    check(IDS[:118], IDS[:118])
    model = call(pickle.loads(pickle.dumps(model)).correct, IDS[118:], [0, 0])
    check(IDS[1:], [*IDS[1:118], 0, 0])
    assert b"Atlantis" not in pickle.dumps(model)
    counts = [(c.n_removed, c.n_added) for c in model.history_[1:]]
    assert counts == [(0, 28), (1, 2)]


def test_rows_without_weights_weigh_one():
    model = RetrainUnlearner(Ridge()).fit(X[:60], TARGET[:60])
    model.partial_fit(X[60:90], TARGET[60:90], WEIGHT[60:90])
    model.partial_fit(X[90:], TARGET[90:])
    refit = Ridge().fit(X, TARGET, np.r_[np.ones(60), WEIGHT[60:90], np.ones(30)])
    np.testing.assert_array_equal(model.estimator_.coef_, refit.coef_)


@pytest.mark.parametrize(("method", "id_"), [("partial_fit", 500), ("correct", 7)])
def test_only_the_shard_of_the_id_is_refitted(method, id_):
    model = ShardedUnlearner(Ridge(), 5).fit(X, TARGET, sample_ids=IDS)
    before = model.estimators_
    after = getattr(model, method)(X[:1] + 1, [3.0], sample_ids=[id_]).estimators_
    changed = [shard for shard in range(5) if before[shard] is not after[shard]]
    assert changed == shard_of(np.array([id_]), 5).tolist()


@pytest.mark.parametrize("as_list", [False, True])
def test_added_rows_always_train_under_a_fixed_split(as_list):
    folds = np.r_[np.arange(90) % 2, np.full(30, -1)]
    split = PredefinedSplit(folds[:90])
    cv = list(split.split()) if as_list else split
    search = GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=cv)
    model = RetrainUnlearner(search).fit(X[:90], TARGET[:90])
    model.partial_fit(X[90:], TARGET[90:])
    refit = clone(search).set_params(cv=PredefinedSplit(folds)).fit(X, TARGET)
    assert model.estimator_.best_score_ == refit.best_score_
