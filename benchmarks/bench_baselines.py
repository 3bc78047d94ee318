"""Shards, and the core swap under biased deletion

**Shards.** A `ShardedUnlearner` with 20 shards, each a default random forest of 100
trees, on Adult. A request is the mean of 20 single rows, with its certificate. Beside
it are a fit of the whole ensemble, and one such forest on all rows.

**One region leaves.** `CoreSwapRidge` on California housing, from which the block
groups south of latitude 33.25 (around San Diego) are deleted in one request.
`capacity` is their number. The penalty is the mean squared difference, on the test
rows, from the predictions of a ridge on all rows, as a share of retraining's. Halo
draws are rare, so the cases are sampled apart and weighed by their probabilities.
"""

import itertools

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

from skunlearn import CoreSwapRidge, ShardedUnlearner
from skunlearn.mechanisms import core_swap_tuning

from .harness import Figure, duration, seconds

N_SHARDS, N_REQUESTS, N_DRAWS = 20, 20, 30


def run(data):
    yield from sharded_forest(data.adult())
    yield from one_region_leaves(data.california())


def sharded_forest(adult):
    forest = RandomForestClassifier(random_state=0)
    sharded = ShardedUnlearner(clone(forest), N_SHARDS)
    single_fit = seconds(lambda: forest.fit(adult.X, adult.y))
    sharded_fit = seconds(lambda: sharded.fit(adult.X, adult.y), repeat=3)
    rows = np.random.default_rng(0).choice(len(adult.y), N_REQUESTS, replace=False)
    request = seconds(lambda: [sharded.unlearn(row) for row in rows]) / N_REQUESTS

    case = f"Adult, {N_SHARDS} shards of a forest"
    for peer, fit, target in [
        ("refitting the ensemble", sharded_fit, 15),
        ("refitting one unsharded forest", single_fit, None),
    ]:
        detail = f"{duration(request)} against {duration(fit)}"
        measure = f"request, faster than {peer}"
        yield Figure(case, measure, fit / request, "×", at_least=target, detail=detail)
    for name, model in [(case, sharded), ("Adult, one unsharded forest", forest)]:
        yield Figure(name, "test accuracy", model.score(adult.X_test, adult.y_test))


class Stratum(np.random.Generator):
    """Fixes the uniform draw that chooses between the core and the halo."""

    def __init__(self, rng, in_halo):
        super().__init__(rng.bit_generator)
        self.in_halo = in_halo

    def random(self):
        return 0.0 if self.in_halo else 1.0


def stratified_predictions(split, region, epsilon, rng):
    """Yield each release's weight, and its predictions on the test rows."""
    halo = core_swap_tuning(epsilon, split.X.shape[1] + 1).halo_probability
    for in_halo in itertools.product([False, True], repeat=2):

        class Stratified(CoreSwapRidge):
            def generator(self, purpose="noise", in_halo=in_halo):
                return Stratum(rng, in_halo[self._n_releases])

        model = Stratified(epsilon=epsilon, mechanism="swap", capacity=region.sum())
        weight = np.where(in_halo, halo, 1 - halo).prod() / N_DRAWS
        for _ in range(N_DRAWS):
            model.fit(split.X, split.y).unlearn(region)
            yield weight, model.predict(split.X_test)


def one_region_leaves(split):
    region, test_region = (
        (rows["latitude"] < 33.25).to_numpy() for rows in (split.raw, split.raw_test)
    )
    full = Ridge().fit(split.X, split.y).predict(split.X_test)
    retrained = Ridge().fit(split.X[~region], split.y[~region]).predict(split.X_test)

    def errors(predictions):
        penalty = np.mean((predictions - full) ** 2) / np.mean((retrained - full) ** 2)
        return np.array(
            [penalty, np.mean((predictions - split.y_test)[test_region] ** 2)]
        )

    def figure(method, penalty, squared_error):
        case = f"California, {region.sum():,} rows leave: {method}"
        detail = f"test RMSE in the region {np.sqrt(squared_error):,.0f} dollars"
        return Figure(
            case, "penalty, against retraining", float(penalty), "×", detail=detail
        )

    yield figure("ignoring the request", *errors(full))
    yield figure("retraining", *errors(retrained))
    rng, d = np.random.default_rng(0), split.X.shape[1] + 1
    for ratio in (0.5, 1, 2, 3, 5, 8):
        releases = stratified_predictions(split, region, ratio * d, rng)
        mean = sum(weight * errors(predictions) for weight, predictions in releases)
        yield figure(f"core swap at ε = {ratio:g}d", *mean)
