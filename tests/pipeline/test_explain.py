import pickle

import numpy as np
import pytest
from saved_cases import TARGET, X, pandas_rows, stock, tiny_data
from sklearn.base import clone
from sklearn.compose import make_column_transformer as columns
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_union
from sklearn.preprocessing import (
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from skunlearn import (
    CoreSwapRidge,
    NewtonUnlearnLogistic,
    PrivateScaler,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
)
from skunlearn.pipeline import make_pipeline

y = (TARGET > 0.5).astype(int)
BOTH = (StandardScaler(), [0]), (OneHotEncoder(), [2])
PRIVATE = RateConstrainedDPClassifier(max_steps=5, constraints=None)


def first_column(X):
    return [0]


def steps_and_verdict(text):
    *lines, verdict = text.splitlines()
    steps = [line for line in lines if line.startswith("'")]
    return [*steps[:-1], steps[-1].partition(";")[0], verdict]


@pytest.mark.parametrize(
    "steps",
    [
        (CoreSwapRidge(),),
        (StandardScaler(), NewtonUnlearnLogistic()),
        (StandardScaler(), CoreSwapRidge(fit_intercept=False)),
        (StandardScaler(), CoreSwapRidge(keep_data=False)),
        (StandardScaler(), PolynomialFeatures(), CoreSwapRidge()),
        (columns(*BOTH, (PCA(), [])), "passthrough", CoreSwapRidge()),
        (columns(*BOTH, remainder=PCA()), CoreSwapRidge()),
        (columns((Normalizer(), first_column)), CoreSwapRidge()),
        (make_union(stock(columns(*BOTH)), MinMaxScaler()), CoreSwapRidge()),
        (make_pipeline(Normalizer(), StandardScaler()), Lasso()),
        (PrivateScaler((-3, 3)), PRIVATE),
        (StandardScaler(), PRIVATE),
        (PrivateScaler((-3, 3)), CoreSwapRidge()),
        (PrivateScaler((-3, 3)), RewindToDeleteClassifier(max_steps=20)),
        (MinMaxScaler(), RewindToDeleteClassifier(max_steps=20)),
        (MinMaxScaler(), RewindToDeleteClassifier(max_steps=20, certify=None)),
    ],
)
def test_it_foretells_what_it_says_after_fit(steps):
    model = clone(make_pipeline(*steps))
    untouched = pickle.dumps(model)
    before = model.explain()
    assert "Not fitted yet" in before
    assert pickle.dumps(model) == untouched
    with tiny_data():
        after = model.fit(X, y).explain()
    assert "Not fitted yet" not in after
    assert steps_and_verdict(before) == steps_and_verdict(after)


@pytest.mark.parametrize("last", [CoreSwapRidge(), Lasso()])
@pytest.mark.parametrize(
    ("first", "unread"),
    [
        (columns(*BOTH), "1"),
        (columns(("drop", [0]), remainder="passthrough"), "0"),
        (columns((stock(columns((Normalizer(), [1]))), [2, 0])), "1, 2"),
        (make_union(columns(BOTH[0]), columns(BOTH[1])), "1"),
        (columns(*BOTH, remainder="passthrough"), None),
        (make_union(columns(*BOTH), Normalizer()), None),
        (StandardScaler(), None),
    ],
)
def test_it_names_the_columns_that_no_step_reads(first, unread, last):
    model = clone(make_pipeline("passthrough", first, last)).fit(X, TARGET)
    if unread is None:
        assert "Stored" not in model.explain()
        return
    assert f"no step reads: {unread}. " in model.explain()
    other = X.copy()
    other[:, list(map(int, unread.split(",")))] = 99
    np.testing.assert_array_equal(model.predict(other), model.predict(X))


def test_a_frames_columns_go_by_name():
    pytest.importorskip("pandas")
    model = make_pipeline(columns((StandardScaler(), ["a", "b"])), CoreSwapRidge())
    assert "will be stored too" in model.explain()
    assert "reads: 'town', 'note'. " in model.fit(pandas_rows(), TARGET).explain()


def test_a_private_pipeline_stores_no_column():
    model = make_pipeline(columns((Normalizer(), [0, 1])), clone(PRIVATE))
    assert "stored" not in model.explain().lower()
    with tiny_data():
        assert "stored" not in model.fit(X, y).explain().lower()
