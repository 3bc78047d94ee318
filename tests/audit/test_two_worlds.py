"""The two-worlds test, on a stranger's estimator with one planted fault at a time."""

import itertools
import pickle
import time
import uuid
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MinMaxScaler

from skunlearn.audit._snapshot import Snapshot
from skunlearn.audit._two_worlds import check_two_worlds, differing
from skunlearn.audit._worlds import pairs_of


@dataclass
class Claim:
    kind: str = "exact"
    covers: str = "estimator"
    assumptions: tuple = ()
    not_covered: tuple = ()
    created: str = ""
    note: object = None


EXACT, NOISY = Claim(), Claim("approximate")


class Stranger(ClassifierMixin, BaseEstimator):
    """Shares no code with ours. It is honest, but keeps what `fault` returns."""

    def __init__(self, claim=EXACT, fault=None, place="model", random_state=None):
        self.claim = claim
        self.fault = fault
        self.place = place
        self.random_state = random_state

    def fit(self, X, y, sample_ids, sample_weight=None, sensitive_features=None):
        X = X.toarray() if sparse.issparse(X) else X
        given = {"X": X, "y": y, "ids": sample_ids, "groups": sensitive_features}
        self._trace = self.fault and self.fault(weights=sample_weight, **given)
        self._X, self._ids = X, " ".join(sample_ids)
        self.history_ = []
        return self.unlearn(["nobody"])

    def unlearn(self, ids):
        held = np.array(self._ids.split())
        stays = ~np.isin(held, ids)
        self._X, self._ids = self._X[stays], " ".join(held[stays])
        self.location_ = self._X.mean(axis=0)
        if self.claim.kind != "exact":
            rng = np.random.default_rng(self.random_state)
            self.location_ += rng.normal(size=4)
            self.coin_ = bool(self.location_[0] > 0)
        if self.place == "weights":
            self.location_[-1] = self._trace
        note = self._trace if self.place == "certificate" else None
        self.certificate_ = replace(self.claim, created=str(time.time_ns()), note=note)
        self.history_.append(self.certificate_)
        return self

    def export(self):
        return {"location_": self.location_}

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def first_value(X, **_):
    return X[0, 0]


def last_digits(X, **_):
    return (X[2:30].sum(axis=0) + X[0]) - X[0]


def saw_an_outlier(X, **_):
    return bool(np.abs(X).max() > 5)


def id_width(ids, **_):
    return np.array(["person-001"], dtype=ids.dtype)


def first_id(ids, **_):
    return str(min(ids))


def total_weight(weights, **_):
    return None if weights is None else weights.sum()


def n_zeros(X, **_):
    return int((X == 0).sum())


def n_missing(X, **_):
    return int(np.isnan(X).sum())


def n_classes(y, **_):
    return len(set(y))


def label_width(y, **_):
    return y[2:4].copy()


def n_groups(groups, **_):
    return len(set(groups))


def key_order(X, **_):
    return dict.fromkeys(np.argsort(X[0]).tolist())


def sharing(X, **_):
    return [(empty := []), empty if X[0, 0] > 0 else []]


def scaler(X, **_):
    return MinMaxScaler().fit(X)


def clocks(**_):
    return time.time(), int(time.time()), next(TICKS) // 2, uuid.uuid4()


def seldom(X, **_):
    """A trace in about one pair of worlds in a hundred, the first among them."""
    return X[0, 0] if X[5, 0] == FIRST_WORLD.X[5, 0] or X[5, 0] > 1.17 else None


def often(X, **_):
    """A trace in a third of the pairs."""
    return X[0, 0] if X[5, 0] > 0.22 else None


TICKS = itertools.count()
FIRST_WORLD, _ = next(pairs_of(Stranger(), [], seed=0))


