"""Ridge and logistic requests.

A request's time is the mean over 1,000 requests for one random row each (100 on
MNIST), with certificates and every refresh. A refit is the median of three fits by
the fastest scikit-learn solver that has the same objective, at its default tolerance.
The large data has standard normal features, weights of 0.2 × standard normal, and
logistic noise. Accuracy is the mean of five fits, on held-out rows.
"""

import pickle
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from skunlearn import CoreSwapRidge, NewtonUnlearnLogistic

from .harness import Figure, duration, seconds

MILLION = "1,000,000 × 100"


def large_data(n_rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 100))
    return X, X @ (0.2 * rng.standard_normal(100)) + rng.logistic(size=n_rows)


def request_time(model, n_rows, n_requests=1000, ids=None):
    """Return the mean time of some requests for one random row each."""
    rows = np.random.default_rng(1).choice(n_rows, n_requests, replace=False).tolist()
    requests = [{"idx": row} if ids is None else {"ids": ids[row]} for row in rows]
    return (
        seconds(lambda: [model.unlearn(**one) for one in requests] and None)
        / n_requests
    )


def refit_times(make, solvers, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            s: seconds(partial(make(solver=s).fit, X, y), repeat=3) for s in solvers
        }


def logistic(solver):
    return LogisticRegression(solver=solver, max_iter=1000)


def speed_up(case, request, refits, at_least, measure="refit ÷ request"):
    solver = min(refits, key=refits.get)
    detail = f"{duration(request)} against {duration(refits[solver])} ({solver})"
    return Figure(case, measure, refits[solver] / request, "×", at_least, detail=detail)


def slow_down(case, measure, ours, refits, at_most=None, solver=None):
    solver = solver or min(refits, key=refits.get)
    detail = f"{duration(ours)} against {duration(refits[solver])} ({solver})"
    return Figure(case, measure, ours / refits[solver], "×", None, at_most, detail)


def after_a_load(case, model, refits):
    """Time the first request of a loaded model, alone and with the load and a save."""
    saved, times = pickle.dumps(model, protocol=5), []
    for row in model._rows.positions()[:3]:
        loaded = []
        load = seconds(lambda loaded=loaded: loaded.append(pickle.loads(saved)))
        request = seconds(partial(loaded[0].unlearn, row))
        save = seconds(partial(pickle.dumps, loaded.pop(), protocol=5))
        times.append((request, load + request + save))
    request, whole = np.median(times, axis=0)
    yield slow_down(case, "first request after a load ÷ refit", request, refits, 1)
    yield slow_down(case, "load, request and save ÷ refit", whole, refits)


def memory(case, estimator, X, y):
    tracemalloc.start()
    model = estimator().fit(X, y)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del model
    yield Figure(case, "fitted object ÷ X", kept / X.nbytes, "×", at_most=1.15)
    yield Figure(case, "peak during fit ÷ X", peak / X.nbytes, "×", at_most=1.25)


def large(name, estimator, X, y, refits, at_least, fit_at_most):
    case, model, n_rows = f"{name}, {MILLION}", estimator(), len(y)
    fit = seconds(lambda: estimator().fit(X, y), repeat=3)
    request = request_time(model.fit(X, y), n_rows)
    yield speed_up(case, request, refits, at_least)
    yield slow_down(case, "fit ÷ refit", fit, refits, fit_at_most)
    yield from after_a_load(case, model, refits)
    yield from memory(case, estimator, X, y)
    names = [f"customer-{row}" for row in range(n_rows)]
    for way, ids in (("position", None), ("id", names)):
        small, big = (
            request_time(
                model.fit(X[:n], y[:n], sample_ids=ids and ids[:n]), n, ids=ids
            )
            for n in (n_rows // 10, n_rows)
        )
        detail = f"{duration(big)} against {duration(small)}"
        measure = f"request by {way} ÷ the same at 100,000 rows"
        yield Figure(case, measure, big / small, "×", at_most=1.5, detail=detail)


def accuracy(case, split):
    X, y, X_test, y_test = split[:4]
    theirs = logistic("lbfgs").fit(X, y).score(X_test, y_test)
    models = (NewtonUnlearnLogistic(random_state=seed).fit(X, y) for seed in range(5))
    ours = np.mean([model.score(X_test, y_test) for model in models])
    measure, detail = "accuracy lost to the noise", f"{ours:.4f} against {theirs:.4f}"
    return Figure(
        case, measure, round(100 * (theirs - ours), 3), " points", None, 0.3, detail
    )


def run(data):
    X, y = large_data(1_000_000)
    refits = refit_times(Ridge, ["cholesky", "lsqr", "sparse_cg"], X, y)
    yield from large("ridge", CoreSwapRidge, X, y, refits, 3000, 1)
    refits = refit_times(logistic, ["lbfgs", "newton-cg"], X, y > 0)
    yield from large("logistic", NewtonUnlearnLogistic, X, y > 0, refits, 1500, None)

    for case, split, solvers, n_requests, at_least in (
        ("logistic, Adult", data.adult(), ["newton-cholesky"], 1000, 150),
        ("logistic, SMS spam (wide)", data.sms_spam(), [], 1000, 3),
        ("logistic, MNIST 5k (wide)", data.mnist(), [], 100, 1.5),
    ):
        X, y, model = split.X, split.y, NewtonUnlearnLogistic()
        refits = refit_times(logistic, ["lbfgs", "newton-cg", *solvers], X, y)
        fit = seconds(partial(model.fit, X, y), repeat=3)
        yield speed_up(case, request_time(model, len(y), n_requests), refits, at_least)
        limit, solver = (1.1, solvers[0]) if solvers else (None, None)
        yield slow_down(case, "fit ÷ refit", fit, refits, limit, solver)
        yield from after_a_load(case, model, refits)
        yield accuracy(case, split)
    yield accuracy("logistic, credit default", data.credit_default())
