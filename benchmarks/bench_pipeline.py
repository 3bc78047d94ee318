"""Whole pipelines.

A request's time is the mean over 200 requests for one random row each, with every refit
that one of them forces. The peer is the stock pipeline, refitted with its fastest
solver. The best of three runs counts on each side. Adult is the raw frame, with a
`StandardScaler` and a `OneHotEncoder` in a `ColumnTransformer`.
"""

from functools import partial

from sklearn import pipeline as stock
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skunlearn import CoreSwapRidge, NewtonUnlearnLogistic
from skunlearn.pipeline import make_pipeline

from .bench_linear import MILLION, RIDGE_SOLVERS, Race, large_data, logistic
from .datasets import ADULT_TARGET_AND_SPLIT


def compare(case, head, ours, theirs, solvers, X, y, at_least):
    race = Race(
        case,
        lambda: make_pipeline(head(), ours()),
        lambda solver: stock.make_pipeline(head(), theirs(solver=solver)),
        solvers,
        X,
        y,
        n_requests=200,
        rounds=3,
    )
    yield race.speed_up(at_least)
    yield race.slow_down("fit", race.fit)


def raw_adult(data):
    """Return the frame, and the names of its columns of numbers and of words."""
    X = data.adult().raw.drop(columns=ADULT_TARGET_AND_SPLIT)
    numbers = list(X.select_dtypes("number"))
    return X, numbers, [name for name in X if name not in numbers]


def run(data):
    adult, (X, numbers, words) = data.adult(), raw_adult(data)
    solvers = ["lbfgs", "newton-cg", "newton-cholesky"]
    for output, threshold in (("sparse", 1), ("dense", 0)):
        head = partial(
            make_column_transformer,
            (StandardScaler(), numbers),
            (OneHotEncoder(handle_unknown="ignore"), words),
            sparse_threshold=threshold,
        )
        case, ours = f"Adult, {output} output, Newton", NewtonUnlearnLogistic
        yield from compare(case, head, ours, logistic, solvers, X, adult.y, 75)

    case, solvers = f"scaler and ridge, {MILLION}", RIDGE_SOLVERS
    X, y = large_data(1_000_000)
    yield from compare(case, StandardScaler, CoreSwapRidge, Ridge, solvers, X, y, 3000)
