"""A private search

`PrivateGridSearch` over ε in {0.1, 0.3, 1, 3} on Adult, at δ = 1e-5, with demographic
parity of 0.05 between the sexes. It takes the smallest ε whose noisy accuracy is within
0.01 of the best. Accuracy is on the test rows, and is the mean of seeds 0 and 1.

In the first case the features are standardised without privacy. In the second, one
`PrivateEncoder` reads the raw table for all candidates, and its budget is in the total.
The last case scales the grid to a total of 1, and compares it with one default fit.
"""

import warnings

import numpy as np

from skunlearn import PrivateEncoder, RateConstrainedDPClassifier
from skunlearn.constraints import ConstraintWarning
from skunlearn.model_selection import PrivateGridSearch, privacy_spent, smallest_epsilon
from skunlearn.pipeline import make_pipeline

from .datasets import ADULT_TARGET_AND_SPLIT
from .harness import Figure

SEEDS = range(2)
GRID = [0.1, 0.3, 1, 3]
# The grid's total is about 3.22, and a total grows a little faster than its parts.
TO_A_TOTAL_OF_ONE = 0.31


def run(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConstraintWarning)
        yield from _cases(data.adult())


def _search(grid, seed, choose):
    model = RateConstrainedDPClassifier()
    return PrivateGridSearch(model, {"epsilon": grid}, choose=choose, random_state=seed)


def _cases(adult):
    raw, raw_test = (
        rows.drop(columns=ADULT_TARGET_AND_SPLIT)
        for rows in (adult.raw, adult.raw_test)
    )

    def figures(case, models, X, X_test, at_most):
        for model in models:
            model.fit(X, adult.y, sensitive_features=raw["sex"])
        certificate = models[0].certificate_
        scores = [model.score(X_test, adult.y_test) for model in models]
        spread = f"{min(scores):.3f} to {max(scores):.3f}"
        total = max(certificate.epsilon, privacy_spent(models[0]).epsilon)
        yield Figure(case, "total ε", total, at_most=at_most)
        yield Figure(case, "parts not covered", len(certificate.not_covered), at_most=0)
        yield Figure(case, "accuracy", float(np.mean(scores)), detail=spread)

    rule, encoded = smallest_epsilon(0.01), (adult.X, adult.X_test)
    searches = [_search(GRID, seed, rule) for seed in SEEDS]
    yield from figures("Adult, four budgets", searches, *encoded, 3.3)
    pipelines = [
        make_pipeline(PrivateEncoder(random_state=seed), _search(GRID, seed, rule))
        for seed in SEEDS
    ]
    yield from figures("Raw Adult, four budgets", pipelines, raw, raw_test, 3.3)
    small = [TO_A_TOTAL_OF_ONE * epsilon for epsilon in GRID]
    searches = [_search(small, seed, None) for seed in SEEDS]
    yield from figures("Adult, the best of four within ε = 1", searches, *encoded, 1)
    single = [RateConstrainedDPClassifier(random_state=seed) for seed in SEEDS]
    yield from figures("Adult, one fit at ε = 1", single, *encoded, 1)
