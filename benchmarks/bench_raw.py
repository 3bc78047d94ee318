"""Private training on raw tables

A pipeline of `PrivateEncoder()` and `RateConstrainedDPClassifier(epsilon=0.94)`, whose
total is just under ε = 1 at δ = 1e-5. It is given each table's columns as they are
read, with no bounds or lists of categories. Each figure is the mean of seeds 0 to 4, on
the test rows. `LogisticRegression` gets standardised and one-hot features, and is not
private.

The rows on `confidence=0.95` come from 216 fits of the classifier alone, on
standardised features: six kinds of constraint, four tables, three pairs of ε and bound,
and three sizes. The smallest rate has 1, 2 or 4 times 30 / (ε × bound) rows, or all
that its table has if that is fewer. A bound holds if the predictions on the training
rows meet it.
"""

import itertools
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skunlearn import PrivateEncoder, RateConstrainedDPClassifier
from skunlearn.constraints import ConstraintWarning, Rate, RateConstraint
from skunlearn.metrics import constraint_value
from skunlearn.pipeline import make_pipeline

from .bench_private import PARITY, SEEDS, mean_figure
from .harness import Figure

# Each table's title and sensitive column.
TABLES = {
    "adult": ("Adult", "sex"),
    "credit_default": ("Credit default", "SEX"),
    "heart": ("Heart disease", "Sex"),
    "acs": ("ACS", "SEX"),
}
ONE_SIDED = RateConstraint([(1, Rate(1, groups=[1])), (-1, Rate(1, groups=[0]))])
# The rows behind each constraint's smallest rate, from counts by group and label.
SMALLEST_RATE = {
    PARITY: lambda counts: counts.sum(axis=1).min(),
    "equal_opportunity": lambda counts: counts[:, 1].min(),
    "equalized_odds": lambda counts: counts.min(),
    "false_negative_rate": lambda counts: counts[:, 1].sum(),
    "false_positive_rate": lambda counts: counts[:, 0].sum(),
    ONE_SIDED: lambda counts: counts.sum(axis=1).min(),
}


def run(data):
    splits = {name: getattr(data, name)() for name in TABLES}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConstraintWarning)
        yield from _unconstrained(splits)
        yield from _parity(splits["adult"])
        yield from _confidence(splits)


def _fits(split, groups=None, **params):
    return [
        make_pipeline(
            PrivateEncoder(random_state=seed),
            RateConstrainedDPClassifier(0.94, random_state=seed, **params),
        ).fit(split.raw[split.columns], split.y, sensitive_features=groups)
        for seed in SEEDS
    ]


def _accuracy(case, models, split, at_least=None):
    rows = split.raw_test[split.columns]
    scores = [model.score(rows, split.y_test) for model in models]
    return mean_figure(case, "accuracy", scores, at_least=at_least)


def _unconstrained(splits):
    for name, split in splits.items():
        case = f"{TABLES[name][0]}, no constraint"
        models, rows = _fits(split, constraints=None), split.raw_test[split.columns]
        yield _accuracy(case, models, split, 0.859 if name == "adult" else None)
        peer = LogisticRegression(max_iter=1000).fit(split.X, split.y)
        theirs = log_loss(split.y_test, peer.predict_proba(split.X_test))
        ours = np.mean([log_loss(split.y_test, m.predict_proba(rows)) for m in models])
        yield Figure(
            case,
            "log loss above `LogisticRegression`",
            ours - theirs,
            at_most=0.015,
            detail=f"{ours:.3f} against {theirs:.3f}",
        )


def _parity(adult):
    sex, rows = adult.raw["sex"], adult.raw[adult.columns]
    for confidence, accuracy in [(None, 0.847), (0.95, 0.844)]:
        case = "Adult, sex, demographic parity 0.05"
        case += f", confidence {confidence}" if confidence else ""
        models = _fits(adult, sex, confidence=confidence)
        yield _accuracy(case, models, adult, accuracy)
        rates = [
            constraint_value(PARITY, adult.y, m.predict(rows), sensitive_features=sex)
            for m in models
        ]
        yield mean_figure(case, "rate", rates, at_most=0.05 if confidence else 0.055)
    total = max(model.certificate_.epsilon for model in models)
    yield Figure(case, "total ε", total, at_most=1)


def _confidence(splits):
    budgets = [(1, 0.05), (1, 0.1), (0.5, 0.2)]
    cases = itertools.product(SMALLEST_RATE, TABLES, budgets, (1, 2, 4))
    outcomes = [
        (times, *_trial(splits[name], TABLES[name][1], kind, *budget, times, seed))
        for seed, (kind, name, budget, times) in enumerate(cases)
    ]
    times, is_met, holds, is_constant = np.transpose(outcomes)
    for measure, events, target in [
        ('"met", though the bound does not hold', is_met > holds, {"at_most": 5}),
        ('"met"', is_met, {"at_least": 90}),
        ('"met", at the least size', is_met[times == 1], {"at_least": 90}),
        ("the bound holds", holds, {}),
        ("the model is constant", is_constant, {}),
    ]:
        detail = f"{events.sum()} of {len(events)} fits"
        share = 100 * events.mean()
        yield Figure("Confidence 0.95", measure, share, "%", detail=detail, **target)


def _trial(split, column, constraint, epsilon, bound, times, seed):
    """Tell whether a fit says "met", whether its bound holds, and if it is constant."""
    groups = np.unique(split.raw[column], return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(len(groups))
    cells = 2 * groups[order] + split.y[order].astype(int)
    for n_rows in range(50, len(order) + 50, 50):
        counts = np.bincount(cells[:n_rows], minlength=4).reshape(2, 2)
        if SMALLEST_RATE[constraint](counts) >= times * 30 / (epsilon * bound):
            break
    X, y, groups = (values[order[:n_rows]] for values in (split.X, split.y, groups))
    model = RateConstrainedDPClassifier(
        epsilon, constraints=constraint, bound=bound, confidence=0.95, random_state=seed
    ).fit(X, y, sensitive_features=groups)
    chosen = model.predict(X)
    value = constraint_value(constraint, y, chosen, sensitive_features=groups)
    is_met = model.constraint_report_[0]["status"] == "met"
    return int(is_met), int(value <= bound), int(np.ptp(chosen) == 0)
