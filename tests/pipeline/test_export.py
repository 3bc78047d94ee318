import pickle

import numpy as np
import pytest
import sklearn
from sklearn import pipeline as stock
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from skunlearn import CoreSwapRidge, PrivateScaler
from skunlearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
X, y = rng.standard_normal((30, 3)), rng.standard_normal(30)
TOKENS = [["red", "tan"][: 1 + row % 2] for row in range(30)]


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ([MLPRegressor(hidden_layer_sizes=(3,), max_iter=2)], X),
        ([CountVectorizer(analyzer=list), CoreSwapRidge()], TOKENS),
        ([GridSearchCV(make_pipeline(StandardScaler(), CoreSwapRidge()), {}, cv=2)], X),
        ([ColumnTransformer([], remainder=PrivateScaler((-4, 4))), Ridge()], X),
    ],
    ids=["ragged weights", "ragged rows", "search", "remainder"],
)
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.filterwarnings("ignore:There are too few rows")
def test_export_is_not_refused_without_cause(steps, rows):
    model = make_pipeline(*steps).fit(rows, y).unlearn(0)
    exported = model.export()
    assert b"skunlearn" not in pickle.dumps(exported)
    np.testing.assert_allclose(exported.predict(rows), model.predict(rows))


def test_export_runs_the_steps_under_the_settings_of_fit():
    pytest.importorskip("pandas")
    by_name = ColumnTransformer([("first", StandardScaler(), ["x0"])])
    with sklearn.config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), by_name, CoreSwapRidge()).fit(X, y)
    assert model.certificate_.matches(model.export())


def test_rows_that_are_kept_after_an_inner_transformer_are_found():
    inner = stock.make_pipeline(StandardScaler(), KNeighborsRegressor())
    model = make_pipeline(TransformedTargetRegressor(inner)).fit(X, y)
    with pytest.raises(ValueError, match="needs training rows"):
        model.export()