@pytest.mark.parametrize(
    "fault, message",
    [
        (first_value, r"their values, so do model\._trace\.$"),
        (last_digits, r"so do model\._trace\.$"),
        (saw_an_outlier, r"being outliers, so do model\._trace\.$"),
        (id_width, r"their ids, so do .*model\._trace\.dtype"),
        (first_id, r"their ids, so do model\._trace\.$"),
        (total_weight, r"their weights, so do model\._trace\.$"),
        (n_zeros, r"are zero, so do model\._trace\.$"),
        (n_missing, r"are missing, so do model\._trace\.$"),
        (n_classes, r"a class that only they hold, so do model\._trace\.$"),
        (label_width, r"a long label .* so do .*model\._trace\.dtype"),
        (n_groups, r"a group that only they hold, so do model\._trace\.$"),
        (key_order, r"model\._trace\.keys\(\)\[\d\]"),
        (scaler, r"model\._trace\.data_m"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_trace_is_named(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_two_worlds(Stranger(EXACT, fault))


@pytest.mark.parametrize("fault", [last_digits, n_classes])
def test_noise_elsewhere_hides_no_trace(fault):
    with pytest.raises(AssertionError, match=r"so do model\._trace\.$"):
        check_two_worlds(Stranger(NOISY, fault))


def test_a_trace_that_only_the_bytes_show():
    with pytest.raises(AssertionError, match=r"model\._trace\[1\]\.<shared with>\.$"):
        check_two_worlds(Stranger(fault=sharing))


@pytest.mark.parametrize("claim", [EXACT, NOISY], ids=lambda claim: claim.kind)
@pytest.mark.parametrize("fault", [None, clocks])
def test_noise_and_clocks_are_no_traces(fault, claim):
    check_two_worlds(Stranger(claim, fault))


def test_a_rare_trace_is_allowed_and_a_frequent_one_is_not():
    check_two_worlds(Stranger(fault=seldom))
    with pytest.raises(AssertionError, match=r"model\._trace"):
        check_two_worlds(Stranger(fault=often))


@pytest.mark.parametrize("claim", [EXACT, NOISY], ids=lambda claim: claim.kind)
def test_covering_the_weights_leaves_the_export_and_the_certificates(claim):
    claim = replace(claim, covers="weights")
    check_two_worlds(Stranger(claim, first_value))
    with pytest.raises(AssertionError, match=r"so do model\.history_\[0\]\.note"):
        check_two_worlds(Stranger(claim, first_value, "certificate"))
    # With noise, only one cell of the array is without it.
    with pytest.raises(AssertionError, match=r"do model\.export\(\)\['location_'\]\.$"):
        check_two_worlds(Stranger(claim, first_value, "weights"))


@pytest.mark.parametrize(
    "terms, fault",
    [
        ({"assumptions": ("The set of labels is public.",)}, n_classes),
        ({"assumptions": ("The set of groups is public.",)}, n_groups),
        ({"not_covered": ("The step (MinMaxScaler).",)}, scaler),
    ],
)
def test_what_is_listed_is_exempt_and_nothing_else(terms, fault):
    claim = replace(EXACT, **terms)
    check_two_worlds(Stranger(claim, fault))
    with pytest.raises(AssertionError, match=r"model\._trace"):
        check_two_worlds(Stranger(claim, first_value))


def test_an_attribute_that_is_not_covered_is_exempt():
    claim = replace(EXACT, not_covered=("The log in _trace.",))
    check_two_worlds(Stranger(claim, first_value))
    with pytest.raises(AssertionError, match=r"model\.location_"):
        check_two_worlds(Stranger(claim, first_value, "weights"))


def test_no_promise_is_not_tested():
    check_two_worlds(Stranger(Claim("none"), first_value, "weights"))


def test_a_search_differs_from_its_repeat_only_by_the_clock():
    X = np.random.default_rng(0).normal(size=(20, 2))
    searches = [GridSearchCV(Ridge(), {"alpha": [1, 2]}).fit(X, X[:, 0]) for _ in "ab"]
    assert pickle.dumps(searches[0]) != pickle.dumps(searches[1])
    assert differing(*(Snapshot({"s": one}).values for one in searches)) == []
    searches[1].cv_results_["std_test_score"][0] += 1e-15
    assert differing(*(Snapshot({"s": one}).values for one in searches)) == [
        "s.cv_results_['std_test_score']",
        "s.<bytes>",
    ]
