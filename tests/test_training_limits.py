"""Counts that would hang or exhaust memory are refused, with the limit named."""

import json
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skunlearn import (
    Certificate,
    CoreSwapMean,
    DescentToDeleteClassifier,
    DescentToDeleteRegressor,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
    RewindToDeleteRegressor,
    audit,
)
from skunlearn._solvers.sgd import batches, bounds
from skunlearn._solvers.sgd.training import MOST_STEPS, tapered
from skunlearn.metrics import demographic_parity_difference
from skunlearn.sgd import plan_unlearning

X = np.random.default_rng(0).normal(size=(100, 3))
y = 1 * (X[:, 0] > 0)
BY_SGD = [
    RewindToDeleteClassifier,
    RewindToDeleteRegressor,
    DescentToDeleteClassifier,
    DescentToDeleteRegressor,
]


def private(**params):
    defaults = {"constraints": None, "max_steps": 5, "random_state": 0}
    return RateConstrainedDPClassifier(**defaults | params)


@pytest.mark.parametrize("make", [*BY_SGD, private])
@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("max_steps", 10**12, "100000000]"),
        ("hidden_layer_sizes", 10**30, "100,000"),
        ("hidden_layer_sizes", (40_000, 40_000), "250,000,000"),
    ],
)
def test_too_large_a_model_or_run_is_refused(make, name, value, limit):
    with pytest.raises(ValueError, match=f"{name}.*{limit}"):
        make(**{name: value}).fit(X, y)


@pytest.mark.parametrize("make", BY_SGD)
def test_too_large_a_batch_with_replacement_is_refused(make):
    with pytest.raises(ValueError, match=r"batch_size.*limit of 1,000,000"):
        make(batch_size=10**12).fit(X, y)


@pytest.mark.parametrize("size", [10**12, 10**400])
def test_a_huge_poisson_batch_is_all_rows(size):
    whole = private(batch_size=len(y)).fit(X, y)
    assert_array_equal(private(batch_size=size).fit(X, y).coef_, whole.coef_)


def test_a_long_schedule_takes_no_memory():
    tracemalloc.start()
    try:
        assert next(iter(tapered(0.5, MOST_STEPS // 100))) == 0.5
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_fewer_spare_draws_give_the_same_batches(monkeypatch):
    def weights():
        model = RewindToDeleteClassifier(certify=None, max_steps=40, random_state=0)
        return model.fit(X, y).unlearn(range(70)).weights_

    before = weights()
    monkeypatch.setattr(batches, "_MOST_SPARE_DRAWS", 1)
    assert_array_equal(weights(), before)


@pytest.mark.parametrize("convex", [True, False])
def test_blocks_of_steps_only_raise_a_distance_and_barely(monkeypatch, convex):
    dynamics = bounds.Dynamics(1.0, 1.0, convex, 0.5, math.inf, 5e-4, 64)
    blocked = dynamics.rewind_distance(10**5, 10, 0.01, 1e-5)
    monkeypatch.setattr(bounds, "_MOST_BLOCKS", 10**6)
    each = dynamics.rewind_distance(10**5, 10, 0.01, 1e-5)
    assert each < blocked < 1.004 * each


def test_a_plan_of_very_many_steps():
    loss = {"smoothness": 4, "gradient_bound": 4, "alpha": 1e-9, "radius": 10}
    assert plan_unlearning(1000, max_steps=10**12, **loss).descend.steps > 10**10
    with pytest.raises(ValueError, match=f"max_steps.*{10**18}"):
        plan_unlearning(1000, max_steps=10**30, **loss)


def test_a_certificate_answers_for_any_group_up_to_the_limit():
    certificate = private().fit(X, y).certificate_
    answers = [certificate.for_group(10**power) for power in (1, 4, 6, 12, 18)]
    assert np.all(np.diff(answers) > 0)
    with pytest.raises(ValueError, match=r"limit of 1e\+18"):
        certificate.for_group(10**18 + 1)
    record = json.loads(certificate.to_json())
    record["noise"][0]["count"] = 10**400
    with pytest.raises(ValueError, match=r"count is above the limit of 1e\+18"):
        Certificate.from_json(json.dumps(record))


def test_extreme_budgets():
    assert private(epsilon=1e300, max_steps=50).fit(X, y).score(X, y) > 0.9
    with pytest.raises(ValueError, match=r"epsilon.*limit of 1e-100"):
        private(epsilon=1e-300).fit(X, y)


def test_measurements_read_as_labels_are_refused():
    prices = np.arange(10_000)
    with pytest.raises(ValueError, match="limit is 30,000,000"):
        demographic_parity_difference(prices, prices, sensitive_features=prices % 2)


@pytest.mark.parametrize(
    ("function", "name", "limit"),
    [
        (audit.empirical_epsilon, "n_runs", 10**6),
        (audit.compare_to_retrain, "n_repeats", 10**4),
        (audit.compare_to_retrain, "n_jobs", 4096),
    ],
)
def test_an_audit_refuses_too_many_runs(function, name, limit):
    # With no row to delete, a missing limit is another error, and nothing is started.
    with pytest.raises(ValueError, match=f"{name}.*{limit}]"):
        function(CoreSwapMean(), X, None, [], **{name: limit + 1})
