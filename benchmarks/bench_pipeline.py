"""Whole pipelines.

A request's time is the mean over 200 requests for one random row each, with every
refit that one of them forces. The peer is the stock pipeline, refitted with its fastest
solver. Adult is the raw frame, with a `StandardScaler` and a `OneHotEncoder` in a
`ColumnTransformer`.
"""

from functools import partial

from sklearn import pipeline as stock
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skunlearn import CoreSwapRidge, NewtonUnlearnLogistic
from skunlearn.pipeline import make_pipeline

from .bench_linear import (
    MILLION,
    large_data,
    logistic,
    refit_times,
    request_time,
    slow_down,
    speed_up,
)
from .datasets import ADULT_TARGET_AND_SPLIT
from .harness import seconds


def compare(case, head, ours, theirs, solvers, X, y, at_least):
    refits = refit_times(
        lambda solver: stock.make_pipeline(head(), theirs(solver=solver)), solvers, X, y
    )
    model = make_pipeline(head(), ours)
    fit = seconds(partial(model.fit, X, y))
    yield speed_up(case, request_time(model, len(y), 200), refits, at_least)
    yield slow_down(case, "fit ÷ refit", fit, refits)


def run(data):
    adult = data.adult()
    X = adult.raw.drop(columns=ADULT_TARGET_AND_SPLIT)
    numbers = list(X.select_dtypes("number"))
    words = [name for name in X if name not in numbers]
    solvers = ["lbfgs", "newton-cg", "newton-cholesky"]
    for output, threshold in (("sparse", 1), ("dense", 0)):
        head = partial(
            make_column_transformer,
            (StandardScaler(), numbers),
            (OneHotEncoder(handle_unknown="ignore"), words),
            sparse_threshold=threshold,
        )
        case, ours = f"Adult, {output} output, Newton", NewtonUnlearnLogistic()
        yield from compare(case, head, ours, logistic, solvers, X, adult.y, 75)

    case, solvers = f"scaler and ridge, {MILLION}", ["cholesky", "lsqr", "sparse_cg"]
    X, y = large_data(1_000_000)
    yield from compare(
        case, StandardScaler, CoreSwapRidge(), Ridge, solvers, X, y, 3000
    )
